package retention

import (
	"errors"
	"hash/maphash"
)

// spillCount is how many ways keys are split. It makes each share of 20 million
// keys small enough for a table of a few MiB.
const spillCount = 256

// hashRange is a share of all keys: those whose hash has its high half in [low, high).
type hashRange struct{ low, high uint64 }

const hashRangeEnd = 1 << 32

func (r hashRange) has(hash uint64) bool { return r.low <= hash>>32 && hash>>32 < r.high }
func (r hashRange) divisible() bool      { return r.high-r.low > 1 }
func (r hashRange) lowerHalf() hashRange { return hashRange{r.low, r.low + (r.high-r.low)/2} }

// finder finds the occurrences that a newer one of the same key supersedes, for
// any number of keys in bounded memory and scratch space.
//
// Keys are dealt by hash into spills, and each spill is then reduced in memory
// to one entry a key. That also happens to the largest whenever the scratch space
// fills up, so the space needed follows the number of keys and not of records. If
// even that is too much, the pass gives up half of its keys to a later one.
type finder struct {
	scratch *scratch
	// scratchBytes bounds all spills together, and tableBytes the table.
	scratchBytes, tableBytes int64
	hash                     func(key []byte) uint64
	// superseded may be told of an occurrence more than once. by is the newest
	// occurrence of the key among those added up to the later of the two.
	superseded func(old, by occurrence)
	// pause is called between steps. An error from it ends the search.
	pause func() error

	pass   hashRange
	spills [spillCount]spill
	table  keyTable
}

func seededHash() func([]byte) uint64 {
	seed := maphash.MakeSeed()
	return func(key []byte) uint64 { return maphash.Bytes(seed, key) }
}

// find calls feed once for each pass. feed must add the same occurrences each time.
func (f *finder) find(feed func() error) (err error) {
	defer func() {
		for i := range f.spills {
			err = errors.Join(err, f.scratch.discard(&f.spills[i]))
		}
	}()
	for f.pass.high < hashRangeEnd {
		f.pass = hashRange{f.pass.high, hashRangeEnd}
		if err := feed(); err != nil {
			return err
		}
		if _, err := f.reduceAll(false); err != nil {
			return err
		}
	}
	return nil
}

func (f *finder) add(key []byte, o occurrence) error {
	hash := f.hash(key)
	if !f.pass.has(hash) {
		return nil
	}
	if err := f.scratch.append(&f.spills[hash%spillCount], key, o); err != nil {
		return err
	}
	if !f.full() {
		return nil
	}
	return f.makeRoom()
}

// full leaves an eighth of the scratch space for a spill and its reduced copy to coexist.
func (f *finder) full() bool { return f.scratch.bytes >= f.scratchBytes/8*7 }

// makeRoom reduces only the largest spill, as long as that pays. The spills then
// fill up out of step, so each gathers up to twice as much between reductions,
// and the keys that stay are read and written that much less often.
func (f *finder) makeRoom() error {
	largest := &f.spills[0]
	for i := range f.spills {
		if f.spills[i].size() > largest.size() {
			largest = &f.spills[i]
		}
	}
	before := largest.size()
	if _, err := f.reduce(largest, true); err != nil || largest.size() <= before/3*2 && !f.full() {
		return err
	}
	for {
		keys, err := f.reduceAll(true)
		if err != nil || f.scratch.bytes <= f.scratchBytes/8*5 || keys <= 1 || !f.pass.divisible() {
			return err
		}
		f.pass = f.pass.lowerHalf()
	}
}

func (f *finder) reduceAll(keep bool) (keys int, err error) {
	for i := range f.spills {
		n, err := f.reduce(&f.spills[i], keep)
		if err != nil {
			return 0, err
		}
		keys += n
	}
	return keys, nil
}

// reduce reports what is superseded within s, and counts its keys. With keep it
// leaves the newest occurrence of each, and otherwise nothing. It takes as many
// readings as the size of the table requires.
func (f *finder) reduce(s *spill, keep bool) (keys int, err error) {
	from := *s
	*s = spill{}
	defer func() { err = errors.Join(err, f.scratch.discard(&from)) }()
	for part := f.pass; part.low < f.pass.high; {
		fits, err := f.load(&from, part)
		if err != nil {
			return 0, err
		}
		if !fits {
			part = part.lowerHalf()
			continue
		}
		keys += f.table.keys
		if keep {
			for key, newest := range f.table.all() {
				if err := f.scratch.append(s, key, newest); err != nil {
					return 0, err
				}
			}
		}
		part = hashRange{part.high, f.pass.high}
	}
	return keys, nil
}

// load fills the table with a part of the keys of s, and reports whether they fit.
func (f *finder) load(s *spill, part hashRange) (fits bool, err error) {
	if s.name != "" {
		if err := f.pause(); err != nil {
			return false, err
		}
	}
	f.table.reset()
	fits = true
	err = f.scratch.read(s, func(run []entry) bool {
		fits = f.loadRun(run, part)
		return fits
	})
	return fits, err
}

// loadRun is load for one run of entries, which it overwrites.
func (f *finder) loadRun(run []entry, part hashRange) (fits bool) {
	var hashes [runEntries]uint32
	n := 0
	for i := range run {
		if hash := f.hash(run[i].key); part.has(hash) {
			run[n], hashes[n] = run[i], uint32(hash/spillCount)
			n++
		}
	}
	f.table.warm(hashes[:n])
	for i := range run[:n] {
		if older, newer, known := f.table.put(run[i].key, hashes[i], run[i].occurrence); known {
			f.superseded(older, newer)
		} else if f.table.size() > f.tableBytes && f.table.keys > 1 && part.divisible() {
			return false
		}
	}
	return true
}
