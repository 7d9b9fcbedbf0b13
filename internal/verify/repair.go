package verify

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/manifest"
	"github.com/tierlog/tierlog/remote"
	"github.com/tierlog/tierlog/tiering"
)

const (
	// renewalsPerLease leaves room for two renewals to be late.
	renewalsPerLease = 3
	// asideSuffix keeps the copy of an object from being taken for a live one.
	asideSuffix = ".damaged"
)

// borrowed is a store's lease for the length of a repair.
type borrowed struct {
	// deep are the partitions whose objects are all read again.
	deep    map[tiering.Partition]bool
	actions *findings
	// members are a cluster's nodes, by id.
	members map[int32]*member
}

// repairAndRecheck repairs what a pass has found, and adds what is left to remaining.
func (s *store) repairAndRecheck(ctx context.Context, actions, remaining *findings) error {
	touched := map[tiering.Partition]bool{}
	if s.broken.Load() || len(s.suspects) > 0 {
		mending := s.newStore(s.slot)
		mending.lease = &borrowed{deep: s.suspects, actions: actions}
		mending.holder.Store(s.holder.Load())
		switch err := mending.repair(ctx, s); {
		case errors.Is(err, manifest.ErrHeld) || errors.Is(err, errRefused):
			remaining.merge(s.found)
			remaining.add(s.locate(Finding{Kind: Note, Message: "nothing was repaired: " + err.Error()}))
			return nil
		case err != nil:
			return err
		}
		maps.Copy(touched, s.suspects)
		maps.Copy(touched, mending.suspects)
		again := s.newStore(s.slot)
		if err := again.check(ctx, touched); err != nil {
			return err
		}
		remaining.merge(again.found)
	}
	for _, f := range s.found.inOrder() {
		if (f.Kind == Lost || f.onMember) && !touched[f.partition] {
			remaining.add(f)
		}
	}
	return nil
}

// repair mends the store that an earlier pass has checked.
func (s *store) repair(ctx context.Context, checked *store) error {
	if s.cluster = checked.cluster; s.cluster != nil {
		if err := checked.mayMendCatalog(); err != nil {
			return err
		}
	}
	if err := s.client.Probe(ctx); err != nil {
		return err
	}
	if s.Progress != nil {
		s.Progress("waiting for the lease", 0, -1)
	}
	if s.cluster != nil {
		return s.repairCluster(ctx)
	}
	repairer := s.repairer()
	repairer.ListTails = func(ctx context.Context) ([]manifest.Tail, error) {
		s.did(nodeKey(0), "rebuilding it from a listing of the tail")
		return tiering.ListTails(ctx, s.client, 0)
	}
	if s.ownsDisk() {
		repairer.Journal = s.disk.journal
	}
	lease, err := manifest.Borrow(ctx, repairer)
	if err != nil {
		return err
	}
	s.node, s.quiet = lease.Node(), true
	err = s.hold(ctx, []*manifest.Lease{lease}, s.mend, func(node manifest.Node) []manifest.Tail {
		if !s.tail.sound() {
			return nil
		}
		return node.Tails
	})
	if err == nil && !s.tail.sound() {
		s.did(nodeKey(0), "the tail is retired, now that segment objects hold its records")
	}
	return err
}

func (s *store) repairer() manifest.Repairer {
	host, _ := os.Hostname() // only shown to people
	return manifest.Repairer{Client: s.client, Lease: s.Node.Lease, Owner: fmt.Sprintf("tierlog verify --repair, process %d on %s", os.Getpid(), host)}
}

// hold renews leases while mend runs, and releases them. If mend succeeds, each
// record then has the tails that live returns for it.
func (s *store) hold(ctx context.Context, leases []*manifest.Lease, mend func(context.Context) error, live func(manifest.Node) []manifest.Tail) error {
	work, abandon := context.WithCancelCause(ctx)
	defer abandon(nil)
	finished := make(chan struct{})
	var renewals errgroup.Group
	for _, lease := range leases {
		renewals.Go(func() error { return s.renew(ctx, lease, finished, abandon) })
	}
	err := mend(work)
	close(finished)
	if failure := renewals.Wait(); failure != nil {
		return failure
	}
	errs := []error{err}
	for _, lease := range leases {
		tails := lease.Node().Tails
		if err == nil {
			tails = live(lease.Node())
		}
		errs = append(errs, lease.Release(ctx, tails))
	}
	return errors.Join(errs...)
}

func (s *store) renew(ctx context.Context, lease *manifest.Lease, finished <-chan struct{}, abandon context.CancelCauseFunc) error {
	for {
		select {
		case <-finished:
			return nil
		case <-time.After(s.Node.Lease / renewalsPerLease):
		}
		if err := lease.Renew(ctx, lease.Node().Tails); err != nil {
			abandon(err)
			return err
		}
	}
}

// mend goes through the steps of a writer that takes over: it seals the tails,
// claims the catalog, and claims each manifest before it builds on it.
func (s *store) mend(ctx context.Context) error {
	defer s.openPages()()
	if _, err := s.readTail(ctx, s.node, false); err != nil {
		return err
	}
	if err := s.listTopics(ctx); err != nil {
		return err
	}
	changed := false
	err := manifest.MendCatalog(ctx, s.client, s.node.Epoch, func(stored manifest.Catalog) (manifest.Catalog, error) {
		err := s.surveyCatalog(ctx, stored)
		changed = s.catalog.Revision != stored.Revision
		return s.catalog, err
	})
	if err != nil {
		return err
	}
	if changed {
		s.did(catalogKey, fmt.Sprintf("written anew; topics: %d", len(s.catalog.Topics)))
	}
	only := s.lease.deep
	if !s.tail.sound() {
		only = nil
	}
	if err := s.eachPartition(ctx, "repairing", only, (*partition).repair); err != nil {
		return err
	}
	if err := s.setTailAside(ctx); err != nil {
		return err
	}
	if s.ownsDisk() && !s.disk.journal.Known() {
		// With no leader epochs in reserve, the next start waits for the bucket.
		s.disk.journal = manifest.Journal{Slot: s.slot, Tenure: -1, Catalog: s.catalog}
		if s.holder.Load() {
			s.disk.journal.Claims, s.disk.journal.Tenure = []string{s.node.Claim}, s.node.Tenure
		}
	}
	return nil
}

func (s *store) setTailAside(ctx context.Context) error {
	for _, key := range s.tail.damaged {
		aside, err := s.copyAside(ctx, key, "aside/"+strings.ReplaceAll(key, "/", "-"))
		if err != nil {
			return err
		}
		s.did(key, "set aside as "+aside)
	}
	return nil
}

func (s *store) did(where, message string) {
	s.lease.actions.add(s.locate(Finding{Kind: Repaired, Where: where, Message: message}))
}

// copyAside copies an object to a new key that begins with prefix, and returns that.
func (s *store) copyAside(ctx context.Context, key, prefix string) (string, error) {
	aside := prefix + "-" + rand.Text()[:8] + asideSuffix
	upload := s.client.Upload(ctx, aside)
	defer upload.Abort()
	if _, err := io.CopyBuffer(upload, &objectReader{ctx: ctx, client: s.client, key: key}, make([]byte, streamBytes)); err != nil {
		return "", err
	}
	return aside, upload.Commit()
}

func (p *partition) did(where string, r remote.Range, message string) {
	p.lease.actions.add(p.finding(Repaired, where, r, message))
}
