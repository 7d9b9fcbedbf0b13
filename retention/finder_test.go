package retention

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"strings"
	"testing"

	"github.com/tierlog/tierlog/internal/vfs/memfs"
)

func TestFinderAgreesWithAMap(t *testing.T) {
	const records, keys = 20_000, 3000
	for name, c := range map[string]struct {
		scratchBytes, tableBytes int64
		blockBytes               int
		hash                     func([]byte) uint64
		severalPasses            bool
	}{
		"in memory":           {1 << 30, 1 << 20, 0, seededHash(), false},
		"on disk":             {1 << 30, 1 << 20, 512, seededHash(), false},
		"reducing when full":  {200 << 10, 1 << 20, 128, seededHash(), false},
		"in several passes":   {60 << 10, 1 << 20, 128, seededHash(), true},
		"with a small table":  {1 << 30, 256, 512, seededHash(), false},
		"when hashes collide": {1 << 30, 1 << 20, 512, func(key []byte) uint64 { return uint64(len(key)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 0))
			log, newest, want := make([]string, records), map[string]int64{}, map[int64]bool{}
			for i := range log {
				k := random.IntN(keys)
				log[i] = strings.Repeat("prefix", k%13*(k%2)) + fmt.Sprint(k)
				if old, ok := newest[log[i]]; ok {
					want[old] = true
				}
				newest[log[i]] = int64(i)
			}

			fs, got, passes := memfs.New(c.scratchBytes), map[int64]bool{}, 0
			f := &finder{
				scratch: newScratch(fs, "/s", c.blockBytes), scratchBytes: c.scratchBytes, tableBytes: c.tableBytes,
				hash: c.hash, pause: func() error { return nil },
			}
			f.superseded = func(old, by occurrence) {
				got[old.ordinal] = true
				if old.bytes != uint32(old.ordinal) || by.tombstone != (by.ordinal%3 == 0) || f.table.size() > c.tableBytes {
					t.Fatalf("%+v is superseded by %+v in a table of %d bytes", old, by, f.table.size())
				}
			}
			err := f.find(func() error {
				passes++
				for _, i := range random.Perm(records) {
					if err := f.add([]byte(log[i]), occurrence{int64(i), uint32(i), i%3 == 0}); err != nil {
						return err
					}
				}
				return nil
			})
			if err != nil || !maps.Equal(got, want) || passes > 1 != c.severalPasses || f.scratch.bytes != 0 {
				t.Fatalf("%d superseded, want %d; %d passes; %d bytes left; error %v", len(got), len(want), passes, f.scratch.bytes, err)
			}
		})
	}
}

// The keys that stay in a full scratch space are handled again at each reduction.
func TestFinderSeldomRereadsTheKeysItKeeps(t *testing.T) {
	const keys, copies, scratchBytes = 20_000, 10, 640 << 10
	hash, hashed, superseded := seededHash(), 0, 0
	f := &finder{
		scratch: newScratch(memfs.New(scratchBytes), "/s", 512), scratchBytes: scratchBytes, tableBytes: 1 << 20,
		hash:       func(key []byte) uint64 { hashed++; return hash(key) },
		superseded: func(_, _ occurrence) { superseded++ },
		pause:      func() error { return nil },
	}
	err := f.find(func() error {
		for i := range int64(keys * copies) {
			if err := f.add(fmt.Append(nil, i*7919%keys), occurrence{ordinal: i}); err != nil {
				return err
			}
		}
		return nil
	})
	// Each record is hashed once on its way in and once on its way out.
	rereads := float64(hashed-2*keys*copies) / keys
	if err != nil || superseded != keys*(copies-1) || rereads == 0 || rereads > 2.5 {
		t.Fatalf("%d superseded; each key was reread %.1f times; error %v", superseded, rereads, err)
	}
}

func TestFinderTakesKeysLargerThanItsBudgets(t *testing.T) {
	found := map[int64]bool{}
	f := &finder{
		scratch: newScratch(nil, "", 0), scratchBytes: 100, tableBytes: 100, hash: seededHash(),
		superseded: func(old, _ occurrence) { found[old.ordinal] = true },
	}
	err := f.find(func() (err error) {
		for i, letter := range "abcab" {
			err = errors.Join(err, f.add([]byte(strings.Repeat(string(letter), 1000)), occurrence{ordinal: int64(i)}))
		}
		return err
	})
	if err != nil || !maps.Equal(found, map[int64]bool{0: true, 1: true}) {
		t.Fatalf("superseded %v, error %v", found, err)
	}
}

func TestDamagedScratchIsAnError(t *testing.T) {
	fs := memfs.New(1 << 20)
	sc := newScratch(fs, "/s", 16)
	var s spill
	for i := range 4 {
		if err := sc.append(&s, fmt.Append(nil, "a long key ", i), occurrence{}); err != nil {
			t.Fatal(err)
		}
	}
	f, err := fs.Open(s.name, os.O_RDWR)
	if err != nil {
		t.Fatal(err)
	}
	defer f.Close()
	for pos := range s.fileBytes {
		var b [1]byte
		_, readErr := f.ReadAt(b[:], pos)
		_, flipErr := f.WriteAt([]byte{b[0] ^ 1}, pos)
		got := sc.read(&s, func([]entry) bool { return true })
		_, undoErr := f.WriteAt(b[:], pos)
		if err := errors.Join(readErr, flipErr, undoErr); err != nil || !errors.Is(got, errScratchDamaged) {
			t.Fatalf("with byte %d flipped: %v (%v)", pos, got, err)
		}
	}
}
