package itest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// The list of request types comes from the server, so a new one is tested as soon as it is advertised.
func TestEveryRequestTypeIsRefused(t *testing.T) {
	t.Parallel()
	const password, private = "correct-horse", "private" // the name of both a topic and a group
	node := testbed.StartNode(t, eagerTiering, fmt.Sprintf(`
users:
  root: {password_file: %[1]q, topics: {admin: ["*"]}, groups: {admin: ["*"]}}
  stranger: {password_file: %[1]q, topics: {read: [other]}, groups: {read: [other]}}`, writeTemp(t, password)))
	root := dialBroker(t, node.Kafka, kgo.SASL(plain.Auth{User: "root", Pass: password}.AsMechanism()))
	root.createTopic(private, 1)
	history := root.append(private, "r", 3)
	root.awaitEviction(private)
	topics, err := root.admin.ListTopics(patient(t), private)
	mustSucceed(t, err)

	requestOf := func(key kmsg.Key, version int16) kmsg.Request {
		request := key.Request()
		fillRequest(reflect.ValueOf(request).Elem(), private, topics[private].ID)
		request.SetVersion(version)
		switch r := request.(type) {
		case *kmsg.ProduceRequest:
			r.Acks = -1
		case *kmsg.OffsetCommitRequest:
			r.Generation, r.MemberID, r.Topics[0].Partitions[0].Offset = -1, "", 2
		case *kmsg.DeleteRecordsRequest:
			r.Topics[0].Partitions[0].Offset = 2
		case *kmsg.DeleteTopicsRequest:
			r.Topics[0].Topic = nil // It takes a name or an id, not both.
		case *kmsg.ListGroupsRequest:
			r.StatesFilter, r.TypesFilter = nil, nil
		}
		return request
	}
	logIn := func(t *testing.T, user string) wire {
		w := dialWire(t, node.Kafka)
		w.ask(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})
		answer := w.ask(&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00" + user + "\x00" + password)})
		mustSucceed(t, kerr.ErrorForCode(answer.(*kmsg.SASLAuthenticateResponse).ErrorCode))
		return w
	}
	logIn(t, "root").ask(requestOf(kmsg.OffsetCommit, 8))

	advertised := dialWire(t, node.Kafka).ask(kmsg.NewPtrApiVersionsRequest()).(*kmsg.ApiVersionsResponse).ApiKeys
	if len(advertised) == 0 {
		t.Fatal("no request type is advertised")
	}
	for _, api := range advertised {
		key := kmsg.Key(api.ApiKey)
		if slices.Contains([]kmsg.Key{kmsg.ApiVersions, kmsg.SASLHandshake, kmsg.SASLAuthenticate}, key) {
			continue // These are how a client logs in.
		}
		t.Run(key.Name(), func(t *testing.T) {
			stranger := logIn(t, "stranger")
			for version := api.MinVersion; version <= api.MaxVersion; version++ {
				request := requestOf(key, version)
				if _, err := dialWire(t, node.Kafka).exchange(request); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
					t.Errorf("v%d without credentials: want a closed connection, got %v", version, err)
				}
				switch answer := stranger.ask(request).(type) {
				case *kmsg.DescribeClusterResponse: // It needs no right: Metadata says as much to any user.
				case *kmsg.DescribeLogDirsResponse: // It has an error code only from version 3.
					if len(answer.Dirs) != 0 || version >= 3 && answer.ErrorCode != kerr.ClusterAuthorizationFailed.Code {
						t.Errorf("v%d without the right: got %+v", version, answer)
					}
				case *kmsg.ListGroupsResponse:
					if all := logIn(t, "root").ask(request).(*kmsg.ListGroupsResponse); len(answer.Groups) != 0 || len(all.Groups) != 1 {
						t.Errorf("v%d lists %v without the right, and %v with it", version, answer.Groups, all.Groups)
					}
				default:
					if !deniesAccess(reflect.ValueOf(answer).Elem()) {
						t.Errorf("v%d without the right: got %+v", version, answer)
					}
				}
			}
		})
	}
	root.expectLog(private, history)
	expectOffsets(t, "commits", root.committed(private, private), []int64{2})
}

// fillRequest gives every array of v one element, and makes every name and id the one given.
func fillRequest(v reflect.Value, name string, id [16]byte) {
	switch field := v.Addr().Interface().(type) {
	case *string:
		*field = name
	case *[16]byte:
		*field = id
	case *kmsg.ConfigResourceType:
		*field = kmsg.ConfigResourceTypeTopic
	case *[]byte, *kmsg.Tags:
	default:
		switch v.Kind() {
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fillRequest(v.Index(0), name, id)
		case reflect.Struct:
			for i := range v.NumField() {
				if v.Type().Field(i).Name == "Topic" && v.Field(i).Kind() == reflect.Pointer {
					v.Field(i).Set(reflect.ValueOf(&name))
				}
				fillRequest(v.Field(i), name, id)
			}
		default:
		}
	}
}

// deniesAccess reports whether an authorization error is anywhere in a response.
func deniesAccess(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice:
		for _, element := range v.Seq2() {
			if deniesAccess(element) {
				return true
			}
		}
	case reflect.Struct:
		if code := v.FieldByName("ErrorCode"); code.IsValid() && slices.Contains(
			[]error{kerr.TopicAuthorizationFailed, kerr.GroupAuthorizationFailed, kerr.ClusterAuthorizationFailed},
			kerr.ErrorForCode(int16(code.Int()))) {
			return true
		}
		for _, field := range v.Fields() {
			if deniesAccess(field) {
				return true
			}
		}
	default:
	}
	return false
}

// A wire sends requests exactly as given, where a client would log in, choose versions and retry.
type wire struct {
	t    *testing.T
	conn net.Conn
}

func dialWire(t *testing.T, addr string) wire {
	t.Helper()
	conn, err := new(net.Dialer).DialContext(patient(t), "tcp", addr)
	mustSucceed(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	mustSucceed(t, conn.SetDeadline(time.Now().Add(testbed.Patience)))
	return wire{t, conn}
}

func (w wire) exchange(request kmsg.Request) (kmsg.Response, error) {
	if _, err := w.conn.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 1)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(w.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	frame := make([]byte, size)
	if _, err := io.ReadFull(w.conn, frame); err != nil {
		return nil, err
	}
	body, response := frame[4:], request.ResponseKind() // after the correlation id
	if request.IsFlexible() {
		body = body[1:] // and the header's tags
	}
	return response, response.ReadFrom(body)
}

func (w wire) ask(request kmsg.Request) kmsg.Response {
	w.t.Helper()
	response, err := w.exchange(request)
	mustSucceed(w.t, err)
	return response
}
