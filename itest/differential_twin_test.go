package itest

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/itest/internal/testbed"
	"github.com/tierlog/tierlog/record"
)

// A side is one of the two servers that are compared, reached with raw frames
// so that no client library retries or tidies anything.
type side struct {
	t    *testing.T
	addr string
	conn net.Conn

	// What each server chooses for itself.
	topicIDs          map[string][16]byte
	firstEpoch, epoch int32 // of the workload's topics, before any restart and now
}

// do returns nil if the server closes the connection instead of answering.
func (s *side) do(request kmsg.Request) kmsg.Response {
	s.t.Helper()
	if s.conn == nil {
		conn, err := net.Dial("tcp", s.addr)
		mustSucceed(s.t, err)
		s.t.Cleanup(func() { conn.Close() })
		s.conn = conn
	}
	mustSucceed(s.t, s.conn.SetDeadline(time.Now().Add(testbed.Patience)))
	_, err := s.conn.Write(kmsg.NewRequestFormatter(kmsg.FormatterClientID("differential")).AppendRequest(nil, request, 1))
	mustSucceed(s.t, err)
	var size uint32
	if err = binary.Read(s.conn, binary.BigEndian, &size); errors.Is(err, io.EOF) {
		s.conn = nil
		return nil
	}
	mustSucceed(s.t, err)
	frame := make([]byte, size)
	_, err = io.ReadFull(s.conn, frame)
	mustSucceed(s.t, err)
	body, response := frame[4:], request.ResponseKind()
	if request.IsFlexible() && request.Key() != kmsg.ApiVersions.Int16() {
		body = body[1:]
	}
	mustSucceed(s.t, response.ReadFrom(body))
	return response
}

// learn notes the ids and the leader epoch that the server has chosen.
func (s *side) learn() {
	s.topicIDs = map[string][16]byte{}
	for _, topic := range s.do(&kmsg.MetadataRequest{Version: 12}).(*kmsg.MetadataResponse).Topics {
		s.topicIDs[*topic.Topic] = topic.TopicID
		if *topic.Topic == "plain" {
			s.epoch = topic.Partitions[0].LeaderEpoch
		}
	}
}

// idOf returns a topic's id, or one that no topic has.
func (s *side) idOf(topic string) [16]byte {
	if id, ok := s.topicIDs[topic]; ok {
		return id
	}
	return [16]byte{0: 1, 15: 1}
}

// incomparable are the fields that hold prose, or a choice of the server's own.
var incomparable = []string{
	"Version", "UnknownTags", "ErrorMessage", "ErrorRecords", "Host", "Port", "ClusterID", "TopicID", "SessionID",
	"Source", "IsDefault", "Documentation", "ConfigSynonyms",
}

// comparedConfigs are those that both servers have, with one default.
var comparedConfigs = []string{"retention.ms", "retention.bytes", "cleanup.policy", "compression.type", "min.insync.replicas"}

// summary spells out all of a response that the two servers should agree on.
func (s *side) summary(response kmsg.Response) string {
	if response == nil {
		return "connection closed"
	}
	if produced, ok := response.(*kmsg.ProduceResponse); ok {
		p := &produced.Topics[0].Partitions[0]
		if p.LogAppendTime = -1; p.ErrorCode != 0 { // both are intended differences
			p.LogStartOffset = -1
		}
	}
	return s.spell("", reflect.ValueOf(response))
}

func (s *side) spell(name string, v reflect.Value) string {
	switch v = reflect.Indirect(v); {
	case !v.IsValid():
		return "null"
	case name == "ErrorCode" && v.Int() != 0:
		return kerr.TypedErrorForCode(int16(v.Int())).Message
	case (name == "LeaderEpoch" || name == "Epoch") && v.Int() >= 0:
		if v.Int() == int64(s.firstEpoch) {
			return "first"
		}
		return fmt.Sprintf("current%+d", v.Int()-int64(s.epoch))
	case name == "Value": // the order of a list means nothing
		return fmt.Sprint(slices.Sorted(strings.SplitSeq(v.String(), ",")))
	case name == "RecordBatches":
		// How much of the rest a response holds depends on where segments end.
		return fmt.Sprint(firstOf(spellBatches(s.t, v.Bytes())))
	case v.Kind() == reflect.Slice:
		var elements []string
		for _, element := range v.Seq2() {
			if name != "Configs" || slices.Contains(comparedConfigs, element.FieldByName("Name").String()) {
				elements = append(elements, s.spell("", element))
			}
		}
		slices.Sort(elements)
		return fmt.Sprint(elements)
	case v.Kind() == reflect.Struct:
		var fields []string
		for i := range v.NumField() {
			if name := v.Type().Field(i).Name; !slices.Contains(incomparable, name) {
				fields = append(fields, name+":"+s.spell(name, v.Field(i)))
			}
		}
		return "{" + strings.Join(fields, " ") + "}"
	default:
		return fmt.Sprint(v.Interface())
	}
}

func firstOf(items []string) []string { return items[:min(1, len(items))] }

// spellBatches describes each whole batch. Kafka may end with part of one.
func spellBatches(t *testing.T, data []byte) (batches []string) {
	for batch := range wholeBatches(data) {
		sum := crc32.NewIEEE()
		for r, err := range batch.Records() {
			mustSucceed(t, err)
			fmt.Fprintf(sum, "%d %d %#v %#v %#v\n", r.Offset, r.Timestamp, r.Key, r.Value, r.Headers)
		}
		batches = append(batches, fmt.Sprintf("%d-%d/%v/max %d/producer %d.%d.%d/records %08x", batch.BaseOffset(), batch.EndOffset(),
			batch.Codec(), batch.MaxTimestamp(), batch.ProducerID(), batch.ProducerEpoch(), batch.BaseSequence(), sum.Sum32()))
	}
	return batches
}

func wholeBatches(data []byte) iter.Seq[record.Batch] {
	return func(yield func(record.Batch) bool) {
		for batch, err := range record.Batches(data) {
			if err != nil || !yield(batch) {
				return
			}
		}
	}
}

// twins are Apache Kafka and tierlog, which are given the same requests.
type twins struct {
	t              *testing.T
	kafka, tierlog *side
	compared       map[string]int // how often each outcome was agreed on
}

// A question makes the same request for either side.
type question func(*side) kmsg.Request

func always(request kmsg.Request) question { return func(*side) kmsg.Request { return request } }

func (tw *twins) ask(label string, q question) (kmsg.Response, error) {
	tw.t.Helper()
	request := q(tw.kafka)
	response := tw.kafka.do(request)
	want, got := tw.kafka.summary(response), tw.tierlog.summary(tw.tierlog.do(q(tw.tierlog)))
	if got != want {
		return response, fmt.Errorf("%s v%d, %s\n  Kafka: %s\ntierlog: %s", kmsg.NameForKey(request.Key()), request.GetVersion(), label, want, got)
	}
	tw.compared[kmsg.NameForKey(request.Key())+" "+outcomeOf(want)]++
	return response, nil
}

// outcomeOf reduces a summary to its first error.
func outcomeOf(summary string) string {
	for _, rest := range strings.Split(summary, "ErrorCode:")[1:] {
		if code := rest[:strings.IndexAny(rest, " }")]; code != "0" {
			return code
		}
	}
	if !strings.HasPrefix(summary, "{") {
		return summary
	}
	return "success"
}

// agree fails the test unless the answers are the same, and returns Kafka's.
func (tw *twins) agree(label string, q question) kmsg.Response {
	tw.t.Helper()
	response, err := tw.ask(label, q)
	if err != nil {
		tw.t.Error(err)
	}
	return response
}

// settle waits for a change to a topic to take effect: Kafka answers before it
// has. It uses versions without leader epochs, which are per topic only in Kafka.
func (tw *twins) settle(topic string) {
	tw.t.Helper()
	testbed.Eventually(tw.t, func() error {
		metadata, err := tw.ask(topic, always(&kmsg.MetadataRequest{Version: 6, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}}}))
		for _, p := range metadata.(*kmsg.MetadataResponse).Topics[0].Partitions {
			if err == nil {
				_, err = tw.ask(topic, always(listOffsetsRequest(3, topic, p.Partition, -1)))
			}
		}
		if err == nil {
			_, err = tw.ask(topic, always(describeConfigsRequest(kmsg.ConfigResourceTypeTopic, topic)))
		}
		return err
	})
	tw.kafka.learn()
	tw.tierlog.learn()
}

// wholeLog reads a partition from start to end.
func (s *side) wholeLog(topic string, partition int32, start, end int64) (batches []string) {
	for offset := start; offset < end; {
		request := s.fetchRequest(12, topic, partition, offset)
		request.MaxWaitMillis = 10_000
		got := s.do(request).(*kmsg.FetchResponse).Topics[0].Partitions[0]
		mustSucceed(s.t, kerr.ErrorForCode(got.ErrorCode))
		if len(got.RecordBatches) == 0 {
			s.t.Fatalf("%s gives nothing at offset %d of %s-%d, which ends at %d", s.addr, offset, topic, partition, end)
		}
		for batch := range wholeBatches(got.RecordBatches) {
			offset = batch.EndOffset()
		}
		batches = append(batches, spellBatches(s.t, got.RecordBatches)...)
	}
	return batches
}
