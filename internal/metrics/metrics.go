// Package metrics reports a node in Prometheus's format. docs/metrics.md lists
// every metric, and a test holds that page, the alert rules and the dashboard
// to what is served.
//
// Latencies and bucket requests are pushed by the engine's observer. The rest
// is read at each scrape from state that is in memory, so a scrape never waits
// for the bucket. Consumer lag may need the bucket or other nodes, and is
// therefore sampled in the background. The number of series has a bound
// whatever the number of topics, partitions and groups.
package metrics

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/tiering"
)

// maxScrapes bounds the scrapes in progress. One more gets a 503.
const maxScrapes = 8

// bucketOperations start at zero, so that a rate sees the first failure of each.
var bucketOperations = []string{
	"get", "put", "list", "delete", "start_upload", "put_part", "finish_upload", "abort_upload", "list_uploads",
}

// Metrics is the handler of /metrics. It exists before the engine does, so that
// a standby can be scraped.
type Metrics struct {
	http.Handler
	// Observer is for the engine's options.
	Observer tiering.Observer

	registry *prometheus.Registry
	ready    prometheus.Gauge
}

// New returns the metrics of a node that is not ready yet.
func New(version string) *Metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collector(collectStorageReads),
	)
	in := promauto.With(registry)
	in.NewGauge(prometheus.GaugeOpts{
		Name: "tierlog_build_info", Help: "Always 1.", ConstLabels: prometheus.Labels{"version": version},
	}).Set(1)
	return &Metrics{
		Handler:  promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}),
		Observer: newObserver(in),
		registry: registry,
		ready:    in.NewGauge(prometheus.GaugeOpts{Name: "tierlog_ready", Help: "0 while the node starts or is a standby, then 1."}),
	}
}

// Watch adds the state of an engine to the metrics. Call it once. Only a
// clustered engine needs a cluster. The function that it returns ends the
// background sampling, and waits for that.
func (m *Metrics) Watch(e *engine.Engine, cluster Cluster, groups Groups) (stop func()) {
	if e.Clustered() {
		m.registry.MustRegister(clusterCollector(e, cluster))
	}
	lag := newLagSampler(groups)
	m.registry.MustRegister(nodeCollector(e), collector(newTopicTable(e).collect), collector(lag.collect))
	m.ready.Set(1)

	ctx, cancel := context.WithCancel(context.Background())
	var sampler sync.WaitGroup
	sampler.Go(func() { lag.run(ctx) })
	return func() {
		cancel()
		sampler.Wait()
	}
}

func newObserver(in promauto.Factory) tiering.Observer {
	latency := func(name, help string) func(time.Duration) {
		// From 10 µs to 10 s.
		h := in.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(10e-6, 2, 21)})
		return func(d time.Duration) { h.Observe(d.Seconds()) }
	}
	byOperation := func(name, help string) *prometheus.CounterVec {
		vec := in.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"operation"})
		for _, op := range bucketOperations {
			vec.WithLabelValues(op)
		}
		return vec
	}
	requests := byOperation("tierlog_bucket_requests_total", "Requests to the bucket, retries included.")
	failures := byOperation("tierlog_bucket_failures_total", "Requests to the bucket that failed or were given up.")
	transferred := byOperation("tierlog_bucket_bytes_total", "Bytes of objects sent to or received from the bucket.")
	durations := in.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tierlog_bucket_request_duration_seconds", Help: "Time of one request to the bucket.",
		Buckets: prometheus.ExponentialBuckets(0.004, 2, 14),
	}, []string{"operation"})

	return tiering.Observer{
		Append: latency("tierlog_append_duration_seconds", "Time to validate an append and write it to the page cache."),
		Sync:   latency("tierlog_fsync_duration_seconds", "Time of one fsync of a log."),
		Roll:   in.NewCounter(prometheus.CounterOpts{Name: "tierlog_segment_rolls_total", Help: "Segments rolled."}).Inc,
		Request: func(op string, bytes int64, took time.Duration, err error) {
			requests.WithLabelValues(op).Inc()
			transferred.WithLabelValues(op).Add(float64(bytes))
			durations.WithLabelValues(op).Observe(took.Seconds())
			if err != nil {
				failures.WithLabelValues(op).Inc()
			}
		},
	}
}
