package config

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tierlog/tierlog/internal/auth"
)

const etcdPort = "2379"

// Cluster makes the node one of several.
type Cluster struct {
	// Etcd holds URLs of the form scheme://host:port, all with one scheme.
	Etcd              []string
	NodeID            int32
	Prefix, Rack      string
	Listen, Advertise string
	// A Rebalance of zero means never.
	Session, Rebalance time.Duration
	TLS, EtcdTLS       auth.MutualTLSFiles

	EtcdUser, EtcdPasswordFile, EtcdPasswordEnv string
	// EtcdPassword is what Load found in that file or variable.
	EtcdPassword auth.Secret
}

// Enabled reports whether the node belongs to a cluster.
func (c Cluster) Enabled() bool { return len(c.Etcd) > 0 }

// EtcdAddresses returns the host:port of each endpoint, and whether they speak TLS.
func (c Cluster) EtcdAddresses() (addresses []string, secure bool) {
	for _, endpoint := range c.Etcd {
		scheme, address, _ := strings.Cut(endpoint, "://")
		addresses, secure = append(addresses, address), scheme == "https"
	}
	return addresses, secure
}

func nodeID(field *int32) setter {
	return func(text string) error {
		id, err := strconv.ParseInt(text, 10, 32)
		if err != nil || id < 0 {
			return fmt.Errorf("%q is not a whole number from 0 to %d", text, math.MaxInt32)
		}
		*field = int32(id)
		return nil
	}
}

// etcdPrefix refuses a slash inside, by which one cluster's keys could lie among another's.
func etcdPrefix(field *string) setter {
	return func(text string) error {
		*field = strings.TrimRight(text, "/")
		if name := strings.TrimPrefix(*field, "/"); name == "" || strings.Contains(name, "/") {
			return fmt.Errorf("%q is not a name like tierlog or /tierlog-orders", text)
		}
		return nil
	}
}

func (l *loader) checkCluster() {
	c := l.config.Cluster
	if !c.Enabled() {
		l.checkSingleNode()
		return
	}
	if c.Session < time.Second {
		l.fail("cluster.session", "etcd counts leases in seconds, so it must be at least 1s")
	}
	if l.config.Remote.Slots > 0 {
		l.fail("remote.slots", "the nodes of a cluster share one prefix; leave this at 0, or remove cluster.etcd")
	}
	if l.config.Remote.ReadOnly {
		l.fail("remote.read_only", "a read replica follows the bucket and joins no cluster; remove cluster.etcd from it")
	}
	if !l.config.Remote.Fencing {
		l.fail("remote.fencing", "a cluster has several writers, so it needs a store with conditional writes")
	}
	l.checkPeers()
	l.checkEtcdLogin()
	l.checkEtcdEndpoints()
}

// checkSingleNode catches a node that was meant for a cluster, and would take the bucket for itself.
func (l *loader) checkSingleNode() {
	if l.config.Cluster.NodeID != 0 {
		l.fail("cluster.node_id", "it needs cluster.etcd; a single node is node 0")
	}
	if c := l.config.Cluster; c.Listen != Defaults().Cluster.Listen || c.Advertise != "" || c.EtcdUser != "" {
		l.warn("cluster.etcd is empty, so this is a single node and the other cluster keys do nothing")
	}
}

func (l *loader) checkPeers() {
	c := l.config.Cluster
	if isWildcard(l.config.Listen.Kafka) && l.config.Listen.Advertise == "" {
		l.fail("listen.kafka", "other nodes cannot send clients to %s; set listen.advertise to the host and port that clients reach", l.config.Listen.Kafka)
	}
	if isWildcard(c.Listen) && c.Advertise == "" {
		l.fail("cluster.listen", "other nodes cannot connect to %s; set cluster.advertise to the host and port that they reach", c.Listen)
	}
	l.checkAdvertised("cluster.advertise", c.Advertise, "other nodes")

	switch {
	case c.TLS == auth.MutualTLSFiles{}:
		if !IsLoopback(c.Listen) || !IsLoopback(cmp.Or(c.Advertise, c.Listen)) {
			l.warn("cluster.listen is beyond loopback without cluster.tls, so records and the nodes' secrets can be overheard")
		}
	case c.TLS.Cert == "" || c.TLS.Key == "" || c.TLS.CA == "":
		l.fail(l.givenIn("cluster.tls"), "TLS between nodes is mutual, so it needs cert_file, key_file and ca_file")
	default:
		l.checkMutualTLS("cluster.tls", c.TLS)
	}
}

func (l *loader) checkMutualTLS(section string, files auth.MutualTLSFiles) {
	if _, err := auth.NewClientTLS(files, slog.New(slog.DiscardHandler)); err != nil {
		l.fail(l.givenIn(section), "%v", err)
	}
}

// givenIn returns the key to blame for a section: itself if the file has it, else a key in it that a variable set.
func (l *loader) givenIn(section string) string {
	for _, key := range slices.Sorted(maps.Keys(l.origins)) {
		if strings.HasPrefix(key+".", section+".") {
			return key
		}
	}
	return section
}

func (l *loader) checkEtcdLogin() {
	c := &l.config.Cluster
	key, source := "cluster.etcd_password_file", c.EtcdPasswordFile
	if source == "" {
		key, source = "cluster.etcd_password_env", c.EtcdPasswordEnv
	}
	switch {
	case c.EtcdPasswordFile != "" && c.EtcdPasswordEnv != "":
		l.fail(key, "give only one of etcd_password_file and etcd_password_env")
	case c.EtcdUser == "" && source != "":
		l.fail(key, "it needs cluster.etcd_user")
	case c.EtcdUser != "" && source == "":
		l.fail("cluster.etcd_user", "it needs cluster.etcd_password_file or cluster.etcd_password_env")
	case source != "":
		c.EtcdPassword = l.readPassword(key, source)
	}
}

func (l *loader) checkEtcdEndpoints() {
	c := &l.config.Cluster
	hasFiles := c.EtcdTLS != auth.MutualTLSFiles{}
	scheme := "http"
	if hasFiles {
		scheme = "https"
	}
	var endpoints []string
	// etcd's own tools take one string with commas.
	for _, text := range splitList(strings.Join(c.Etcd, ",")) {
		endpoint, err := etcdEndpoint(text, scheme)
		if err != nil {
			l.fail("cluster.etcd", "%v", err)
			return
		}
		endpoints = append(endpoints, endpoint)
	}
	c.Etcd = endpoints

	addresses, secure := c.EtcdAddresses()
	switch {
	case len(endpoints) == 0:
		l.fail("cluster.etcd", "its endpoint is blank; a single node has an empty list, []")
	case slices.ContainsFunc(endpoints, func(e string) bool { return strings.HasPrefix(e, "https:") != secure }):
		l.fail("cluster.etcd", "the endpoints must be all http or all https")
	case hasFiles && !secure:
		l.fail("cluster.etcd", "cluster.etcd_tls is set, so the endpoints must be https")
	case (c.EtcdTLS.Cert == "") != (c.EtcdTLS.Key == ""):
		l.fail(l.givenIn("cluster.etcd_tls"), "a client certificate needs both cert_file and key_file")
	case secure:
		l.checkMutualTLS("cluster.etcd_tls", c.EtcdTLS)
	case slices.ContainsFunc(addresses, func(a string) bool { return !IsLoopback(a) }):
		l.warn("cluster.etcd is beyond loopback without TLS, and whoever can write to etcd can join the cluster")
	}
}

// etcdEndpoint fills in the scheme and the port. Its error does not quote the text, which may hold a password.
func etcdEndpoint(text, scheme string) (string, error) {
	if !strings.Contains(text, "://") {
		text = scheme + "://" + text
	}
	u, err := url.Parse(text)
	if err == nil {
		_, err = strconv.ParseUint(cmp.Or(u.Port(), etcdPort), 10, 16)
	}
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.Trim(u.Path, "/") != "" {
		return "", errors.New("each endpoint must be like etcd-0:2379 or https://etcd-0:2379, without credentials or a path")
	}
	return u.Scheme + "://" + net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), etcdPort)), nil
}
