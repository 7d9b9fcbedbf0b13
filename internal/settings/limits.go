package settings

// What the configuration and the engine both have to know of a node's limits.
const (
	DefaultMemoryBytes = 256 << 20
	MinMemoryBytes     = 16 << 20
	DefaultDiskBytes   = 10 << 30
)

// MaxCacheBytes returns how much of a disk limit the cache may take.
func MaxCacheBytes(diskBytes int64) int64 { return diskBytes / 5 * 4 }
