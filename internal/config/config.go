// Package config reads the service's configuration: the defaults, then a YAML
// file, then the environment. It is strict, and each error names the file, line
// and key, or the variable, at fault.
package config

import (
	"log/slog"
	"time"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

// Auto is the value of a size that is derived from the machine or from another limit.
const Auto = 0

// Config mirrors config.yaml, which documents each field.
type Config struct {
	DataDirs         []string
	Listen           Listen
	StopTimeout      time.Duration
	Log              Log
	Remote           Remote
	Limits           Limits
	Retention        Retention
	AutoCreateTopics bool
	TopicDefaults    settings.Overrides
	Topics           map[string]settings.Overrides
	TLS              auth.TLSFiles
	Users            []auth.Account
	Cluster          Cluster

	// Warnings are about things that are legal but probably not meant.
	Warnings []string
}

// Listen holds host:port addresses. Only Kafka and HTTP are never empty.
type Listen struct {
	Kafka, HTTP, Advertise, Probes, Pprof string
	AllowUnauthenticated                  bool
}

// Log says what is logged, and whether as "text" or "json".
type Log struct {
	Level  slog.Level
	Format string
}

// Remote describes the bucket and how it is used.
type Remote struct {
	Location             Location
	Endpoint, Region     string
	Driver               string
	KMSKey, StorageClass string

	MaxLag, Linger, Lease, DeleteAfter time.Duration

	Slots             int
	Fencing, ReadOnly bool
}

// Limits bounds what the process uses. Sizes are in bytes. Load resolves Auto
// for Memory and InFlightBytes; the engine resolves it for Disk and Cache.
type Limits struct {
	Memory, Disk, Cache                        int64
	InFlightBytes, RequestBytes, HTTPBodyBytes int64
	BackgroundBandwidth                        int64
	Connections                                int
	IdleTimeout                                time.Duration
}

// Retention holds the times that apply to the node and not to one topic.
type Retention struct {
	CheckInterval, GroupOffsets time.Duration
}

// Defaults returns the configuration that an empty file stands for.
func Defaults() Config {
	return Config{
		DataDirs:    []string{"data/hot"},
		Listen:      Listen{Kafka: "127.0.0.1:9092", HTTP: "127.0.0.1:8092"},
		StopTimeout: 25 * time.Second,
		Log:         Log{Level: slog.LevelInfo, Format: "text"},
		Remote: Remote{
			Location:    Location{Dir: "data/remote"},
			Driver:      "auto",
			MaxLag:      10 * time.Second,
			Linger:      100 * time.Millisecond,
			Lease:       15 * time.Second,
			DeleteAfter: 5 * time.Minute,
			Fencing:     true,
		},
		Limits: Limits{
			RequestBytes:        100 << 20,
			HTTPBodyBytes:       16 << 20,
			BackgroundBandwidth: 64 << 20,
			Connections:         1024,
			IdleTimeout:         10 * time.Minute,
		},
		Retention:        Retention{CheckInterval: 30 * time.Second, GroupOffsets: 7 * 24 * time.Hour},
		AutoCreateTopics: true,
		TopicDefaults:    settings.Overrides{},
		Topics:           map[string]settings.Overrides{},
		Cluster:          Cluster{Prefix: "tierlog", Listen: "127.0.0.1:9093", Session: 3 * time.Second, Rebalance: 30 * time.Second},
	}
}
