package cluster_test

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/cluster/clustertest"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/tiering"
)

const topicName = "events"

// rig is a cluster with one topic, and the values that its first partition should hold.
type rig struct {
	*clustertest.Cluster
	t      *testing.T
	values []string
	// adjust, unless nil, changes the options of the nodes that start next.
	adjust func(*cluster.Options)
}

// inCluster runs a test in virtual time. Without nodes it creates no topic.
func inCluster(t *testing.T, nodes int, overrides settings.Overrides, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t}
		r.Cluster = clustertest.Start(t, nodes, func(o *cluster.Options) {
			o.Engine.CheckInterval, o.Engine.DeleteAfter = time.Second, time.Second
			o.Engine.Logger = slog.New(slog.NewTextHandler(t.Output(), nil)).With("node", o.NodeID)
			if r.adjust != nil {
				r.adjust(o)
			}
		})
		if nodes > 0 {
			_, err := r.engine(0).CreateTopic(topicName, overrides, false)
			r.must(err)
			r.AwaitInSync()
		}
		test(r)
	})
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) refused(err, want error) {
	r.t.Helper()
	if !errors.Is(err, want) {
		r.t.Fatalf("the error is %v, want %v", err, want)
	}
}

func (r *rig) engine(id int32) *engine.Engine { return r.Node(id).Engine() }

// anyNode returns the running node with the lowest id.
func (r *rig) anyNode() (id int32) {
	for r.Node(id) == nil {
		id++
	}
	return id
}

func (r *rig) topic(id int32) *engine.Topic {
	r.t.Helper()
	t, err := r.engine(id).Topic(topicName)
	r.must(err)
	return t
}

func (r *rig) assignment() replication.Assignment { return r.topic(r.anyNode()).Assignment(0) }

func (r *rig) leader() int32 { return r.assignment().Leader }

func (r *rig) followers() []int32 {
	return slices.DeleteFunc(slices.Clone(r.assignment().Replicas), func(id int32) bool { return id == r.leader() })
}

func (r *rig) send(e *engine.Engine, value string, all bool) error {
	t, err := e.Topic(topicName)
	if err == nil {
		_, err = e.Append(r.t.Context(), t, []engine.Outgoing{{Record: record.Record{Value: []byte(value)}}}, all)
	}
	return err
}

func (r *rig) appendTo(e *engine.Engine, n int, all bool) {
	r.t.Helper()
	for range n {
		value := fmt.Sprintf("%d%s", len(r.values), strings.Repeat(".", 200))
		r.must(r.send(e, value, all))
		r.values = append(r.values, value)
	}
}

func (r *rig) append(n int) {
	r.t.Helper()
	r.appendTo(r.engine(r.leader()), n, true)
}

// expect reads the leader's whole log.
func (r *rig) expect() {
	r.t.Helper()
	var got []string
	for rec, err := range r.topic(r.leader()).Partitions[0].Records(r.t.Context(), tiering.Query{Epoch: -1, To: -1}) {
		r.must(err)
		got = append(got, string(rec.Value))
	}
	if !slices.Equal(got, r.values) {
		r.t.Fatalf("the log has %d records that differ from the %d acknowledged", len(got), len(r.values))
	}
}

func (r *rig) change(edit func(replication.Assignment, replication.Members) (replication.Assignment, error)) {
	r.t.Helper()
	r.must(r.Node(r.anyNode()).Change(r.t.Context(), r.topic(r.anyNode()), 0, edit))
	r.AwaitInSync()
}

func (r *rig) moveTo(nodes ...int32) {
	r.t.Helper()
	r.change(func(a replication.Assignment, ms replication.Members) (replication.Assignment, error) {
		return a.Reassign(nodes, ms)
	})
}

// keys returns those in the bucket under a prefix, except for seals.
func (r *rig) keys(prefix string) []string {
	return slices.DeleteFunc(r.Bucket.Keys(), func(key string) bool { return !strings.HasPrefix(key, prefix) || len(r.Bucket.Bytes(key)) == 16 })
}
