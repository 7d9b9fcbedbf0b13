package config

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/tierlog/tierlog/internal/settings"
)

// inFlightShare is the part of the memory limit that one kind of request may hold.
const inFlightShare = 8

// resolve replaces Auto in the memory limits. root is the machine's file system.
func (l *Limits) resolve(root fs.FS) {
	if l.Memory == Auto {
		l.Memory = min(settings.DefaultMemoryBytes, cgroupMemory(root)/4*3)
	}
	if l.InFlightBytes == Auto {
		l.InFlightBytes = l.Memory / inFlightShare
	}
}

// cgroupMemory returns the tightest limit on this process's cgroup and its
// ancestors, in either version. Without one it returns the greatest int64.
func cgroupMemory(root fs.FS) int64 {
	limit := int64(math.MaxInt64)
	// A file that is missing, as on macOS, or that says "max", sets no limit.
	memberships, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(memberships)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			mount, file = "sys/fs/cgroup/memory", "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for dir := path.Join(mount, group); strings.HasPrefix(dir, mount); dir = path.Dir(dir) {
			text, _ := fs.ReadFile(root, path.Join(dir, file))
			if n, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil {
				limit = min(limit, n)
			}
		}
	}
	return limit
}
