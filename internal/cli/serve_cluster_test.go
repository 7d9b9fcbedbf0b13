package cli

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/auth/authtest"
	"github.com/tierlog/tierlog/internal/cluster/etcd/etcdtest"
)

func TestNodesReplicateAndForwardOverMutualTLS(t *testing.T) {
	ca := authtest.NewAuthority(t)
	identity := ca.Issue(t, "node")
	files := fmt.Sprintf("{cert_file: %s, key_file: %s, ca_file: %s}", identity.CertFile, identity.KeyFile, ca.CertFile)
	etcd := etcdtest.Start(t, 1, "https", "--client-cert-auth", "--cert-file="+identity.CertFile, "--key-file="+identity.KeyFile, "--trusted-ca-file="+ca.CertFile)[0]
	yaml := fmt.Sprintf("cluster: {etcd: '%s', listen: '127.0.0.1:0', tls: %s, etcd_tls: %[2]s}\ntopic_defaults: {min.insync.replicas: 2}", etcd.Address, files)
	offline(t, "config check --config", writeFile(t, "c.yaml", yaml)).shows(`node +0 at 127.0.0.1:0`, `peer tls +true`, `etcd +https://`+etcd.Address)

	bucket := t.TempDir()
	var nodes []*testServer
	for id := range 3 {
		nodes = append(nodes, newServer(t, bucket, yaml, fmt.Sprint("TIERLOG_CLUSTER_NODE_ID=", id)).ready())
	}
	// Two of the three do not lead the partition.
	for id, node := range nodes {
		node.pipe(fmt.Sprint(id), "produce t").exits(exitOK)
	}

	conn, err := tls.Dial("tcp", nodes[0].await(&nodes[0].stderr, `cluster.listen=(\S+)`)[1], ca.ClientConfig())
	check(t, err)
	defer conn.Close()
	if _, err := conn.Read(make([]byte, 1)); !strings.Contains(fmt.Sprint(err), "certificate required") {
		t.Errorf("a caller without a certificate got %v", err)
	}

	for id, node := range nodes[:2] {
		node.stop()
		nodes[id+1].run("consume t").prints("0\n1\n2\n")
	}
	nodes[2].stop()
}

func TestANodeThatWaitsForEtcdSaysWhyAndCanBeStopped(t *testing.T) {
	etcd := etcdtest.Start(t, 1, "http")[0]
	etcd.Kill()
	s := newServer(t, t.TempDir(), "cluster: {listen: '127.0.0.1:0'}", "TIERLOG_CLUSTER_ETCD="+etcd.Address)
	s.await(&s.stderr, `connection refused`)
	if got := fmt.Sprint(httpStatus(t, s.http, "/healthz"), httpStatus(t, s.http, "/readyz")); got != "200 503" {
		t.Errorf("healthz and readyz: %s", got)
	}
	s.stop()
}
