package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/auth/authtest"
)

func TestClusterFromFileThenEnvironment(t *testing.T) {
	ca := authtest.NewAuthority(t)
	node := ca.Issue(t, "node")
	c := load(t, fmt.Sprintf(`
cluster:
  etcd: [unused]
  prefix: /orders/
  listen: 0.0.0.0:9093
  rebalance: never
  etcd_user: tierlog
  etcd_password_env: TIERLOG_ETCD_SECRET
  tls: {cert_file: %s, key_file: %s, ca_file: %s}`, node.CertFile, node.KeyFile, ca.CertFile),
		"TIERLOG_CLUSTER_ETCD=a, HTTPS://b:1/,[::1]:2", "TIERLOG_CLUSTER_NODE_ID=2", "TIERLOG_CLUSTER_ADVERTISE=two:9093",
		"TIERLOG_CLUSTER_ETCD_TLS_CA_FILE="+ca.CertFile, "TIERLOG_ETCD_SECRET=hunter2")
	want := Cluster{
		Etcd: []string{"https://a:2379", "https://b:1", "https://[::1]:2"}, NodeID: 2, Prefix: "/orders",
		Listen: "0.0.0.0:9093", Advertise: "two:9093", Session: 3 * time.Second,
		TLS: auth.MutualTLSFiles{Cert: node.CertFile, Key: node.KeyFile, CA: ca.CertFile}, EtcdTLS: auth.MutualTLSFiles{CA: ca.CertFile},
		EtcdUser: "tierlog", EtcdPasswordEnv: "TIERLOG_ETCD_SECRET", EtcdPassword: auth.NewSecret("hunter2"),
	}
	if diff := cmp.Diff(want, c.Cluster, sameSecret); diff != "" || c.Warnings != nil {
		t.Error(diff, c.Warnings)
	}
	if load(t, "cluster: {etcd: a}", "TIERLOG_CLUSTER_ETCD=").Cluster.Enabled() {
		t.Error("an empty variable does not override the file")
	}
}

func TestClusterMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"cluster: {etcd: a}\nremote: {slots: 2}":                       `c.yaml:2: remote.slots: the nodes of a cluster share one prefix`,
		"cluster: {etcd: a}\nremote: {read_only: true}":                `c.yaml:2: remote.read_only: a read replica`,
		"cluster: {etcd: a}\nremote: {fencing: false}":                 `c.yaml:2: remote.fencing: a cluster has several writers`,
		"cluster: {etcd: a}\nlisten: {kafka: ':9092'}":                 `set listen.advertise`,
		"cluster: {etcd: a, listen: '[::]:9093'}":                      `set cluster.advertise`,
		"cluster: {etcd: a, advertise: 'h:0'}":                         `cluster.advertise: other nodes cannot connect`,
		"cluster: {node_id: 1}":                                        `cluster.node_id: it needs cluster.etcd`,
		"cluster: {etcd: a, node_id: 2147483648}":                      `cluster.node_id: "2147483648" is not a whole number`,
		"cluster: {etcd: a, prefix: a/b}":                              `cluster.prefix: "a/b" is not a name`,
		"cluster: {etcd: a, session: 500ms}":                           `cluster.session: etcd counts leases in seconds`,
		"cluster: {etcd: ''}":                                          `cluster.etcd: its endpoint is blank`,
		"cluster: {etcd: 'a:99999'}":                                   `cluster.etcd: each endpoint must be like`,
		"cluster: {etcd: 'http://me:hunter2@a'}":                       `without credentials`,
		"cluster: {etcd: 'a,https://b'}":                               `all http or all https`,
		"cluster: {etcd: 'http://a', etcd_tls.ca_file: c}":             `the endpoints must be https`,
		"cluster: {etcd: a, etcd_tls: {cert_file: c}}":                 `cluster.etcd_tls: a client certificate needs both`,
		"cluster: {etcd: a, etcd_tls: {ca_file: absent}}":              `no such file`,
		"cluster: {etcd: a, tls: {ca_file: c}}":                        `c.yaml:1: cluster.tls: TLS between nodes is mutual`,
		"cluster: {etcd: a, tls: {ca_fil: c}}":                         `did you mean "cluster.tls.ca_file"?`,
		"cluster: {etcd: a, etcd_user: u}":                             `cluster.etcd_user: it needs cluster.etcd_password_file`,
		"cluster: {etcd: a, etcd_password_file: f}":                    `it needs cluster.etcd_user`,
		"cluster: {etcd: a, etcd_password: hunter2}":                   `passwords stay out of this file`,
		"cluster: {etcd: a, etcd_user: u, etcd_password_env: hunter2}": `the variable that it names is unset`,
		"cert_file: c": `did you mean "tls.cert_file"?`,
	} {
		if _, err := Load(write(t, "c.yaml", text), nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q:\ngot  %v\nwant %s", text, err, want)
		}
	}
}

func TestClusterWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"cluster: {etcd: localhost}":                          "",
		"cluster: {etcd: 'https://a'}":                        "",
		"cluster: {etcd: a}":                                  "cluster.etcd is beyond loopback without TLS",
		"cluster: {etcd: localhost, listen: '10.0.0.1:9093'}": "cluster.listen is beyond loopback without cluster.tls",
		"cluster: {advertise: 'a:9093'}":                      "this is a single node",
	} {
		if got := strings.Join(load(t, text).Warnings, "\n"); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}
