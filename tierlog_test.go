package tierlog_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/tierlog/tierlog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func openNode(t *testing.T) *tierlog.Node {
	node := open(t.Context(), t.TempDir(), "disk")
	t.Cleanup(func() { is(t, node.Close(context.Background()), nil) })
	return node
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func TestReadOptions(t *testing.T) {
	node, noon := openNode(t), time.Date(2020, 1, 1, 12, 0, 0, 0, time.UTC)
	var records []tierlog.Record
	for i := range 6 {
		records = append(records, tierlog.Record{Key: fmt.Append(nil, i%2), Value: fmt.Append(nil, i), Time: noon.Add(time.Duration(i) * time.Hour)})
	}
	positions, err := node.Append(t.Context(), "t", records...)
	is(t, err, nil)
	is(t, node.Trim(t.Context(), "t", 0, 1), nil)
	for name, test := range map[string]struct {
		options tierlog.ReadOptions
		want    string
		err     error
	}{
		"all":           {want: "12345"},
		"offsets":       {options: tierlog.ReadOptions{From: tierlog.AtOffset(2), To: tierlog.AtOffset(4)}, want: "23"},
		"times":         {options: tierlog.ReadOptions{From: tierlog.AtTime(noon.Add(90 * time.Minute)), To: tierlog.AtTime(noon.Add(5 * time.Hour))}, want: "234"},
		"after":         {options: tierlog.ReadOptions{From: tierlog.After(positions[3])}, want: "45"},
		"end":           {options: tierlog.ReadOptions{From: tierlog.AtEnd()}},
		"key":           {options: tierlog.ReadOptions{Key: []byte("1")}, want: "135"},
		"follow to end": {options: tierlog.ReadOptions{Follow: true, To: tierlog.AtEnd()}, want: "12345"},
		"trimmed":       {options: tierlog.ReadOptions{From: tierlog.AtOffset(0)}, err: tierlog.ErrOutOfRange},
		"diverged":      {options: tierlog.ReadOptions{From: tierlog.After(tierlog.Position{Offset: 3, Epoch: 9})}, err: tierlog.ErrTruncated},
		"no partition":  {options: tierlog.ReadOptions{Partition: 1}, err: tierlog.ErrUnknownPartition},
	} {
		t.Run(name, func(t *testing.T) {
			var got []byte
			var last error
			for r, err := range node.Read(t.Context(), "t", test.options) {
				got, last = append(got, r.Value...), err
			}
			if is(t, last, test.err); string(got) != test.want {
				t.Errorf("read %q, want %q", got, test.want)
			}
		})
	}
}

func TestFollowSeesAppendsUntilCancelled(t *testing.T) {
	node := openNode(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	add := func() {
		if _, err := node.Append(t.Context(), "t", tierlog.Record{}); err != nil {
			t.Error(err)
		}
	}
	add()
	appended := make(chan struct{})
	var offsets []int64
	for r, err := range node.Read(ctx, "t", tierlog.ReadOptions{Follow: true}) {
		if err != nil {
			is(t, err, context.Canceled)
			break
		}
		if offsets = append(offsets, r.Position.Offset); len(offsets) == 1 {
			go func() { add(); close(appended) }()
		} else {
			cancel()
		}
	}
	if <-appended; !slices.Equal(offsets, []int64{0, 1}) {
		t.Errorf("followed %v", offsets)
	}
}

func TestTopics(t *testing.T) {
	node, ctx := openNode(t), t.Context()
	is(t, node.CreateTopic(ctx, "t", tierlog.Settings{"partitions": "2", "retention.ms": "1h"}), nil)
	is(t, node.CreateTopic(ctx, "t", nil), tierlog.ErrTopicExists)
	is(t, node.CreateTopic(ctx, "../t", nil), tierlog.ErrTopicName)
	is(t, node.AlterTopic(ctx, "t", tierlog.Settings{"retention.ms": "soon"}), tierlog.ErrInvalidSetting)
	is(t, node.AlterTopic(ctx, "t", tierlog.Settings{"retention.ms": "", "partitions": "3"}), nil)
	is(t, node.AlterTopic(ctx, "t", tierlog.Settings{"partitions": "2"}), tierlog.ErrPartitionCount)
	positions, err := node.AppendWith(ctx, "t", tierlog.AppendOptions{Partition: new(int32(2)), NoSync: true}, tierlog.Record{})
	is(t, err, nil)
	is(t, node.Commit(ctx, "reader", "t", positions...), nil)
	is(t, node.Commit(ctx, "", "t", positions...), tierlog.ErrGroupName)
	is(t, node.Flush(ctx), nil)

	info, err := node.Topic(ctx, "t")
	is(t, err, nil)
	if info.Settings["retention.ms"] != "604800000" || !slices.Equal(info.Partitions, []tierlog.PartitionInfo{{}, {}, {End: 1, BucketEnd: 1}}) {
		t.Errorf("the topic is %+v", info)
	}
	if names := node.Topics(); !slices.Equal(names, []string{"t"}) {
		t.Errorf("the topics are %v", names)
	}
	is(t, node.DeleteTopic(ctx, "t"), nil)
	_, err = node.Get(ctx, "t", []byte("k"))
	is(t, err, tierlog.ErrUnknownTopic)
}

func TestTrimLeavesCommittedPositionsAlone(t *testing.T) {
	node, ctx := openNode(t), t.Context()
	positions, err := node.Append(ctx, "t", tierlog.Record{})
	is(t, err, nil)
	is(t, node.Commit(ctx, "reader", "t", positions...), nil)
	is(t, node.Trim(ctx, "__consumer_offsets", 0, 1), tierlog.ErrInternalTopic)
	from, err := node.Committed(ctx, "reader", "t", 0)
	if is(t, err, nil); from != tierlog.After(positions[0]) {
		t.Errorf("the reader goes on from %v, want after %v", from, positions[0])
	}
}
