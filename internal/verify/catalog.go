package verify

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
)

// surveyCatalog works out the catalog that the store ought to have, given the
// one in the bucket, which is zero if it cannot be read.
func (s *store) surveyCatalog(ctx context.Context, stored manifest.Catalog) error {
	if err := s.matchDisk(stored); err != nil {
		return err
	}
	s.catalog = stored
	journal, lost := s.disk.journal, stored.Store == manifest.TopicID{}
	if s.ownsDisk() && journal.Known() && (lost || journal.Tenure == s.node.Tenure && journal.Catalog.Revision > stored.Revision) {
		s.catalog = journal.Catalog
	}
	for _, t := range s.catalog.Topics {
		// The journal may be ahead of the bucket, but no object names a topic before store.json does.
		if !lost && s.topics[t.ID] != nil && !slices.ContainsFunc(stored.Topics, func(other manifest.Topic) bool { return other.ID == t.ID }) {
			s.damage(catalogKey, "it has gone back to a version without topic "+t.Name)
		}
	}
	if s.catalog.Store == (manifest.TopicID{}) {
		s.catalog.Store = manifest.NewTopicID()
	}
	s.catalog.Topics = slices.Clone(s.catalog.Topics)
	changed, err := s.addUnlisted(ctx)
	if changed || lost {
		s.catalog.Revision++
		if s.ownsDisk() {
			s.catalog.Revision = max(s.catalog.Revision, journal.Catalog.Revision+1)
		}
	}
	return err
}

// matchDisk makes sure that a disk is this store's if its journal says so, and
// recognises one without a journal by the ids of its topics.
func (s *store) matchDisk(stored manifest.Catalog) error {
	known := func(id manifest.TopicID) bool {
		return s.topics[id] != nil || slices.ContainsFunc(stored.Topics, func(t manifest.Topic) bool { return t.ID == id })
	}
	journal := s.disk.journal
	if !journal.Known() {
		for _, dir := range s.disk.partitions {
			if s.disk.slot == nil && known(dir.topic) {
				s.disk.slot = &s.slot
			}
		}
		return nil
	}
	same := stored.Store == journal.Catalog.Store
	if stored.Store == (manifest.TopicID{}) {
		same = slices.Contains(journal.Claims, s.node.Claim) || s.cluster != nil && len(s.topics) == 0 && slices.Contains(s.cluster.ids, journal.Node) ||
			slices.ContainsFunc(journal.Catalog.Topics, func(t manifest.Topic) bool { return known(t.ID) })
	}
	if s.ownsDisk() && !same {
		return fmt.Errorf("%w: the bucket does not hold store %s; check remote.url", engine.ErrOtherStore, journal.Catalog.Store)
	}
	return nil
}

// addUnlisted adds the topics and partitions that only the bucket's folders know
// of, or the directories of a disk that has lost its journal.
func (s *store) addUnlisted(ctx context.Context) (changed bool, err error) {
	unlisted := map[manifest.TopicID]manifest.Topic{}
	for id, folders := range s.topics {
		unlisted[id] = manifest.Topic{ID: id, Partitions: slices.Max(slices.Collect(maps.Keys(folders))) + 1}
	}
	for name, dir := range s.disk.partitions {
		t, inBucket := unlisted[dir.topic]
		if s.ownsDisk() && s.cluster == nil && dir.topic != (manifest.TopicID{}) && (inBucket || !s.disk.journal.Known()) {
			topic, n, _ := engine.SplitPartitionName(name)
			unlisted[dir.topic] = manifest.Topic{Name: topic, ID: dir.topic, Partitions: max(t.Partitions, n+1)}
		}
	}
	for _, t := range s.catalog.Deleted {
		delete(unlisted, t.ID)
	}
	for i, t := range s.catalog.Topics {
		if n := unlisted[t.ID].Partitions; n > t.Partitions && n <= settings.MaxPartitions {
			s.damage(catalogKey, fmt.Sprintf("topic %s has %d partitions, but there is data of %d", t.Name, t.Partitions, n))
			s.catalog.Topics[i].Partitions, changed = n, true
		}
		delete(unlisted, t.ID)
	}
	for _, t := range slices.SortedFunc(maps.Values(unlisted), func(a, b manifest.Topic) int { return bytes.Compare(a.ID[:], b.ID[:]) }) {
		if deleted, err := s.tombstoned(ctx, t.ID); err != nil {
			return false, err
		} else if deleted || t.Partitions > settings.MaxPartitions {
			continue
		}
		taken := slices.ContainsFunc(s.catalog.Topics, func(other manifest.Topic) bool { return other.Name == t.Name })
		if taken || settings.CheckTopicName(t.Name) != nil {
			t.Name = ""
		}
		if t.Name = cmp.Or(t.Name, "recovered-"+t.ID.String()); t.Name != engine.OffsetsTopic {
			t.Settings = engine.KeepEverything()
		}
		message := "it lacks the topic with id " + t.ID.String()
		if s.cluster == nil || s.DisksLost {
			message += "; a repair adds it as " + t.Name + ", set to keep everything"
		}
		s.damage(catalogKey, message)
		s.catalog.Topics, changed = append(s.catalog.Topics, t), true
	}
	return changed, nil
}

// tombstoned reports whether a topic's manifests say that it was deleted.
func (s *store) tombstoned(ctx context.Context, id manifest.TopicID) (bool, error) {
	for _, n := range slices.Sorted(maps.Keys(s.topics[id])) {
		view, err := manifest.Load(ctx, manifest.Options{Client: s.client, Pages: s.pages, Topic: id, Partition: n})
		if !errors.Is(err, manifest.ErrCorrupt) {
			return err == nil && view.Deleted, err
		}
	}
	return false, nil
}
