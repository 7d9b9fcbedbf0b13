package formats

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlog/tierlog/internal/verify"
	"github.com/tierlog/tierlog/manifest"
)

// newer is the version to which the functions below raise a file, by the layouts in docs/formats.
const newer = 2

func newerDocument(t *testing.T, data []byte) []byte {
	body, err := manifest.Unwrap(data)
	succeed(t, err)
	return envelope(newer, body)
}

func newerPage(t *testing.T, data []byte) []byte {
	r, err := gzip.NewReader(bytes.NewReader(data))
	succeed(t, err)
	plain, err := io.ReadAll(r)
	succeed(t, err)
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, err = w.Write(newerDocument(t, plain))
	succeed(t, err)
	succeed(t, w.Close())
	return packed.Bytes()
}

func newerTail(_ *testing.T, data []byte) []byte {
	be := binary.BigEndian
	be.PutUint32(data[4:], newer)
	be.PutUint32(data[12:], crc32.Checksum(slices.Concat(data[:12], data[16:16+64*be.Uint32(data[8:])]), castagnoli))
	return data
}

// newerSections raises the sections of a segment object that have one of the tags.
func newerSections(tags ...string) func(*testing.T, []byte) []byte {
	return func(_ *testing.T, data []byte) []byte {
		le := binary.LittleEndian
		for _, tag := range tags {
			at := bytes.LastIndex(data, []byte(tag+"\x01\x00\x00\x00")) - 8
			if at < 0 {
				continue // an object without keys has no filters
			}
			section := data[at : at+8+int(le.Uint32(data[at+4:]))]
			le.PutUint32(section[12:], newer)
			le.PutUint32(section[len(section)-4:], crc32.Checksum(section[:len(section)-4], castagnoli))
		}
		return data
	}
}

func newerWatermark(_ *testing.T, data []byte) []byte {
	binary.BigEndian.PutUint16(data[4:], newer)
	binary.BigEndian.PutUint32(data[len(data)-4:], crc32.Checksum(data[:len(data)-4], castagnoli))
	return data
}

// newerCopies raises a checkpoint or a mark, each of whose halves is framed as a watermark is.
func newerCopies(t *testing.T, data []byte) []byte {
	return bytes.Repeat(newerWatermark(t, data[:len(data)/2]), 2)
}

func newerSnapshot(_ *testing.T, data []byte) []byte {
	binary.BigEndian.PutUint16(data, newer)
	return data
}

var newerFormats = []struct {
	name string
	// files matches those that are raised.
	files string
	raise func(*testing.T, []byte) []byte
	// unread names the readers that have no need of it, and so do not refuse it.
	unread string
}{
	{"catalog", `^bucket/store\.json$`, newerDocument, ""},
	{"node record", `^bucket/nodes/`, newerDocument, ""},
	{"manifest", `/manifest\.json$`, newerDocument, ""},
	{"page", `/pages/`, newerPage, ""},
	{"tail object", `^bucket/tail/`, newerTail, ""},
	{"segment object", `\.log\.zst$`, newerSections("CHNK", "DESC", "FOOT"), ""},
	{"key filters", `\.log\.zst$`, newerSections("KEYS"), "verify, dump"},
	{"journal", `^disk/journal\.json$`, newerDocument, ""},
	{"checkpoint", `^disk/events-0/tierlog\.checkpoint$`, newerCopies, ""},
	{"mark", `^disk/events-0/tierlog\.synced$`, newerCopies, ""},
	{"snapshot", `^disk/events-0/.*\.snapshot$`, newerSnapshot, "server"},
	{"watermarks", `^disk/events-0/.*\.watermark$`, newerWatermark, ""},
}

func TestANewerFormatIsRefusedByNameAndLeftUntouched(t *testing.T) {
	for kind, clustered := range kinds {
		old := readFixture(t, path.Join("testdata", "v1", kind))
		for _, format := range newerFormats {
			t.Run(kind+"/"+format.name, func(t *testing.T) {
				f, raised, files := maps.Clone(old), fixture{}, regexp.MustCompile(format.files)
				for name, data := range old {
					if files.MatchString(name) {
						raised[name] = format.raise(t, slices.Clone(data))
					}
				}
				maps.DeleteFunc(raised, func(name string, data []byte) bool { return bytes.Equal(data, old[name]) })
				maps.Copy(f, raised)
				synctest.Test(t, func(t *testing.T) {
					time.Sleep(time.Hour)
					s := newStore(t, clustered, f, strings.HasPrefix(format.files, "^"+diskDir))
					s.refuses(raised, format.unread)
				})
			})
		}
	}
}

// refuses has each reader meet the raised files.
func (s *store) refuses(raised fixture, unread string) {
	t, version := s.t, regexp.MustCompile(`version 2\b`)
	if len(raised) == 0 {
		t.Fatal("the fixture has no such file")
	}
	expect := func(reader string, err error) {
		t.Helper()
		named := err != nil && version.MatchString(err.Error()) && slices.ContainsFunc(slices.Collect(maps.Keys(raised)), func(name string) bool {
			return reader == "dump" || strings.Contains(err.Error(), strings.SplitN(name, "/", 2)[1])
		})
		if needed := !strings.Contains(unread, reader); needed && !named || !needed && err != nil {
			t.Errorf("%s gives %v", reader, err)
		}
		now := s.contents()
		for name, data := range raised {
			if !bytes.Equal(now[name], data) {
				t.Errorf("%s changed %s", reader, name)
			}
		}
	}
	for name, data := range raised {
		_, _, err := dumped(t, name, data)
		expect("dump", err)
	}
	for _, repair := range []bool{false, true} {
		_, err := verify.Run(t.Context(), verify.Options{Node: s.options(), Repair: repair})
		expect("verify", err)
	}
	err := s.serve()
	s.halt()
	expect("server", err)
}

// serve runs the store for some rounds of its background work, and returns what goes wrong.
func (s *store) serve() error {
	const rounds = 70 * time.Second
	if s.cluster == nil {
		if err := s.start(); err != nil {
			return err
		}
		defer time.Sleep(rounds)
		return s.check()
	}
	for i := range int32(clusterNodes) {
		if err := s.cluster.Join((keptMember + i) % clusterNodes); err != nil {
			return err
		}
	}
	// A partition that is refused may have no leader, or another one, so a member says it in its log.
	time.Sleep(rounds)
	var errs []error
	for _, e := range s.engines() {
		topic, err := e.Topic(events)
		if succeed(s.t, err); topic.Leads(0) {
			_, err = s.read(topic.Partitions[0], eventsStart, event)
			_, _, lookup := topic.Partitions[0].Latest(s.t.Context(), event(eventsStart).Key)
			errs = append(errs, err, lookup)
		}
	}
	s.halt()
	for line := range strings.Lines(s.logged.String()) {
		if strings.Contains(line, "version") {
			errs = append(errs, errors.New(line))
		}
	}
	return errors.Join(errs...)
}
