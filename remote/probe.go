package remote

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"
)

const (
	probePrefix = "probe-"
	// staleProbeAge is the age, by the store's clock, past which a probe object
	// must have been left by a killed process.
	staleProbeAge = time.Hour
	// wrongVersion is a well-formed ETag that no probe object has.
	wrongVersion Version = `"0123456789abcdef0123456789abcdef"`
)

// probeKey tells probe objects from anything else that begins with probePrefix.
var probeKey = regexp.MustCompile(`^` + probePrefix + `[A-Z2-7]{26,}-(kept|swapped)$`)

// Probe checks in three round trips that the bucket can be written, read by
// range, listed and deleted from, and, unless NoFencing is set, that it honours
// conditional writes. A bucket that will not do gives ErrDenied or
// ErrMisconfigured and the cause; any other error is transient.
//
// Each probe uses keys of its own and deletes them, so any number of processes
// may probe one prefix at once.
func (c *Client) Probe(ctx context.Context) error {
	id := probePrefix + rand.Text()
	p := &probe{client: c, kept: id + "-kept", swapped: id + "-swapped"}
	err := p.run(ctx)
	// The clean-up outlives a cancellation, but adds little to a probe that failed.
	patience := c.options.StallTimeout
	if err != nil {
		patience = abortTimeout
	}
	tidy, cancel := context.WithTimeout(context.WithoutCancel(ctx), patience)
	defer cancel()
	if deleteErr := c.Delete(tidy, append(p.stale, p.kept, p.swapped)...); err == nil {
		err = deleteErr
	}
	if err != nil {
		return fmt.Errorf("probe of the bucket: %w", err)
	}
	return nil
}

// probe works on two objects, so that its checks can run side by side.
type probe struct {
	client  *Client
	kept    string // must survive the writes that should be refused
	swapped string // must accept the write that should succeed
	version Version
	stale   []string
}

const probeBody = "tierlog probe"

func (p *probe) run(ctx context.Context) error {
	if err := runChecks(ctx, p.createKept, p.createSwapped); err != nil {
		return err
	}
	if p.client.options.NoFencing {
		return runChecks(ctx, p.checkRange, p.checkListing)
	}
	return runChecks(ctx, p.checkIfAbsent, p.checkWrongVersion, p.checkSwap, p.checkRange, p.checkListing)
}

// runChecks runs all checks at once and returns the error of the first in order.
// None is cancelled, so that no write is left to land after the clean-up.
func runChecks(ctx context.Context, checks ...func(context.Context) error) error {
	errs := make([]error, len(checks))
	var wg sync.WaitGroup
	for i, check := range checks {
		wg.Go(func() { errs[i] = check(ctx) })
	}
	wg.Wait()
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}

// createKept writes as for a segment, so that a wrong storage class shows now.
func (p *probe) createKept(ctx context.Context) error {
	_, err := p.create(ctx, p.kept, PutOptions{IfAbsent: true, Segment: true})
	return err
}

func (p *probe) createSwapped(ctx context.Context) (err error) {
	p.version, err = p.create(ctx, p.swapped, PutOptions{IfAbsent: true})
	return err
}

func (p *probe) create(ctx context.Context, key string, o PutOptions) (Version, error) {
	version, err := p.client.putIf(ctx, key, sectionOf([]byte(probeBody)), o, false)
	if errors.Is(err, ErrConflict) {
		return "", noFencingError("the store refuses If-None-Match on a new key")
	}
	return version, err
}

func (p *probe) checkIfAbsent(ctx context.Context) error {
	return p.expectRefusal(ctx, PutOptions{IfAbsent: true}, "the store ignores If-None-Match")
}

func (p *probe) checkWrongVersion(ctx context.Context) error {
	return p.expectRefusal(ctx, PutOptions{IfVersion: wrongVersion}, "the store ignores If-Match")
}

func (p *probe) expectRefusal(ctx context.Context, o PutOptions, otherwise string) error {
	_, err := p.client.put(ctx, p.client.prefix+p.kept, sectionOf([]byte(probeBody)), o, false)
	switch {
	case err == nil:
		return noFencingError(otherwise)
	case errors.Is(err, ErrConflict):
		return nil
	}
	return err
}

func (p *probe) checkSwap(ctx context.Context) error {
	body := sectionOf([]byte(probeBody + ", swapped"))
	version, err := p.client.putIf(ctx, p.swapped, body, PutOptions{IfVersion: p.version}, false)
	switch {
	case errors.Is(err, errFalseConflict), errors.Is(err, ErrConflict):
		return noFencingError(errFalseConflict.Error() + ", as those do that reject quoted ETags")
	case err == nil && version == p.version:
		return noFencingError("the store's ETags do not change with the content")
	}
	return err
}

func noFencingError(cause string) error {
	return fmt.Errorf("%w: %s, so a second writer could not be kept out; "+
		"use a store with conditional writes, or turn fencing off if there is never a second", ErrMisconfigured, cause)
}

func (p *probe) checkRange(ctx context.Context) error {
	const from, to = 2, 6
	got := make([]byte, to-from)
	_, err := p.client.ReadAt(ctx, p.kept, got, from)
	switch {
	case errors.Is(err, ErrNotFound):
		return fmt.Errorf("%w: an object cannot be read right after it is written", ErrMisconfigured)
	case err == nil && string(got) != probeBody[from:to]:
		return fmt.Errorf("%w: a ranged read returns the wrong bytes", ErrMisconfigured)
	}
	return err
}

// checkListing also finds what killed probes have left.
func (p *probe) checkListing(ctx context.Context) error {
	objects, err := p.client.List(ctx, probePrefix)
	if err != nil {
		return err
	}
	own := slices.IndexFunc(objects, func(o Object) bool { return o.Key == p.kept })
	if own < 0 {
		return fmt.Errorf("%w: an object is not listed right after it is written", ErrMisconfigured)
	}
	for _, o := range objects {
		if probeKey.MatchString(o.Key) && objects[own].Modified.Sub(o.Modified) > staleProbeAge {
			p.stale = append(p.stale, o.Key)
		}
	}
	return nil
}
