package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/replication"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/tiering"
)

// The keys are described in docs/formats/cluster.md.
const (
	foundingKey      = "cluster"
	catalogKey       = "catalog"
	membersPrefix    = "members/"
	partitionsPrefix = "partitions/"
	formatVersion    = 1
)

// founding ties the keys in etcd to a store.
type founding struct {
	Format int              `json:"format"`
	Store  manifest.TopicID `json:"store"`
	// FirstEpoch exceeds every leader epoch from before these keys.
	FirstEpoch int32 `json:"first_epoch"`
}

// view is the cluster's keys as of one revision. Nothing in it is ever changed.
type view struct {
	engine.View
	// founding is nil until a controller has written it.
	founding       *founding
	catalogVersion int64
	// seats are the members' entries, by id.
	seats      map[int32]Entry
	controller int32
	// guard goes with every write that is worked out from the view.
	guard Guard
	// damage is why a key cannot be read.
	damage error
	// replaced is closed when there is a newer view.
	replaced chan struct{}
}

func emptyView() *view {
	return &view{
		View:  engine.View{Assignments: map[tiering.Partition]replication.Assignment{}},
		seats: map[int32]Entry{}, controller: replication.NoNode, replaced: make(chan struct{}),
	}
}

// check fails unless a node of a store can go by the view.
func (v *view) check(store manifest.TopicID) error {
	switch f := v.founding; {
	case f != nil && f.Format > formatVersion:
		return fmt.Errorf("etcd: %w %d: this release reads version %d, so upgrade tierlog", manifest.ErrFormat, f.Format, formatVersion)
	case f != nil && f.Store != store:
		return fmt.Errorf("%w: the cluster in etcd has store %s, and this node %s; check remote.url and cluster.prefix", engine.ErrOtherStore, f.Store, store)
	}
	return v.damage
}

// with returns the view after some changes.
func (v *view) with(entries []Entry) *view {
	next := *v
	next.Assignments, next.seats, next.replaced = maps.Clone(v.Assignments), maps.Clone(v.seats), make(chan struct{})
	next.Members = slices.Clone(v.Members)
	for _, e := range entries {
		if err := next.set(e); err != nil {
			next.damage = fmt.Errorf("etcd: key %q: %w: %w", e.Key, manifest.ErrCorrupt, err)
		}
	}
	slices.SortFunc(next.Members, func(a, b replication.Member) int { return cmp.Compare(a.Node, b.Node) })
	next.controller = replication.NoNode
	for _, m := range next.Members {
		if next.controller == replication.NoNode || next.seats[m.Node].Created < next.seats[next.controller].Created {
			next.controller = m.Node
		}
	}
	return &next
}

// set takes one entry. It passes over keys that a later release may add.
func (v *view) set(e Entry) (err error) {
	if e.Key == v.guard.Key {
		v.guard.Created = e.Created
	}
	if name, ok := strings.CutPrefix(e.Key, partitionsPrefix); ok {
		return v.setAssignment(name, e)
	}
	if name, ok := strings.CutPrefix(e.Key, membersPrefix); ok {
		return v.setMember(name, e)
	}
	switch {
	case e.Key == foundingKey && e.Value == nil:
		v.founding, v.FirstEpoch = nil, 0
	case e.Key == foundingKey:
		v.founding = new(founding)
		err = json.Unmarshal(e.Value, v.founding)
		v.FirstEpoch = v.founding.FirstEpoch
	case e.Key == catalogKey && e.Value == nil:
		v.CatalogRevision, v.catalogVersion = 0, 0
	case e.Key == catalogKey:
		v.catalogVersion = e.Version
		err = json.Unmarshal(e.Value, &v.CatalogRevision)
	}
	return err
}

func (v *view) setMember(name string, e Entry) error {
	id, err := strconv.ParseInt(name, 10, 32)
	if err != nil {
		return err
	}
	v.Members = slices.DeleteFunc(v.Members, func(m replication.Member) bool { return m.Node == int32(id) })
	if delete(v.seats, int32(id)); e.Value == nil {
		return nil
	}
	var m replication.Member
	if err := json.Unmarshal(e.Value, &m); err != nil {
		return err
	}
	v.Members, v.seats[m.Node] = append(v.Members, m), e
	return nil
}

func (v *view) setAssignment(name string, e Entry) error {
	var p tiering.Partition
	topic, number, _ := strings.Cut(name, "/")
	n, err := strconv.ParseInt(number, 10, 32)
	if err := errors.Join(err, p.Topic.UnmarshalText([]byte(topic))); err != nil {
		return err
	}
	if p.Number = int32(n); e.Value == nil {
		delete(v.Assignments, p)
		return nil
	}
	a := replication.Assignment{Version: e.Version}
	if err := json.Unmarshal(e.Value, &a); err != nil {
		return err
	}
	if len(a.Replicas) == 0 {
		return errors.New("it has no replicas")
	}
	v.Assignments[p] = a
	return nil
}

func memberKey(node int32) string { return membersPrefix + strconv.Itoa(int(node)) }

func assignmentKey(p tiering.Partition) string {
	return fmt.Sprintf("%s%s/%d", partitionsPrefix, p.Topic, p.Number)
}

func assignmentWrite(p tiering.Partition, a replication.Assignment) Write {
	return Write{Key: assignmentKey(p), Value: encode(a), Version: a.Version}
}

func encode[T replication.Assignment | replication.Member | founding | int64 | replication.History](v T) []byte {
	data, _ := json.Marshal(v) // these types cannot fail
	return data
}
