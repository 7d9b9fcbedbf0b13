package metrics

import (
	"time"

	"github.com/prometheus/procfs"

	"github.com/tierlog/tierlog/internal/engine"
)

var (
	leaseEpoch    = gauge("tierlog_lease_epoch", "Epoch of the node's lease, or 0 while it holds none.")
	uploadLag     = gauge("tierlog_upload_lag_seconds", "Age of the oldest write that is not in the bucket.")
	bucketFailing = gauge("tierlog_bucket_failing", "1 from a failed request to the bucket until one of its kind succeeds.")
	diskBytes     = gauge("tierlog_disk_bytes", "Bytes in the data directories, the cache included.")
	diskLimit     = gauge("tierlog_disk_limit_bytes", "The limit on the data directories.")
	cacheBytes    = gauge("tierlog_chunk_cache_bytes", "Bytes in the chunk cache.")
	cacheHits     = counter("tierlog_chunk_cache_hits_total", "Reads of the remote tier that did not have to wait.")
	cacheMisses   = counter("tierlog_chunk_cache_misses_total", "Downloads that a reader had to start.")
	storageReads  = counter("tierlog_storage_read_bytes_total", "Bytes that the kernel read from a disk for this process, because the page cache lacked them.")
)

func nodeCollector(e *engine.Engine) collector {
	return func(out scrape) {
		s := e.Status()
		var lag float64
		if !s.UnshippedSince.IsZero() {
			lag = time.Since(s.UnshippedSince).Seconds()
		}
		out.add(leaseEpoch, float64(s.Epoch))
		out.add(uploadLag, lag)
		out.add(bucketFailing, oneIf(s.BucketErr != nil))
		out.add(diskBytes, float64(s.DiskBytes))
		out.add(diskLimit, float64(s.DiskLimit))
		out.add(cacheBytes, float64(s.Cache.Bytes))
		out.add(cacheHits, float64(s.Cache.Hits))
		out.add(cacheMisses, float64(s.Cache.Misses))
	}
}

// collectStorageReads adds nothing where the kernel keeps no such count, as on macOS.
func collectStorageReads(out scrape) {
	self, err := procfs.Self()
	if err != nil {
		return
	}
	if io, err := self.IO(); err == nil {
		out.add(storageReads, float64(io.ReadBytes))
	}
}
