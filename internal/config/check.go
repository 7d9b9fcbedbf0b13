package config

import (
	"errors"
	"log/slog"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/internal/auth"
	"github.com/tierlog/tierlog/internal/settings"
)

func (l *loader) checkTopics() {
	defaults := l.checkSettings("topic_defaults", settings.Defaults(), l.config.TopicDefaults)
	for _, name := range slices.Sorted(maps.Keys(l.config.Topics)) {
		if err := settings.CheckTopicName(name); err != nil {
			l.fail("topics."+name, "%v", err)
		}
		l.checkSettings("topics."+name, defaults, l.config.Topics[name])
	}
}

// checkSettings reports each bad override, and returns base with the good ones.
func (l *loader) checkSettings(section string, base settings.Topic, overrides settings.Overrides) settings.Topic {
	overrides = maps.Clone(overrides)
	for {
		topic, err := base.With(overrides)
		if err == nil && len(l.config.Cluster.Etcd) == 0 && !l.config.Remote.ReadOnly {
			err = topic.CheckAlone()
		}
		mistake, failed := errors.AsType[*settings.Error](err)
		if !failed {
			return topic
		}
		if _, own := overrides[mistake.Name]; !own {
			l.fail(section, "%v", err)
			return base
		}
		l.fail(section+"."+mistake.Name, "%s", mistake.Problem)
		delete(overrides, mistake.Name)
	}
}

func (l *loader) checkDirectories() {
	dirs := l.config.DataDirs
	if len(dirs) == 0 || slices.Contains(dirs, "") {
		l.fail("data_dirs", "it needs at least one directory, and no empty ones")
		return
	}
	for i, dir := range dirs {
		for _, other := range dirs[:i] {
			if overlap(dir, other) {
				l.fail("data_dirs", "%s overlaps %s", dir, other)
			}
		}
		if bucket := l.config.Remote.Location.Dir; bucket != "" && overlap(dir, bucket) {
			l.fail(l.given("remote.url", "data_dirs"), "the bucket %s overlaps the data directory %s", bucket, dir)
		}
	}
	disk := l.config.Limits.Disk
	if disk == Auto {
		disk = settings.DefaultDiskBytes // or less, which only a start can tell
	}
	if l.config.Limits.Cache > settings.MaxCacheBytes(disk) {
		l.fail("limits.cache", "it is part of limits.disk, and may take at most 4/5 of its %s", settings.FormatSize(disk))
	}
}

// given returns the key to blame for a clash: the first if the user set it, else the second.
func (l *loader) given(key, other string) string {
	if l.origins[key] != "" {
		return key
	}
	return other
}

// overlap reports whether one directory is the other, or inside it.
func overlap(a, b string) bool {
	a, errA := filepath.Abs(a)
	b, errB := filepath.Abs(b)
	return errA == nil && errB == nil && (strings.HasPrefix(a+"/", b+"/") || strings.HasPrefix(b+"/", a+"/"))
}

func (l *loader) checkRemote() {
	r := l.config.Remote
	if r.Location.Dir != "" {
		// Ignoring these would leave the only copy on local disk, or unencrypted.
		if r.Endpoint != "" {
			l.fail("remote.endpoint", "remote.url is the directory %s; write it as s3://bucket/prefix", r.Location)
		}
		if r.KMSKey != "" {
			l.fail("remote.kms_key", "remote.url is the directory %s, which cannot be encrypted", r.Location)
		}
	}
	if r.Slots > 0 && r.ReadOnly {
		l.fail("remote.slots", "a read replica follows one slot: leave this at 0, and end remote.url with the slot's number")
	}
	if r.Slots > 0 && !r.Fencing {
		l.fail("remote.slots", "replicas cannot share out slots with remote.fencing off")
	}
}

func (l *loader) checkListeners() {
	c := l.config
	guarded := len(c.Users) > 0 || c.TLS.RequireClientCert
	for _, listener := range [][2]string{{"listen.kafka", c.Listen.Kafka}, {"listen.http", c.Listen.HTTP}} {
		switch key, address := listener[0], listener[1]; {
		case IsLoopback(address):
		case !guarded && !c.Listen.AllowUnauthenticated:
			l.fail(key, "anyone who reaches %s could read and delete everything; add users, set tls.require_client_cert, or set listen.allow_unauthenticated: true", address)
		case guarded && c.TLS.Cert == "":
			l.warn("%s is beyond loopback without TLS, so passwords and records can be overheard", key)
		}
	}
	if c.Listen.Pprof != "" && !IsLoopback(c.Listen.Pprof) {
		l.fail("listen.pprof", "it has no authentication, so it must be a loopback address")
	}
	l.checkAdvertised("listen.advertise", c.Listen.Advertise, "clients")
}

func (l *loader) checkAdvertised(key, address, callers string) {
	if address != "" && (isWildcard(address) || HasFreePort(address)) {
		l.fail(key, "%s cannot connect to %s; give the host and port that they reach", callers, address)
	}
}

func isWildcard(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "" || net.ParseIP(host).IsUnspecified()
}

// HasFreePort reports whether a host:port address leaves the port to the system.
func HasFreePort(address string) bool {
	return strings.HasSuffix(address, ":0")
}

// IsLoopback reports whether only this machine can reach a host:port address.
func IsLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

func (l *loader) checkTLS() {
	files := l.config.TLS
	for _, user := range l.config.Users {
		if user.Password.Reveal() == "" && files.ClientCA == "" {
			l.fail("users."+user.Name, "the user cannot log in; add password_file or password_env, or set tls.client_ca_file")
		}
	}
	switch {
	case files == auth.TLSFiles{}:
	case files.Cert == "" || files.Key == "":
		l.fail(l.given("tls", l.given("tls.cert_file", "tls.key_file")), "TLS needs both tls.cert_file and tls.key_file")
	case files.RequireClientCert && files.ClientCA == "":
		l.fail("tls.require_client_cert", "it needs tls.client_ca_file")
	default:
		if _, err := auth.NewTLS(files, slog.New(slog.DiscardHandler)); err != nil {
			l.fail(l.given("tls", "tls.cert_file"), "%v", err)
		}
	}
}
