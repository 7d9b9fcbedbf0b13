package manifest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/record"
	"github.com/tierlog/tierlog/remote"
)

// maxDescribes bounds how many objects a rebuild reads at once.
const maxDescribes = 16

// Rebuilt is what Rebuild wrote.
type Rebuilt struct {
	// View has a damaged segment for each range of offsets that no usable object holds.
	View *View
	// Aside is the key of a copy of the previous manifest, if there was one.
	Aside string
}

// Rebuild writes a partition's manifest anew from its segment objects, as a
// writer of o.Epoch. It deletes nothing. If the previous manifest is readable,
// the log keeps at least its start and its end.
//
// It fails with ErrSuperseded if it meets a higher epoch, and with
// remote.ErrConflict if a writer commits meanwhile.
func Rebuild(ctx context.Context, o Options) (Rebuilt, error) {
	return RebuildForCluster(ctx, o, nil, nil)
}

// RebuildForCluster is Rebuild for a cluster's partition. The manifest names tails,
// the last leader's last. later has the leader epochs of the records in them:
// an object that ends in an earlier one was never part of the log.
func RebuildForCluster(ctx context.Context, o Options, tails []TailRef, later record.Epochs) (Rebuilt, error) {
	key := o.folder() + manifestName
	data, version, err := o.Client.Read(ctx, key)
	if err != nil && !errors.Is(err, remote.ErrNotFound) {
		return Rebuilt{}, locate(key, err)
	}
	previous, err := decodeManifest(o, data)
	switch {
	case errors.Is(err, ErrFormat):
		return Rebuilt{}, locate(key, err)
	case err != nil:
		previous = partitionDocument{}
	case previous.Deleted:
		return Rebuilt{View: newView(o, previous)}, nil
	}
	found, err := findCandidates(ctx, o, previous.Deletions)
	if err != nil {
		return Rebuilt{}, err
	}

	doc := partitionDocument{Topic: o.Topic, Partition: o.Partition, Epoch: previous.Epoch, Claims: previous.Claims, Tails: tails}
	for _, c := range found {
		doc.Epoch, doc.Claims = max(doc.Epoch, c.epoch), max(doc.Claims, c.serial>>serialBits)
	}
	if doc.Epoch > o.Epoch {
		return Rebuilt{}, supersededBy(o, doc.Epoch)
	}
	doc.Epoch, doc.Claims = o.Epoch, doc.Claims+1
	doc.LogStart = logStartOf(found, previous.LogStart)
	doc.End = doc.LogStart
	found = slices.DeleteFunc(found, func(c *candidate) bool {
		last := c.epochs.At(c.End - 1)
		return last >= 0 && last < later.At(c.End-1)
	})

	d := newDraft(o, defaultShape, doc)
	if err := d.assemble(ctx, chooseHistory(found, doc.LogStart), previous); err != nil {
		return Rebuilt{}, err
	}
	var result Rebuilt
	if version != "" {
		result.Aside = fmt.Sprintf("%s%smanifest-%s.json", o.folder(), asidePrefix, rand.Text()[:16])
		if err := o.Client.Create(ctx, result.Aside, bytes.NewReader(data), int64(len(data))); err != nil {
			return Rebuilt{}, locate(result.Aside, err)
		}
	}
	if data, err = encode(d.partitionDocument); err == nil {
		_, err = o.Client.Swap(ctx, key, data, version)
	}
	if err != nil {
		return Rebuilt{}, locate(key, err)
	}
	result.View = newView(o, d.partitionDocument)
	return result, nil
}

// findCandidates describes the partition's segment objects, except those that
// are known to be listed for deletion.
func findCandidates(ctx context.Context, o Options, deletions []deletion) ([]*candidate, error) {
	listed := map[string]bool{}
	if err := markListed(ctx, o, deletions, func(name string) { listed[name] = true }); err != nil {
		return nil, err
	}
	folder := o.folder()
	objects, err := o.Client.List(ctx, folder)
	if err != nil {
		return nil, locate(folder, err)
	}
	var found []*candidate
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(maxDescribes)
	for _, object := range objects {
		name := strings.TrimPrefix(object.Key, folder)
		parsed, ok := parseSegmentName(name)
		if !ok || listed[name] {
			continue
		}
		c := &candidate{segmentName: parsed}
		found = append(found, c)
		g.Go(func() (err error) {
			c.Segment, c.epochs, err = remote.Describe(ctx, o.Client, object)
			if unreadable(err) {
				c.Key, c.unreadable = object.Key, true
				return nil
			}
			return err
		})
	}
	return found, g.Wait()
}

// assemble fills an empty draft with the chosen objects, and with placeholders
// for the gaps between them and up to the end of the previous manifest.
func (d *draft) assemble(ctx context.Context, chosen []*candidate, previous partitionDocument) error {
	var segments []remote.Segment
	serial := d.Claims << serialBits
	// A search by time passes over a gap unless it asks for at most maxTimestamp.
	bridge := func(end, appended, maxTimestamp int64) error {
		if end <= d.End {
			return nil
		}
		gap := remote.Range{Base: d.End, End: end}
		name := segmentName{gap.Base, d.Epoch, serial, d.LogStart}.unique()
		w := remote.NewSegmentWriter(ctx, d.options.Client, d.tree.folder+name, remote.WriterOptions{Base: gap.Base})
		w.AddDamage(gap.Base, gap.End)
		s, err := w.Finish(remote.Trailer{End: gap.End, FirstAppend: appended, LastAppend: appended, MaxTimestamp: maxTimestamp})
		segments, serial = append(segments, s), serial+1
		return err
	}
	for _, c := range chosen {
		// Lost records are taken to be no newer than those that follow them.
		maxTimestamp := c.FirstAppend
		if c.Records > 0 {
			maxTimestamp = min(maxTimestamp, c.MaxTimestamp)
		}
		if err := bridge(c.Base, c.FirstAppend, maxTimestamp); err != nil {
			return err
		}
		segments, d.End = append(segments, c.Segment), c.End
		d.Epochs = d.Epochs.Extend(c.epochs)
	}
	if err := bridge(previous.End, time.Now().UnixMilli(), previous.total().MaxTimestamp); err != nil {
		return err
	}
	if previous.End > d.End {
		d.Epochs = d.Epochs.Extend(previous.Epochs)
	}
	d.Epochs = d.Epochs.Between(d.LogStart, math.MaxInt64)
	if len(segments) == 0 {
		return nil
	}
	return d.add(ctx, entriesOf(segments, d.tree.folder))
}
