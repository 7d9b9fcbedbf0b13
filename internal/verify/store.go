package verify

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

const (
	catalogKey   = "store.json"
	manifestName = "manifest.json"
	objectSuffix = ".log.zst"

	// partitionsAtOnce bounds the partitions that are worked on in parallel, and
	// objectsAtOnce the objects that each of them reads.
	partitionsAtOnce = 4
	objectsAtOnce    = 4
)

func nodeKey(id int32) string { return fmt.Sprintf("nodes/%d.json", id) }

// ErrNoStore means that no node has written under the prefix.
var ErrNoStore = errors.New("the bucket holds no tierlog store")

// store is one pass over the store in a slot.
type store struct {
	*run
	slot   int
	client *remote.Client
	pages  *manifest.Pages
	found  *findings
	// lease is nil unless this pass repairs.
	lease *borrowed

	// cluster is nil for a single node's store, and node is set only for that.
	cluster *clusterSurvey

	// The survey sets these. What is damaged holds the best guess at it.
	node    manifest.Node
	catalog manifest.Catalog
	// topics has what a listing shows of each topic.
	topics map[manifest.TopicID]listedTopic
	tail   tail
	// quiet says that no writer can be at work.
	quiet bool

	// broken says that something other than a partition needs repair.
	broken atomic.Bool
	// holder says that the disk has served since it last took the store over.
	holder atomic.Bool

	mu          sync.Mutex
	suspects    map[tiering.Partition]bool
	checked     Totals
	done, total int64
}

// listedTopic has the size of the segment objects of each partition that has a folder.
type listedTopic map[int32]int64

func (r *run) newStore(slot int) *store {
	return &store{
		run: r, slot: slot, client: manifest.SlotClient(r.client, slot), found: new(findings),
		suspects: map[tiering.Partition]bool{}, tail: tail{runs: map[tiering.Partition][]tailRun{}},
	}
}

func (s *store) named(err error) error {
	if s.slot == manifest.NoSlot {
		return err
	}
	return fmt.Errorf("slot %d: %w", s.slot, err)
}

func (s *store) locate(f Finding) Finding {
	if s.slot != manifest.NoSlot {
		f.Slot = &s.slot
	}
	return f
}

// damage reports something that is wrong with the store as a whole.
func (s *store) damage(key, message string) {
	s.broken.Store(true)
	s.found.add(s.locate(Finding{Kind: Damage, Where: key, Message: message}))
}

func (s *store) ownsDisk() bool { return s.disk.slot != nil && *s.disk.slot == s.slot }

// check examines the store, and those of its partitions that are in only, or all if that is nil.
func (s *store) check(ctx context.Context, only map[tiering.Partition]bool) error {
	defer s.openPages()()
	if err := s.detectCluster(ctx); err != nil {
		return err
	} else if s.cluster != nil {
		return s.checkCluster(ctx, only)
	}
	// The catalog comes last, so that it names every topic that the rest does.
	nodeErr, err := s.readNode(ctx)
	if err != nil {
		return err
	}
	if _, err := s.readTail(ctx, s.node, nodeErr == nil); err != nil {
		return err
	}
	if err := s.listTopics(ctx); err != nil {
		return err
	}
	stored, catalogErr := manifest.ReadCatalog(ctx, s.client)
	if catalogErr != nil && !isDamage(catalogErr) {
		return catalogErr
	}
	if errors.Is(catalogErr, remote.ErrNotFound) && len(s.topics) == 0 {
		// A writer that stops in its first start leaves at most a node record.
		switch missing := errors.Is(nodeErr, remote.ErrNotFound); {
		case s.ownsDisk() && missing:
			return fmt.Errorf("%w: the bucket is empty; check remote.url. If the bucket is lost for good, "+
				"move the data directory away and bring its records in with tierlog import", engine.ErrOtherStore)
		case missing:
			return ErrNoStore
		case !s.ownsDisk():
			catalogErr = nil
		}
	}
	for key, err := range map[string]error{nodeKey(0): nodeErr, catalogKey: catalogErr} {
		if err != nil {
			s.damage(key, explain(key, err))
		}
	}
	if err := s.surveyCatalog(ctx, stored); err != nil {
		return err
	}
	if s.ownsDisk() && s.disk.journal.Sequence == 0 && !s.disk.journal.Known() {
		s.broken.Store(true)
	}
	return s.eachPartition(ctx, "checking", only, (*partition).check)
}

func (s *store) openPages() (done func()) {
	s.pages = manifest.NewPages(s.client, s.Node.MemoryBytes/8)
	return s.pages.Close
}

// readNode returns what is wrong with the node record apart from what ends the check.
func (s *store) readNode(ctx context.Context) (damage, err error) {
	if s.node, damage = manifest.ReadNode(ctx, s.client, 0); damage == nil {
		damage = s.node.CheckCurrent(ctx, s.client)
	}
	switch {
	case damage == nil:
		s.quiet = s.node.Released || s.ownsDisk() && slices.Contains(s.disk.journal.Claims, s.node.Claim)
		return nil, nil
	case !isDamage(damage):
		return nil, damage
	}
	s.node = manifest.Node{Tenure: s.disk.journal.Tenure}
	s.node.Tails, err = tiering.ListTails(ctx, s.client, 0)
	return damage, err
}

func (s *store) listTopics(ctx context.Context) error {
	objects, err := s.client.List(ctx, "topics/")
	s.topics = map[manifest.TopicID]listedTopic{}
	for _, o := range objects {
		var id manifest.TopicID
		var text string
		var number int32
		if _, err := fmt.Sscanf(o.Key, "topics/%32s/%d/", &text, &number); err != nil || number < 0 || id.UnmarshalText([]byte(text)) != nil {
			continue
		}
		if s.topics[id] == nil {
			s.topics[id] = listedTopic{}
		}
		if !strings.HasSuffix(o.Key, objectSuffix) {
			o.Size = 0
		}
		s.topics[id][number] += o.Size
	}
	return err
}

// eachPartition does a step for the partitions that are in only, or for all if that is nil.
func (s *store) eachPartition(ctx context.Context, step string, only map[tiering.Partition]bool, do func(*partition, context.Context) error) error {
	var partitions []*partition
	for _, t := range s.catalog.Topics {
		settings, err := s.Node.SettingsOf(t)
		if err != nil {
			return fmt.Errorf("topic %q: %w", t.Name, err)
		}
		for n := range t.Partitions {
			p := &partition{store: s, id: tiering.Partition{Topic: t.ID, Number: n}, name: engine.PartitionName(t.Name, n), settings: settings, step: step}
			if only != nil && !only[p.id] {
				continue
			}
			if p.bytesLeft = s.topics[t.ID][n]; s.ownsDisk() {
				p.bytesLeft += s.disk.bytes(p.name)
			}
			partitions, s.total = append(partitions, p), s.total+p.bytesLeft
		}
	}
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(partitionsAtOnce)
	for i, p := range partitions {
		partitions[i] = nil // what a partition has gathered goes when it is done
		g.Go(func() error {
			if err := do(p, ctx); err != nil {
				return fmt.Errorf("%s: %w", p.name, err)
			}
			p.count(Totals{Partitions: 1})
			p.advance(p.bytesLeft)
			return nil
		})
	}
	return g.Wait()
}

// explain returns the part of an error that a finding does not say otherwise.
func explain(where string, err error) string {
	if errors.Is(err, remote.ErrNotFound) && !errors.Is(err, manifest.ErrLost) {
		return "it is missing"
	}
	text, _, _ := strings.Cut(err.Error(), ";") // what follows is the advice to run this tool
	return strings.TrimPrefix(text, where+": ")
}
