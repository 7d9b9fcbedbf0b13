package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/tierlog/tierlog/hot"
	"github.com/tierlog/tierlog/internal/engine"
	"github.com/tierlog/tierlog/internal/vfs"
)

var (
	segmentName = regexp.MustCompile(`^\d{20}\.log$`)
	// retiredName matches a partition that Kafka was deleting, had disowned, or was copying between directories.
	retiredName = regexp.MustCompile(`\.[0-9a-f]{32}-(delete|stray|future)$`)
)

// internalTopics describe Kafka's own cluster and coordinators, and mean nothing to tierlog.
var internalTopics = []string{"__cluster_metadata", "__transaction_state", "__share_group_state", "__remote_log_metadata"}

// listSource returns the partitions in one of Kafka's log directories, with notes on what it leaves out.
func listSource(dir string) (partitions []*Partition, notes []string, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, nil, err
	}
	if err := errors.Join(expectStopped(dir), expectNoServer(dir)); err != nil {
		return nil, nil, err
	}
	logStarts, err1 := readCheckpoint(dir, "log-start-offset-checkpoint")
	flushed, err2 := readCheckpoint(dir, "recovery-point-offset-checkpoint")
	cleaned, err3 := readCheckpoint(dir, "cleaner-offset-checkpoint")
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, nil, err
	}
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	}
	var internal []string
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		topic, number, ok := engine.SplitPartitionName(e.Name())
		switch retired := retiredName.FindStringSubmatch(e.Name()); {
		case retired != nil:
			notes = append(notes, fmt.Sprintf("%s is left out: Kafka does not serve a -%s directory", path, retired[1]))
		case !ok || e.Type().IsRegular():
		case slices.Contains(internalTopics, topic):
			internal = append(internal, topic)
		default:
			p := &Partition{topic: topic, Number: number, Directory: path, cleanStop: has(".kafka_cleanshutdown"), flushed: flushed[e.Name()]}
			p.logStart, p.hasLogStart = logStarts[e.Name()]
			_, p.cleaned = cleaned[e.Name()]
			if err := p.list(); err != nil {
				return nil, nil, err
			}
			partitions = append(partitions, p)
		}
	}
	if len(partitions) == 0 && !has("meta.properties") {
		return nil, nil, fmt.Errorf("%s holds no partitions; name a directory from the broker's log.dirs", dir)
	}
	if len(internal) > 0 {
		notes = append(notes, fmt.Sprintf("%s: Kafka's own topics are left out: %s", dir, strings.Join(slices.Compact(internal), ", ")))
	}
	return partitions, notes, nil
}

// expectStopped asks whether a broker holds the directory's lock, without taking it.
func expectStopped(dir string) error {
	f, err := os.Open(filepath.Join(dir, ".lock"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &lock); err != nil {
		return fmt.Errorf("%s: %w", f.Name(), err)
	}
	if lock.Type != unix.F_UNLCK {
		return fmt.Errorf("a broker is running on %s; stop it first", dir)
	}
	return nil
}

// readCheckpoint returns one of Kafka's lists of offsets, by the name of the
// partition's directory. It is a version, a count, and that many triples.
func readCheckpoint(dir, name string) (map[string]int64, error) {
	name = filepath.Join(dir, name)
	data, err := os.ReadFile(name)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	fields, offsets := strings.Fields(strings.TrimPrefix(string(data), "\ufeff")), map[string]int64{}
	if len(fields) == 0 {
		return offsets, nil
	}
	malformed := fmt.Errorf("%s is not a checkpoint of version 0", name)
	if len(fields)%3 != 2 || fields[0] != "0" || fields[1] != strconv.Itoa(len(fields)/3) {
		return nil, malformed
	}
	for entry := range slices.Chunk(fields[2:], 3) {
		if offsets[entry[0]+"-"+entry[1]], err = strconv.ParseInt(entry[2], 10, 64); err != nil {
			return nil, malformed
		}
	}
	return offsets, nil
}

// list finds the partition's segments. Files that Kafka was deleting or had not
// finished cleaning have other endings, and it drops them when it starts.
func (p *Partition) list() error {
	entries, err := os.ReadDir(p.Directory)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".log.swap") {
			p.swap = e.Name()
		}
		if !segmentName.MatchString(e.Name()) {
			continue
		}
		s := segment{path: filepath.Join(p.Directory, e.Name())}
		info, err := os.Stat(s.path)
		if err != nil {
			return err
		}
		if s.base, err = strconv.ParseInt(strings.TrimSuffix(e.Name(), ".log"), 10, 64); err != nil {
			return fmt.Errorf("%s: %w", s.path, err)
		}
		s.size = info.Size()
		p.segments = append(p.segments, s)
	}
	if p.topicID, err = hot.TopicID(vfs.OS(), p.Directory); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, hot.ErrFormat) {
		return err
	}
	return p.readOwnLogStart()
}

// CheckApart fails if a directory that the node writes to is, holds or lies in a source.
func CheckApart(sources, written []string) error {
	for _, source := range sources {
		for _, dir := range written {
			if within(dir, source) || within(source, dir) {
				return fmt.Errorf("%s overlaps the source %s, which an import must not change", dir, source)
			}
		}
	}
	return nil
}

// within reports whether path, which need not exist, is dir or lies below it, by whatever links.
func within(path, dir string) bool {
	want, err := os.Stat(dir)
	if err != nil {
		return false
	}
	for path, _ = filepath.Abs(path); ; path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if info, err := os.Stat(path); err == nil && os.SameFile(info, want) {
			return true
		}
		if path == filepath.Dir(path) {
			return false
		}
	}
}
