package manifest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tierlog/tierlog/remote"
)

// ErrLost means that a manifest, or a page of it, is missing from the bucket
// although the partition has segment objects.
var ErrLost = errors.New("part of the manifest is missing")

const (
	// maxClaimAttempts bounds how often a claim loses to its predecessor's commits.
	maxClaimAttempts = 32
	// A key's serial is the number of the claim, then serialBits that count its keys.
	serialBits = 32
)

// Options name a partition and the process that opens it.
type Options struct {
	Client *remote.Client
	// Pages must read through the same prefix as Client.
	Pages     *Pages
	Topic     TopicID
	Partition int32
	// Epoch is the writer's: its node's, or in a cluster its leader epoch.
	Epoch int64
	// Tail is where a leader in a cluster ships to. Its claim names that too.
	Tail TailRef
	// Grace is how long an object stays after it is listed for deletion.
	Grace time.Duration
}

// Partition is the writer of one partition's manifest. It is safe for
// concurrent use, owns no goroutine and needs no closing.
//
// Changes that are made at the same time share a commit. Each returns once its
// outcome is known: an error means that it did not happen, unless the writer's
// life has ended or it is superseded. Then the change may have landed, and
// nothing more is committed.
type Partition struct {
	life    context.Context
	options Options
	shape   treeShape
	view    atomic.Pointer[View]
	serial  atomic.Int64
	strays  atomic.Pointer[[]string]

	// turn is held for the length of a commit. It guards the two fields below.
	turn    chan struct{}
	version remote.Version
	stopped error

	mu       sync.Mutex
	queue    []*change
	reserved map[string]bool // keys from NewKey; true once a change has used them
}

// change is one caller's part of a commit.
type change struct {
	// apply edits the draft. If it fails, its edits are discarded.
	apply func(*draft) error
	// keys are the new objects that the change refers to.
	keys []string
	// done and err belong to the holder of the turn.
	done bool
	err  error
}

// errUnchanged, from a change, says that it succeeded without needing a commit.
var errUnchanged = errors.New("nothing to commit")

// Claim makes the caller the partition's writer, creating the manifest if the
// partition is new. Once it returns, no commit of an earlier writer can land.
// ctx is the writer's life: every later commit runs under it.
//
// It fails with ErrSuperseded if a higher epoch holds the manifest. It leaves a
// manifest that is corrupt (ErrCorrupt), too new (ErrFormat), or missing from
// among its segment objects (ErrLost) as it is.
func Claim(ctx context.Context, o Options) (*Partition, error) {
	key := o.folder() + manifestName
	for range maxClaimAttempts {
		doc, version, err := readForClaim(ctx, o)
		if err != nil {
			return nil, err
		}
		if doc.Epoch > o.Epoch {
			return nil, supersededBy(o, doc.Epoch)
		}
		if o.Tail != (TailRef{}) {
			doc.name(o.Tail)
		}
		doc.Epoch = o.Epoch
		doc.Claims++
		p := &Partition{life: ctx, options: o, shape: defaultShape, turn: make(chan struct{}, 1), version: version}
		p.serial.Store(doc.Claims << serialBits)
		if err := p.swap(doc); err == nil {
			return p, nil
		} else if !errors.Is(err, remote.ErrConflict) {
			return nil, locate(key, err)
		}
	}
	return nil, fmt.Errorf("%s: another writer keeps changing it: %w", key, remote.ErrConflict)
}

// readForClaim tells a new partition from one whose manifest is lost. Writers
// claim before they upload, so only the latter has segments but no manifest.
func readForClaim(ctx context.Context, o Options) (partitionDocument, remote.Version, error) {
	doc, version, err := readManifest(ctx, o)
	if err != nil || version != "" {
		return doc, version, err
	}
	objects, err := o.Client.List(ctx, o.folder())
	if err != nil {
		return doc, "", locate(o.folder(), err)
	}
	if !slices.ContainsFunc(objects, func(o remote.Object) bool { return strings.HasSuffix(o.Key, segmentSuffix) }) {
		return doc, "", nil
	}
	// Another writer may have claimed and uploaded between the two requests.
	if doc, version, err = readManifest(ctx, o); err == nil && version == "" {
		err = locate(o.folder()+manifestName, ErrLost)
	}
	return doc, version, err
}

func supersededBy(o Options, epoch int64) error {
	return fmt.Errorf("%s%s: epoch %d %w, of epoch %d", o.folder(), manifestName, o.Epoch, ErrSuperseded, epoch)
}

// View returns the last commit that is known to have landed. It never blocks.
func (p *Partition) View() *View { return p.view.Load() }

// NewKey returns the key for a new segment object. The key can be committed
// once, and only until done is called; until then the sweep spares it. Call
// done after the commit, or on giving up.
func (p *Partition) NewKey(base int64) (key string, done func()) {
	v := p.View()
	key = v.tree.folder + segmentName{base, p.options.Epoch, p.serial.Add(1), v.LogStart}.unique()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reserved == nil {
		p.reserved = map[string]bool{}
	}
	p.reserved[key] = false
	return key, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.reserved, key)
		if len(p.reserved) == 0 {
			p.reserved = nil
		}
	}
}

// Reserved reports whether a key from NewKey is still in use by its upload.
func (p *Partition) Reserved(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, reserved := p.reserved[key]
	return reserved
}

// Abandoned reports whether a key is the partition's, and can never be committed.
func (p *Partition) Abandoned(key string) bool {
	epoch, ok := KeyEpoch(key)
	return ok && epoch <= p.options.Epoch && strings.HasPrefix(key, p.View().tree.folder) && !p.Reserved(key)
}

// commit queues a change and returns its outcome. Whoever gets the turn commits
// all that are queued, which may leave nothing for those behind it to do.
func (p *Partition) commit(keys []string, apply func(*draft) error) error {
	c := &change{apply: apply, keys: keys}
	p.mu.Lock()
	p.queue = append(p.queue, c)
	p.mu.Unlock()

	p.turn <- struct{}{}
	defer func() { <-p.turn }()
	if !c.done {
		p.mu.Lock()
		changes := p.queue
		p.queue = nil
		p.mu.Unlock()
		p.commitAll(changes)
	}
	return c.err
}

func (p *Partition) commitAll(changes []*change) {
	if p.stopped == nil {
		p.stopped = p.life.Err()
	}
	d := newDraft(p.options, p.shape, p.View().doc)
	dirty := false
	for _, c := range changes {
		c.done = true
		if c.err = p.stopped; c.err != nil {
			continue
		}
		next := d
		if c.err = p.spend(c.keys); c.err == nil {
			c.err = c.apply(&next)
		}
		if c.err == nil {
			d, dirty = next, true
		} else if errors.Is(c.err, errUnchanged) {
			c.err = nil
		}
	}
	if !dirty {
		return
	}
	err := d.foldDeletions(p.life)
	if err == nil {
		err = p.swap(d.partitionDocument)
	}
	if errors.Is(err, remote.ErrConflict) {
		err = p.explainConflict()
	}
	for _, c := range changes {
		if c.err == nil {
			c.err = err
		}
	}
}

// spend uses up reservations. It is what keeps a key that may have been listed
// for deletion from ever being referenced.
func (p *Partition) spend(keys []string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, key := range keys {
		if spent, ok := p.reserved[key]; spent || !ok {
			return fmt.Errorf("object %s cannot be committed: its key is used up, or is not from NewKey", key)
		}
		p.reserved[key] = true
	}
	return nil
}

// swap replaces the manifest and publishes the new view.
func (p *Partition) swap(doc partitionDocument) error {
	data, err := encode(doc)
	if err != nil {
		return err
	}
	version, err := p.options.Client.Swap(p.life, p.options.folder()+manifestName, data, p.version)
	if err != nil {
		return err
	}
	doc.Deletions = slices.Clone(doc.Deletions)
	for i := range doc.Deletions {
		if doc.Deletions[i].listed.IsZero() {
			doc.Deletions[i].listed = time.Now()
		}
	}
	p.version = version
	p.view.Store(newView(p.options, doc))
	return nil
}

// explainConflict finds out who changed the manifest. Whatever the answer, the
// version this writer holds is gone, so it can commit nothing more.
func (p *Partition) explainConflict() error {
	doc, _, err := readManifest(p.life, p.options)
	switch mine := p.View().doc; {
	case err != nil:
		return err
	case doc.Epoch > mine.Epoch || doc.Epoch == mine.Epoch && doc.Claims > mine.Claims:
		p.stopped = supersededBy(p.options, doc.Epoch)
		return p.stopped
	}
	return locate(p.options.folder()+manifestName, fmt.Errorf("%w: it was removed, or put back to an older version", ErrCorrupt))
}
