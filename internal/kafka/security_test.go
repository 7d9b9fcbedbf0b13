package kafka

import (
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/auth/authtest"
)

const password = "correct horse"

// withUsers adds one user for each right on topic t and group g, one with all
// rights, and one whose rights are on other names.
func withUsers(n *node) {
	account := func(name string, right auth.Right, topic, group string) auth.Account {
		return auth.Account{Name: name, Password: auth.NewSecret(password), Topics: auth.Grants{right: {topic}}, Groups: auth.Grants{right: {group}}}
	}
	var err error
	n.serverO.Auth, err = auth.New(
		account("reader", auth.Read, "t", "g"), account("writer", auth.Append, "t", "other"),
		account("root", auth.Admin, auth.Everything, auth.Everything), account("stranger", auth.Read, "other*", "other*"),
	)
	check(n.t, err)
}

func withTLS(ca authtest.Identity) func(*node) {
	return func(n *node) {
		server := ca.Issue(n.t, "server")
		var err error
		n.serverO.TLS, err = auth.NewTLS(auth.TLSFiles{
			Cert: server.CertFile, Key: server.KeyFile, ClientCA: ca.CertFile,
		}, slog.New(slog.DiscardHandler))
		check(n.t, err)
	}
}

func plainToken(user, password string) []byte { return []byte("\x00" + user + "\x00" + password) }

func (c *client) login(user, password string) int16 {
	c.t.Helper()
	expectCode(c.t, c.do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode, nil)
	return c.do(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: plainToken(user, password)}).(*kmsg.SASLAuthenticateResponse).ErrorCode
}

// guardedRequests has a request about topic t or group g for every API that
// needs a right, with the users other than root who hold it.
func guardedRequests(t testing.TB) map[kmsg.Request][]string {
	both, reader, writer := []string{"reader", "writer"}, []string{"reader"}, []string{"writer"}
	return map[kmsg.Request][]string{
		produceOf("t", 0, batchOf(t, "a")):            writer,
		at(5, kmsg.NewPtrInitProducerIDRequest()):     writer,
		fetchOf("t", 0):                               reader,
		listOffsetsOf("t", latestOffset):              both,
		metadataOf(12, "t"):                           both,
		describeOf(kmsg.ConfigResourceTypeTopic, "t"): both,
		&kmsg.OffsetForLeaderEpochRequest{Version: 4, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{{
			Topic: "t", Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{CurrentLeaderEpoch: noEpoch}},
		}}}: both,

		&kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"g"}}: reader,
		&kmsg.JoinGroupRequest{Version: 5, Group: "g"}:                           reader,
		&kmsg.SyncGroupRequest{Version: 3, Group: "g"}:                           reader,
		&kmsg.HeartbeatRequest{Version: 3, Group: "g"}:                           reader,
		&kmsg.LeaveGroupRequest{Version: 1, Group: "g"}:                          reader,
		&kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{"g"}}:           reader,
		&kmsg.OffsetFetchRequest{Version: 7, Group: "g"}:                         reader,
		commitOf("g", "t"): reader,
		&kmsg.DeleteGroupsRequest{Version: 2, Groups: []string{"g"}}:                                 nil,
		&kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: "t"}}}: nil,

		creationOf("t", 1, 1): nil,
		growthOf("t", 2):      nil,
		trimOf("t", 0):        nil,
		changeOf("t", kmsg.IncrementalAlterConfigOpSet, "retention.ms", "1d"): nil,
		&kmsg.AlterConfigsRequest{Resources: []kmsg.AlterConfigsRequestResource{{
			ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: "t",
		}}}: nil,
		&kmsg.DeleteTopicsRequest{Version: 5, TopicNames: []string{"t"}}: nil,
		describeOf(kmsg.ConfigResourceTypeBroker, "0"):                   nil,
		&kmsg.DescribeLogDirsRequest{Version: 4}:                         nil,
		&kmsg.ListPartitionReassignmentsRequest{}:                        nil,
		logDirOf("t", "/data"):                                           nil,
		moveOf("t"):                                                      nil,
		electionOf(preferredElection, "t", 0):                            nil,
		at(0, electionOf(preferredElection, "t", 0)):                     nil,
	}
}

func commitOf(group, topic string) *kmsg.OffsetCommitRequest {
	return &kmsg.OffsetCommitRequest{Version: 8, Group: group, Generation: -1, Topics: []kmsg.OffsetCommitRequestTopic{{
		Topic: topic, Partitions: []kmsg.OffsetCommitRequestTopicPartition{{LeaderEpoch: noEpoch}},
	}}}
}

var authorizationError = regexp.MustCompile(fmt.Sprintf(`ErrorCode:(%d|%d|%d)\b`,
	kerr.TopicAuthorizationFailed.Code, kerr.GroupAuthorizationFailed.Code, kerr.ClusterAuthorizationFailed.Code))

// refused reports whether an authorization error is anywhere in a response.
func refused(response kmsg.Response) bool {
	return authorizationError.MatchString(fmt.Sprintf("%+v", response))
}

func TestEveryRequestNeedsCredentials(t *testing.T) {
	n := startNode(t, withUsers)
	for _, api := range supportedAPIs() {
		if slices.Contains([]kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, api.key) {
			continue
		}
		fresh, midway := n.dial(), n.dial()
		midway.do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		for _, c := range []*client{fresh, midway} {
			c.send(at(api.max, api.key.Request()))
			c.expectClosed()
		}
	}
}

// logIn returns a connection for each user of withUsers.
func (n *node) logIn() map[string]*client {
	clients := map[string]*client{}
	for _, user := range []string{"stranger", "reader", "writer", "root"} {
		clients[user] = n.dial()
		expectCode(n.t, clients[user].login(user, password), nil)
	}
	return clients
}

// It runs in a cluster, where every request is served.
func TestEveryRequestNeedsItsRight(t *testing.T) {
	inCluster(t, func(t *testing.T, f *fleet) {
		// ListGroups filters instead, and DescribeCluster says what Metadata says.
		covered := []kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.ListGroups, kmsg.DescribeCluster}
		clients := f.nodes[0].logIn()
		for request, allowed := range guardedRequests(t) {
			covered = append(covered, kmsg.Key(request.Key()))
			for user, c := range clients {
				_, err := f.nodes[0].engine.EnsureTopic("t")
				check(t, err)
				want := user != "root" && !slices.Contains(allowed, user)
				if got := refused(c.do(request)); got != want {
					t.Errorf("%T by %s: refused is %v", request, user, got)
				}
			}
		}
		for _, api := range supportedAPIs() {
			if !slices.Contains(covered, api.key) {
				t.Errorf("the rights of %s are not tested", api.key.Name())
			}
		}
	}, withUsers)
}

func TestRightsApplyToListsAndTopicIDs(t *testing.T) {
	n := startNode(t, withUsers)
	clients := n.logIn()
	topic, err := n.engine.EnsureTopic("t")
	check(t, err)
	clients["root"].do(commitOf("g", "t"))
	for user, want := range map[string]int{"stranger": 0, "reader": 1} {
		equal(t, "topics of "+user, len(topicNames(clients[user].do(metadataOf(12)))), want)
		equal(t, "groups of "+user, len(clients[user].do(&kmsg.ListGroupsRequest{}).(*kmsg.ListGroupsResponse).Groups), want)
	}
	produce, fetch, metadata := at(13, produceOf("", 0, batchOf(t, "a"))), at(13, fetchOf("", 0)), metadataOf(12, "")
	produce.Topics[0].TopicID, fetch.Topics[0].TopicID, metadata.Topics[0].TopicID = topic.ID, topic.ID, topic.ID
	deletion := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: topic.ID}}}
	for _, byID := range []kmsg.Request{produce, fetch, metadata, deletion} {
		if !refused(clients["stranger"].do(byID)) {
			t.Errorf("%T by topic id is not refused", byID)
		}
	}
	creating := clients["stranger"].do(metadataOf(1, "other-new")).(*kmsg.MetadataResponse)
	expectCode(t, creating.Topics[0].ErrorCode, kerr.UnknownTopicOrPartition)
}

func TestFailedLoginsEndTheConnection(t *testing.T) {
	n := startNode(t, withUsers)
	for user, password := range map[string]string{"root": "wrong", "nobody": password} {
		c := n.dial()
		expectCode(t, c.login(user, password), kerr.SaslAuthenticationFailed)
		c.expectClosed()
	}

	c := n.dial()
	offer := c.do(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "GSSAPI"}).(*kmsg.SASLHandshakeResponse)
	expectCode(t, offer.ErrorCode, kerr.UnsupportedSaslMechanism)
	equal(t, "mechanisms", offer.SupportedMechanisms, n.serverO.Auth.Mechanisms())
	c.expectClosed()

	c = n.dial()
	early := c.do(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: plainToken("root", password)})
	expectCode(t, early.(*kmsg.SASLAuthenticateResponse).ErrorCode, kerr.IllegalSaslState)
	c.expectClosed()

	c = n.dial()
	expectCode(t, c.login("reader", password), nil)
	expectCode(t, c.do(&kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"}).(*kmsg.SASLHandshakeResponse).ErrorCode, kerr.IllegalSaslState)
	c.expectClosed()

	c = n.dial()
	c.write(binary.BigEndian.AppendUint32(nil, maxLoginBytes+1))
	c.expectClosed()
}

func TestHandshakeV0TakesBareTokens(t *testing.T) {
	n := startNode(t, withUsers)
	login := func(password string) *client {
		c, token := n.dial(), plainToken("root", password)
		c.do(&kmsg.SASLHandshakeRequest{Version: 0, Mechanism: "PLAIN"})
		c.write(append(binary.BigEndian.AppendUint32(nil, uint32(len(token))), token...))
		return c
	}
	login("wrong").expectClosed()
	c := login(password)
	reply, err := c.readFrame()
	check(t, err)
	equal(t, "reply", len(reply), 0)
	equal(t, "topics", topicNames(c.do(metadataOf(1, "t"))), []string{"t"})
}

func TestLoginHasADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n, began := startNode(t, piped, withUsers), time.Now()
		dawdler, user := n.dial(), n.dial()
		expectCode(t, user.login("root", password), nil)
		time.Sleep(loginTimeout / 2)
		dawdler.do(kmsg.NewPtrApiVersionsRequest())
		dawdler.expectClosed()
		equal(t, "time to log in", time.Since(began), loginTimeout)
		time.Sleep(loginTimeout)
		user.do(metadataOf(12))
	})
}

func TestClientCertificates(t *testing.T) {
	ca := authtest.NewAuthority(t)
	n := startNode(t, withUsers, withTLS(ca))
	n.createTopic("t", nil)
	dial := func(identities ...authtest.Identity) *client {
		c, config := n.dial(), ca.ClientConfig(identities...)
		config.ServerName = "127.0.0.1"
		c.Conn = tls.Client(c.Conn, config)
		return c
	}
	request := produceOf("t", 0, batchOf(t, "a"))
	expectCode(t, produced(dial(ca.Issue(t, "writer")).do(request)).ErrorCode, nil)
	expectCode(t, produced(dial(ca.Issue(t, "reader")).do(request)).ErrorCode, kerr.TopicAuthorizationFailed)

	both := dial(ca.Issue(t, "root"))
	expectCode(t, both.login("reader", password), nil)
	expectCode(t, produced(both.do(request)).ErrorCode, kerr.TopicAuthorizationFailed)

	for _, c := range []*client{dial(), dial(ca.Issue(t, "nobody")), n.dial()} {
		c.send(request)
		c.expectClosed()
	}
}
