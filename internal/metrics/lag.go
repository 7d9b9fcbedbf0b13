package metrics

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/tierlog/tierlog/internal/api"
	"github.com/tierlog/tierlog/internal/pause"
)

const (
	lagInterval = 5 * time.Second
	// maxLagWait bounds a sample's wait for the bucket. The previous sample then stands.
	maxLagWait = 5 * time.Second
	// maxLagSeries bounds the pairs of group and topic that are reported.
	maxLagSeries = 500
	// maxGroupLabelBytes bounds the part of a label that comes from a group's name.
	maxGroupLabelBytes = 200
)

var (
	consumerLag = gauge("tierlog_consumer_lag_records", "Retained offsets of a topic beyond a group's commits.", "group", "topic")
	omittedLags = gauge("tierlog_consumer_lag_omitted_series", "Pairs of group and topic left out because others lag more.")
	lagAge      = gauge("tierlog_consumer_lag_age_seconds", "Time since consumer lag was last sampled.")
)

// Groups describes the groups that this node coordinates, with their lag.
type Groups func(context.Context) ([]api.Group, error)

type groupLag struct {
	group, topic string
	records      int64
}

type lagSample struct {
	taken   time.Time
	lags    []groupLag
	omitted int
}

// A lagSampler reads commits apart from scrapes, because they may be in the bucket alone.
type lagSampler struct {
	groups Groups
	latest atomic.Pointer[lagSample]
}

func newLagSampler(groups Groups) *lagSampler {
	s := &lagSampler{groups: groups}
	s.latest.Store(&lagSample{taken: time.Now()})
	return s
}

func (s *lagSampler) collect(out scrape) {
	sample := s.latest.Load()
	for _, lag := range sample.lags {
		out.add(consumerLag, float64(lag.records), lag.group, lag.topic)
	}
	out.add(omittedLags, float64(sample.omitted))
	out.add(lagAge, time.Since(sample.taken).Seconds())
}

func (s *lagSampler) run(ctx context.Context) {
	for pause.For(ctx, lagInterval) == nil {
		// A failure shows as the age of the sample.
		if sample, err := s.sample(ctx); err == nil {
			s.latest.Store(sample)
		}
	}
}

func (s *lagSampler) sample(ctx context.Context) (*lagSample, error) {
	ctx, cancel := context.WithTimeout(ctx, maxLagWait)
	defer cancel()
	groups, err := s.groups(ctx)
	if err != nil {
		return nil, err
	}
	var lags []groupLag
	for _, group := range groups {
		label := groupLabel(group.Name)
		for topic, records := range lagByTopic(group) {
			lags = append(lags, groupLag{label, topic, records})
		}
	}
	slices.SortFunc(lags, func(a, b groupLag) int {
		return cmp.Or(cmp.Compare(b.records, a.records), cmp.Compare(a.group, b.group), cmp.Compare(a.topic, b.topic))
	})
	kept := min(len(lags), maxLagSeries)
	return &lagSample{taken: time.Now(), lags: slices.Clone(lags[:kept]), omitted: len(lags) - kept}, nil
}

// lagByTopic leaves out a topic unless the lag of each of its commits is known:
// a partial sum would pass for a group that has caught up.
func lagByTopic(g api.Group) map[string]int64 {
	sums := map[string]int64{}
	for _, o := range g.Offsets {
		if o.Lag != nil {
			sums[o.Topic] += *o.Lag
		}
	}
	for _, o := range g.Offsets {
		if o.Lag == nil {
			delete(sums, o.Topic)
		}
	}
	return sums
}

// groupLabel returns the name if that is short UTF-8 without an ellipsis. Any
// other gets an ellipsis and a hash, so that no two groups share a label: one
// invalid or repeated series would fail the whole scrape.
func groupLabel(name string) string {
	if len(name) <= maxGroupLabelBytes && utf8.ValidString(name) && !strings.Contains(name, "…") {
		return name
	}
	hash := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s…%x", strings.ToValidUTF8(name[:min(len(name), maxGroupLabelBytes)], ""), hash[:8])
}
