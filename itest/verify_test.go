package itest

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"

	"github.com/tierlog/tierlog/itest/internal/testbed"
)

func TestVerifyRepairAndDump(t *testing.T) {
	t.Parallel()
	bucket := testbed.NewBucket(t)
	node := testbed.StartNode(t, bucket.Config("aws"), "remote: {lease: 1s}", "retention: {check_interval: 1h}", "topic_defaults: {segment.bytes: 64}")
	expect := func(code int, args ...string) string {
		t.Helper()
		cmd := testbed.Command(t, append(args, "--config", node.ConfigFile)...)
		output, err := testbed.Try(cmd)
		if cmd.ProcessState.ExitCode() != code {
			t.Fatalf("tierlog %v: want exit code %d: %v\n%s", args, code, err, output)
		}
		return output
	}
	keys := func(suffix string) (found []string) {
		for _, o := range bucket.Objects() {
			if strings.HasSuffix(o.Key, suffix) {
				found = append(found, o.Key)
			}
		}
		return found
	}
	remove := func(key string) {
		mustSucceed(t, bucket.Client.RemoveObject(patient(t), bucket.Name, key, minio.RemoveObjectOptions{}))
	}
	b := dialBroker(t, node.Kafka)
	b.createTopic("orders", 1)
	// The first records get a tail object to themselves, so that its deletion leaves them one copy in the bucket.
	want := b.append("orders", "a", 5)
	node.Flush()
	for _, label := range []string{"b", "c", "d"} {
		want = append(want, b.append("orders", label, 5)...)
	}
	testbed.Eventually(t, func() error {
		tiered, firstTail := b.offsets(b.admin.ListLatestRemoteOffsets, "orders")[0], keys("/00000000000000000000")
		if tiered < 14 || len(firstTail) > 0 {
			return fmt.Errorf("the last tiered offset is %d, and the bucket has %v", tiered, firstTail)
		}
		return nil
	})
	node.Flush()
	expectOutput(t, expect(0, "verify"), "needs its lock", "No damage found")
	expect(4, "verify", "--repair")
	node.Kill()

	object := keys(".log.zst")[1]
	data := bucket.Read(object)
	data[80] ^= 1
	_, err := bucket.Client.PutObject(patient(t), bucket.Name, object, bytes.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
	mustSucceed(t, err)
	expectOutput(t, expect(1, "dump", "--key", strings.TrimPrefix(object, testbed.Prefix+"/")), "damage position=0")
	before := fingerprintTree(t, node.DataDir)
	expectOutput(t, expect(1, "verify", "--json"), path.Base(object))
	if !maps.Equal(before, fingerprintTree(t, node.DataDir)) {
		t.Error("a check changed the disk")
	}

	for _, key := range keys(".json") {
		remove(key)
	}
	expectOutput(t, expect(0, "verify", "--repair"), "Everything is repaired")
	expectOutput(t, expect(0, "dump", "--key", "store.json"), `"name": "orders"`)
	node.Wipe()
	node.Start()
	b.expectLog("orders", want)
	node.Stop()

	remove(keys(".log.zst")[0])
	expectOutput(t, expect(3, "verify", "--repair"), "lost +orders-0: .*: offsets .0, ")
}
