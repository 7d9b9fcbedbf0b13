package itest

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/tierlog/tierlog/internal/s3proxy"
	"github.com/tierlog/tierlog/itest/internal/testbed"
)

// eachDriver runs a test once for each S3 driver, with a bucket of its own.
func eachDriver(t *testing.T, test func(t *testing.T, bucket testbed.Bucket, driver string)) {
	t.Parallel()
	for _, driver := range testbed.Drivers() {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			test(t, testbed.NewBucket(t), driver)
		})
	}
}

// behindProxy returns the bucket as it is seen through a new proxy.
func behindProxy(t *testing.T, bucket testbed.Bucket) (testbed.Bucket, *s3proxy.Proxy) {
	proxy, err := s3proxy.Start(bucket.Endpoint, s3proxy.Shape{})
	mustSucceed(t, err)
	t.Cleanup(proxy.Close)
	bucket.Endpoint = proxy.URL
	return bucket, proxy
}

func storeIsDown(*http.Request) s3proxy.Fault {
	return s3proxy.Fault{Status: http.StatusServiceUnavailable, Code: "SlowDown"}
}

func TestStopDrainsAndTheBucketAloneRestores(t *testing.T) {
	eachDriver(t, func(t *testing.T, bucket testbed.Bucket, driver string) {
		// With these times, only the stop ships the tail and only a release frees the lease.
		bucket, proxy := behindProxy(t, bucket)
		node := testbed.StartNode(t, bucket.Config(driver), "remote: {max_lag: 1h, lease: 1h}", "retention: {check_interval: 100ms}")
		b := dialBroker(t, node.Kafka)
		b.createTopic("history", 2, "local.retention.ms=0")
		b.createTopic("recent", 3, "retention.ms=123456789")
		history := b.append("history", "old", 500)
		// One segment for each partition leaves nothing to merge, which would be a download.
		_, err := b.admin.AlterTopicConfigs(patient(t), []kadm.AlterConfig{{Name: "segment.ms", Value: new("1")}}, "history")
		mustSucceed(t, err)
		b.awaitEviction("history")
		recent := b.append("recent", "new", 300)
		franzGo{}.consume(t, b.addr, "recent", "readers", len(recent))
		unread := b.append("recent", "unread", 100)
		committed := b.committed("readers", "recent")
		before, err := b.admin.ListTopics(patient(t))
		mustSucceed(t, err)

		node.Stop()
		node.Wipe()
		// Records are at the start of a segment object, and the producer state is near its end.
		var downloads atomic.Int64
		historyID := fmt.Sprintf("%x", [16]byte(before["history"].ID))
		proxy.Inject(func(r *http.Request) s3proxy.Fault {
			fromStart := r.Header.Get("Range") == "" || strings.HasPrefix(r.Header.Get("Range"), "bytes=0-")
			if fromStart && strings.Contains(r.URL.Path, historyID) && strings.HasSuffix(r.URL.Path, ".log.zst") {
				downloads.Add(1)
			}
			return s3proxy.Fault{}
		})
		node.Start()

		b = dialBroker(t, node.Kafka)
		expectOffsets(t, "committed offsets", b.committed("readers", "recent"), committed)
		expectEntries(t, franzGo{}.consume(t, b.addr, "recent", "readers", len(unread)), unread)
		after, err := b.admin.ListTopics(patient(t))
		mustSucceed(t, err)
		for name, topic := range before {
			if after[name].ID != topic.ID || len(after[name].Partitions) != len(topic.Partitions) {
				t.Fatalf("topic %s was %+v and is now %+v", name, topic, after[name])
			}
		}
		configs, err := b.admin.DescribeTopicConfigs(patient(t), "recent")
		mustSucceed(t, err)
		if !slices.ContainsFunc(configs[0].Configs, func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "123456789" }) {
			t.Fatal("the topic's retention.ms was not restored")
		}
		b.ends("history") // loads its partitions
		if n := downloads.Load(); n > 0 {
			t.Fatalf("%d downloads of history that nobody has read", n)
		}
		b.expectLog("history", history)
		if downloads.Load() == 0 {
			t.Fatal("history was read without a download")
		}
		b.expectLog("recent", recent, unread, b.append("recent", "next", 30))
	})
}

func TestOutageOfTheBucket(t *testing.T) {
	eachDriver(t, func(t *testing.T, bucket testbed.Bucket, driver string) {
		bucket, proxy := behindProxy(t, bucket)
		node := testbed.StartNode(t, bucket.Config(driver), "stop_timeout: 1s")
		b := dialBroker(t, node.Kafka)
		b.createTopic("events", 2)
		first := b.append("events", "before", 100)
		node.Flush()

		proxy.Inject(storeIsDown)
		second := b.append("events", "during", 100)
		if code := node.Terminate(); code <= 0 {
			t.Fatalf("a stop that could not drain exited with code %d", code)
		}

		node.Configure("stop_timeout: 1m")
		node.Start()
		b = dialBroker(t, node.Kafka)
		b.createTopic("born-in-outage", 1)
		third, born := b.append("events", "restarted", 100), b.append("born-in-outage", "r", 10)
		b.expectLog("events", first, second, third)

		proxy.Inject(nil)
		node.Stop()
		node.Wipe()
		node.Start()
		b = dialBroker(t, node.Kafka)
		b.expectLog("events", first, second, third)
		b.expectLog("born-in-outage", born)
	})
}

func TestWrongBucketIsNamedAtStart(t *testing.T) {
	writer, noBucket := testbed.MissingBucket()
	eachDriver(t, func(t *testing.T, bucket testbed.Bucket, driver string) {
		for name, c := range map[string]struct{ bucket, env, want string }{
			"bucket":     {bucket: "misspelt", env: "AWS_ACCESS_KEY_ID=" + writer, want: noBucket},
			"access key": {env: "AWS_ACCESS_KEY_ID=stranger", want: `(?i)access ?key`},
			"secret":     {env: "AWS_SECRET_ACCESS_KEY=forgotten", want: `(?i)signature`},
		} {
			t.Run(name, func(t *testing.T) {
				wrong := bucket
				wrong.Name = cmp.Or(c.bucket, bucket.Name)
				cmd := testbed.Command(t, "serve", "--config", testbed.NewNode(t, wrong.Config(driver)).ConfigFile)
				cmd.Env = append(cmd.Env, c.env)
				expectFailure(t, cmd, c.want, regexp.QuoteMeta(wrong.Name))
			})
		}
	})
}
