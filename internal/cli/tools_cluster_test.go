package cli

import (
	"os"
	"path/filepath"
	"testing"
)

// clusterBucket returns a configuration for a copy of a cluster's bucket, and an empty disk.
func clusterBucket(t *testing.T, more string) (config, bucket string) {
	dir := t.TempDir()
	config, bucket = filepath.Join(dir, "config.yaml"), filepath.Join(dir, "bucket")
	if err := os.CopyFS(bucket, os.DirFS("../formats/testdata/v1/cluster/bucket")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(config, []byte("data_dirs: ["+dir+"/data]\nremote: {url: "+bucket+", lease: 1s}\n"+more), 0o600); err != nil {
		t.Fatal(err)
	}
	return config, bucket
}

func TestImportRefusesACluster(t *testing.T) {
	for _, more := range []string{"", "cluster: {etcd: [127.0.0.1:1]}\n"} {
		config, bucket := clusterBucket(t, more)
		if more != "" { // the configuration alone says it
			if err := os.RemoveAll(bucket); err != nil {
				t.Fatal(err)
			}
		}
		for _, dryRun := range []string{"--dry-run=false", "--dry-run"} {
			launch(t, Process{Args: []string{"import", "--config", config, dryRun, t.TempDir()}}).exits(exitUsage, "a cluster takes no import", "then grow")
		}
	}
}

func TestTheToolsTakeAClustersBucket(t *testing.T) {
	config, bucket := clusterBucket(t, "")
	run := func(args ...string) *invocation { return launch(t, Process{Args: args}) }
	run("consume", "state", "--bucket", bucket).shows("state 0+20")
	if err := os.Remove(filepath.Join(bucket, "store.json")); err != nil {
		t.Fatal(err)
	}
	run("verify", "--config", config).exits(1, "stop every node")
	run("verify", "--config", config, "--repair").exits(1, "damage remains")
	run("verify", "--config", config, "--repair", "--disks-lost").shows("Everything is repaired")
}
