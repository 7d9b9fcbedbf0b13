package kafka

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/remote"
)

// slowCatalog delays one read of the catalog each time that it is armed.
type slowCatalog struct {
	remote.Bucket
	armed *atomic.Bool
}

func (b slowCatalog) Get(ctx context.Context, key string, pos, n int64) (io.ReadCloser, remote.Version, error) {
	if strings.HasSuffix(key, "store.json") && b.armed.Swap(false) {
		time.Sleep(2 * time.Second)
	}
	return b.Bucket.Get(ctx, key, pos, n)
}

// withNodeBehind runs a test on a node that has yet to see what change did to the topic "t".
func withNodeBehind(t *testing.T, change func(*engine.Engine) error, test func(t *testing.T, behind *node, old *engine.Topic)) {
	synctest.Test(t, func(t *testing.T) {
		var armed atomic.Bool
		nodes := clustertest.Start(t, 2, func(o *cluster.Options) {
			if o.NodeID == 1 {
				o.Engine.Bucket = slowCatalog{o.Engine.Bucket, &armed}
			}
		})
		open, err := auth.New()
		check(t, err)
		behind := &node{t: t, engine: nodes.Node(1).Engine(), serverO: Options{Auth: open, Cluster: nodes.Node(1)}}
		piped(behind)
		behind.listen()
		defer behind.serve()()

		old, err := behind.engine.CreateTopic("t", settings.Overrides{factorSetting: "2"}, false)
		check(t, err)
		nodes.AwaitInSync()
		synctest.Wait()
		armed.Store(true)
		check(t, change(nodes.Node(0).Engine()))
		seen, err := behind.engine.TopicByID(old.ID)
		check(t, err)
		equal(t, "partitions that the node knows of", len(seen.Partitions), 1)
		test(t, behind, old)
	})
}

func TestAStaleTopicIDDeletesNothing(t *testing.T) {
	withNodeBehind(t, func(e *engine.Engine) error {
		deleted := e.DeleteTopic("t")
		_, err := e.CreateTopic("t", nil, false)
		return errors.Join(deleted, err)
	}, func(t *testing.T, behind *node, old *engine.Topic) {
		request := &kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: old.ID}}}
		expectCode(t, behind.dial().do(request).(*kmsg.DeleteTopicsResponse).Topics[0].ErrorCode, kerr.UnknownTopicID)
		_, err := behind.engine.Topic("t")
		check(t, err)
	})
}

func TestPartitionsAreAddedToThoseOfTheCatalog(t *testing.T) {
	both := kmsg.CreatePartitionsRequestTopicAssignment{Replicas: []int32{0, 1}}
	for name, test := range map[string]struct {
		count      int32
		assignment []kmsg.CreatePartitionsRequestTopicAssignment
		code       int16
	}{
		"the same count": {2, nil, kerr.InvalidPartitions.Code},
		"a higher count": {3, nil, 0},
		// This would move the partition that the first request has made.
		"an assignment": {3, []kmsg.CreatePartitionsRequestTopicAssignment{both, both}, kerr.InvalidPartitions.Code},
	} {
		withNodeBehind(t, func(e *engine.Engine) error {
			_, err := e.AlterTopic("t", func(o settings.Overrides) error {
				o[partitionsSetting] = "2"
				return nil
			}, false)
			return err
		}, func(t *testing.T, behind *node, _ *engine.Topic) {
			request := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: test.count, Assignment: test.assignment}}}
			equal(t, "code for "+name, behind.dial().do(request).(*kmsg.CreatePartitionsResponse).Topics[0].ErrorCode, test.code)
		})
	}
}
