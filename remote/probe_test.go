package remote_test

import (
	"context"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/remote"
)

// A standby relies on every probe really writing.
func TestEachProbeTakesThreeRoundTrips(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.inject(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: time.Second} })
		began := time.Now()
		expectErr(t, r.Probe(t.Context()), nil)
		expectErr(t, r.Sub("slot").Probe(t.Context()), nil)
		if took := time.Since(began); took != 2*3*time.Second || len(r.store.Keys()) != 0 {
			t.Fatalf("took %v and left %q", took, r.store.Keys())
		}
	})
}

func TestProbeSurvivesLostReplies(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.fail(membucket.Put, 4, membucket.Fault{Err: errBucketDown, Applied: true})
		expectErr(t, r.Probe(t.Context()), nil)
	})
}

func TestProbeNamesTheDeniedRequest(t *testing.T) {
	for _, op := range []membucket.Op{membucket.Put, membucket.Get, membucket.List, membucket.Delete} {
		withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
			r.fail(op, -1, membucket.Fault{Err: remote.ErrDenied})
			began := time.Now()
			err := r.Probe(t.Context())
			expectErr(t, err, remote.ErrDenied)
			if !strings.Contains(err.Error(), string(op)+" ") || time.Since(began) > 0 || op != membucket.Delete && len(r.store.Keys()) > 0 {
				t.Fatalf("%s: %v, after %v, leaving %q", op, err, time.Since(began), r.store.Keys())
			}
			r.heal()
			expectErr(t, r.Probe(t.Context()), nil)
		})
	}
}

func TestCancelledProbeLeavesNothing(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		r.inject(func(membucket.Request) membucket.Fault { return membucket.Fault{Delay: 100 * time.Millisecond} })
		for _, after := range []time.Duration{50 * time.Millisecond, 150 * time.Millisecond, 250 * time.Millisecond} {
			ctx, cancel := context.WithTimeout(t.Context(), after)
			err := r.Probe(ctx)
			cancel()
			if left := r.store.Keys(); len(left) > 0 {
				t.Fatalf("a probe that ended with %v left %q", err, left)
			}
		}
	})
}

func TestProbeCollectsOnlyWhatKilledProbesLeft(t *testing.T) {
	withClient(t, remote.ClientOptions{}, func(t *testing.T, r *clientRig) {
		killed, running := "probe-"+strings.Repeat("K", 26)+"-kept", "probe-"+strings.Repeat("R", 26)+"-kept"
		r.store.Set(killed, nil)
		r.store.Set("probe-notes.txt", nil)
		time.Sleep(2 * time.Hour)
		r.store.Set(running, nil)
		expectErr(t, r.Probe(t.Context()), nil)
		if left := r.store.Keys(); !slices.Equal(left, []string{running, "probe-notes.txt"}) {
			t.Fatalf("left %q", left)
		}
	})
}

// constantVersions is a bucket whose conditions work on one version that never changes.
type constantVersions struct{ remote.Bucket }

func (b constantVersions) Put(ctx context.Context, key string, body *io.SectionReader, o remote.PutOptions) (remote.Version, error) {
	if o.IfVersion == "constant" {
		o.IfVersion = ""
	}
	_, err := b.Bucket.Put(ctx, key, body, o)
	return "constant", err
}

func TestProbeRefusesVersionsThatNeverChange(t *testing.T) {
	c := remote.NewClient(constantVersions{membucket.New().Connect(nil)}, remote.ClientOptions{})
	expectErr(t, c.Probe(t.Context()), remote.ErrMisconfigured)
}
