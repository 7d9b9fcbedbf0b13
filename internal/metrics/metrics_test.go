package metrics

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/membucket"
	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/tiering"
)

func TestStandbyIsScrapedAsNotReady(t *testing.T) {
	scraped(t, New("v1.2.3")).expect(t, series{
		"tierlog_ready": 0, `tierlog_build_info{version="v1.2.3"}`: 1, `tierlog_bucket_failures_total{operation="put"}`: 0,
	})
}

func TestFiguresFollowRecordsThroughTheTiers(t *testing.T) {
	withNode(t, engine.Options{}, func(t *testing.T, n *node) {
		n.create("orders", settings.Overrides{"partitions": "2", "segment.bytes": "1KiB", "local.retention.bytes": "0"})
		n.append("orders", 0, 10)
		n.append("orders", 1, 1)
		pass(time.Minute)
		for range 2 {
			for _, err := range n.log("orders").Records(t.Context(), tiering.Query{Epoch: -1, To: -1}) {
				must(t, err)
			}
		}

		s := scraped(t, n.metrics)
		s.expect(t, series{
			"tierlog_ready": 1, "tierlog_topics": 1, "tierlog_upload_lag_seconds": 0, "tierlog_bucket_failing": 0,
			`tierlog_partitions{topic="orders"}`:             2,
			`tierlog_appended_records_total{topic="orders"}`: 11,
			`tierlog_unshipped_bytes{topic="orders"}`:        0,
			`tierlog_remote_segments{topic="orders"}`:        float64(n.log("orders").Status().RemoteSegments),
			`tierlog_bucket_requests_total{operation="put"}`: float64(n.bucket.Count(membucket.Put)),
			"tierlog_append_duration_seconds_count":          11,
			"tierlog_segment_rolls_total":                    9,
		})
		s.expectPositive(t, "tierlog_lease_epoch", "tierlog_disk_bytes", "tierlog_fsync_duration_seconds_count",
			"tierlog_chunk_cache_hits_total", "tierlog_chunk_cache_misses_total", `tierlog_read_bytes_total{topic="orders"}`,
			`tierlog_bucket_bytes_total{operation="put"}`, `tierlog_bucket_bytes_total{operation="get"}`)
		appended := s[`tierlog_appended_bytes_total{topic="orders"}`]
		if remote := s[`tierlog_remote_bytes{topic="orders"}`]; remote != appended/11*9 {
			t.Errorf("9 of 11 equal batches are in segment objects, but that is %v of %v bytes", remote, appended)
		}
	})
}

func TestCleanerLagEndsWithCompaction(t *testing.T) {
	withNode(t, engine.Options{CheckInterval: time.Minute}, func(t *testing.T, n *node) {
		const lag = `tierlog_cleaner_lag_bytes{topic="table"}`
		n.create("table", settings.Overrides{"cleanup.policy": "compact", "segment.bytes": "1KiB", "min.compaction.lag.ms": "5m"})
		n.append("table", 0, 5)
		pass(2 * time.Minute)
		scraped(t, n.metrics).expectPositive(t, lag)
		pass(10 * time.Minute)
		scraped(t, n.metrics).expect(t, series{lag: 0})
	})
}

func TestOutageShows(t *testing.T) {
	withNode(t, engine.Options{}, func(t *testing.T, n *node) {
		n.create("orders", nil)
		pass(time.Minute)
		n.fault.Store(&membucket.Fault{Err: errBucketDown})
		n.append("orders", 0, 3)
		pass(90 * time.Second)
		s := scraped(t, n.metrics)
		s.expect(t, series{"tierlog_upload_lag_seconds": 90, "tierlog_bucket_failing": 1})
		s.expectPositive(t, `tierlog_unshipped_bytes{topic="orders"}`, `tierlog_bucket_failures_total{operation="put"}`)

		n.fault.Store(&membucket.Fault{})
		pass(time.Minute)
		scraped(t, n.metrics).expect(t, series{"tierlog_upload_lag_seconds": 0, "tierlog_bucket_failing": 0})
	})
}

func TestScrapeDoesNotWaitForTheBucket(t *testing.T) {
	withNode(t, engine.Options{}, func(t *testing.T, n *node) {
		const lag = `tierlog_consumer_lag_records{group="billing",topic="orders"}`
		n.create("orders", nil)
		n.append("orders", 0, 10)
		n.commit("billing", "orders", 0, 4)
		n.stop()
		// Each request takes long enough for the bucket to hang before any partition has loaded.
		n.fault.Store(&membucket.Fault{Delay: time.Millisecond})
		n.start(engine.Options{})
		n.fault.Store(&membucket.Fault{Delay: time.Hour})

		for age := 1; age <= 20; age++ {
			pass(time.Second)
			before := time.Now()
			s := scraped(t, n.metrics)
			if waited := time.Since(before); waited > 0 {
				t.Fatalf("the scrape waited %v of virtual time", waited)
			}
			s.expect(t, series{`tierlog_unloaded_partitions{topic="orders"}`: 1, "tierlog_consumer_lag_age_seconds": float64(age)})
		}
		n.fault.Store(&membucket.Fault{})
		pass(2 * time.Minute)
		scraped(t, n.metrics).expect(t, series{lag: 6})
	})
}

func TestTopicSeriesAreBounded(t *testing.T) {
	topics := 10_000
	if testing.Short() {
		topics = 500
	}
	// The topics are declared, because that creates them all in one change.
	declared := map[string]settings.Overrides{}
	for i := range topics {
		declared[fmt.Sprintf("t%05d", i)] = nil
	}
	withNode(t, engine.Options{Topics: declared}, func(t *testing.T, n *node) {
		n.append("t00000", 0, 1)
		n.append("t00498", 0, 2)
		n.append("t00499", 0, 3)
		s := scraped(t, n.metrics)
		s.expect(t, series{
			"tierlog_topics": float64(topics), `tierlog_partitions{topic="(other)"}`: float64(topics - maxNamedTopics),
			`tierlog_appended_records_total{topic="t00000"}`: 1, `tierlog_appended_records_total{topic="(other)"}`: 5,
		})
		if len(s) > 1500 {
			t.Errorf("there are %d series", len(s))
		}
	})
}

func TestCountsNeverMoveBetweenSeries(t *testing.T) {
	withNode(t, engine.Options{Topics: map[string]settings.Overrides{"z-declared": nil}}, func(t *testing.T, n *node) {
		const others = `tierlog_appended_records_total{topic="(other)"}`
		for i := range maxNamedTopics + 1 {
			n.create(fmt.Sprintf("t%03d", i), nil)
		}
		n.append("t099", 0, 2)
		n.append("t100", 0, 3)
		scraped(t, n.metrics).expect(t, series{others: 5, `tierlog_partitions{topic="z-declared"}`: 1})

		must(t, n.DeleteTopic("t100"))
		must(t, n.DeleteTopic("t000"))
		n.create("u-new", nil)
		s := scraped(t, n.metrics)
		s.expect(t, series{others: 5, `tierlog_partitions{topic="(other)"}`: 1, `tierlog_partitions{topic="u-new"}`: 1})
		if count, _ := s.family("tierlog_partitions"); count != maxNamedTopics+1 {
			t.Errorf("there are %d series of partitions", count)
		}
	})
}

func TestConsumerLagCountsRetainedOffsets(t *testing.T) {
	withNode(t, engine.Options{}, func(t *testing.T, n *node) {
		n.create("orders", settings.Overrides{"partitions": "2"})
		n.append("orders", 0, 10)
		n.append("orders", 1, 10)
		n.commit("billing", "orders", 0, 1)
		n.commit("billing", "orders", 1, 7)
		_, err := n.log("orders").Trim(t.Context(), 6)
		must(t, err)
		pass(lagInterval)
		scraped(t, n.metrics).expect(t, series{`tierlog_consumer_lag_records{group="billing",topic="orders"}`: 4 + 3})
	})
}

func TestGroupSeriesAreBoundedAndValid(t *testing.T) {
	withNode(t, engine.Options{}, func(t *testing.T, n *node) {
		n.create("orders", nil)
		n.append("orders", 0, 3)
		for i := range maxLagSeries {
			n.commit(fmt.Sprint("a", i), "orders", 0, 3)
		}
		long := strings.Repeat("é", 10_000)
		odd := []string{"\xff", "\xfe", groupLabel("\xff"), "x" + long + "a", "x" + long + "b", "quote\" line\n back\\"}
		for _, group := range odd {
			n.commit(group, "orders", 0, 2)
		}
		pass(lagInterval)
		s := scraped(t, n.metrics)
		s.expect(t, series{"tierlog_consumer_lag_omitted_series": float64(len(odd))})
		if count, sum := s.family("tierlog_consumer_lag_records"); count != maxLagSeries || sum != float64(len(odd)) {
			t.Errorf("%d series lag by %v, want %d that include the %d laggards", count, sum, maxLagSeries, len(odd))
		}
		for id := range s {
			if len(id) > 2*maxGroupLabelBytes {
				t.Errorf("a series takes %d bytes to name", len(id))
			}
		}
	})
}

func TestShippedFilesNameWhatIsServed(t *testing.T) {
	var text string
	// A member of a cluster serves all that a single node does.
	withCluster(t, func(t *testing.T, c watchedCluster) {
		n := c.coordinator(t, "billing")
		n.create("orders", nil)
		n.commit("billing", "orders", 0, 0)
		pass(lagInterval)
		text = get(t, n.metrics)
	})
	problems, err := promlint.New(strings.NewReader(text)).Lint()
	must(t, err)
	for _, problem := range problems {
		t.Errorf("%s: %s", problem.Metric, problem.Text)
	}
	if runtime.GOOS != "linux" {
		t.Skip("some metrics exist only on Linux")
	}

	served := metricNames(text)
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json", "docs/metrics.md"} {
		content, err := os.ReadFile("../../" + file)
		must(t, err)
		named := metricNames(string(content))
		if len(named) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range slices.Sorted(maps.Keys(named)) {
			if !served[name] {
				t.Errorf("%s names %s, which is not served", file, name)
			}
		}
		for _, match := range regexp.MustCompile(`# TYPE (tierlog_\w+)`).FindAllStringSubmatch(text, -1) {
			if file == "docs/metrics.md" && !named[match[1]] {
				t.Errorf("%s lacks %s", file, match[1])
			}
		}
	}
}

func metricNames(text string) map[string]bool {
	names := map[string]bool{}
	for _, name := range regexp.MustCompile(`\b(tierlog|process|go)_\w+`).FindAllString(text, -1) {
		names[name] = true
	}
	return names
}
