package memfs

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// sectorBytes is the unit that reaches the disk whole or not at all.
const sectorBytes = 512

// place is a name in a directory.
type place struct {
	dir  *node
	name string
}

func (p place) node() *node { return p.dir.entries[p.name] }

// link puts a node in a place, or vacates the place if target is nil.
type link struct {
	place
	target *node
}

func (l link) setIn(entries map[string]*node) {
	if l.target == nil {
		delete(entries, l.name)
	} else {
		entries[l.name] = l.target
	}
}

// change is an atomic edit of directories: one link, or two for a rename.
type change []link

func (d *disk) apply(c change) {
	for _, l := range c {
		l.setIn(l.dir.entries)
	}
	d.unsynced = append(d.unsynced, c)
}

func (c change) persist() {
	for _, l := range c {
		l.setIn(l.dir.syncedEntries)
	}
}

// syncDir persists the changes of dir. A rename between directories brings
// along the earlier changes of the other one, which it may depend on.
func (d *disk) syncDir(dir *node) {
	dirs := map[*node]bool{dir: true}
	var due, rest []change
	for _, c := range slices.Backward(d.unsynced) {
		if !slices.ContainsFunc(c, func(l link) bool { return dirs[l.dir] }) {
			rest = append(rest, c)
			continue
		}
		due = append(due, c)
		for _, l := range c {
			dirs[l.dir] = true
		}
	}
	for _, c := range slices.Backward(due) {
		c.persist()
	}
	slices.Reverse(rest)
	d.unsynced = rest
}

// Kill ends the process: f and its files fail every call from now on, its locks
// drop, and its mappings no longer reach the files. The returned FS has all
// that was written, synced or not, and no hook.
func (f *FS) Kill() *FS {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	return f.disk.nextProcess()
}

func (d *disk) nextProcess() *FS {
	for n := range d.mapped {
		d.detach(n)
	}
	d.process, d.locked, d.mapped = &FS{disk: d}, map[*node]bool{}, map[*node]bool{}
	return d.process
}

// PowerLoss is Kill, except that the returned FS has what was synced and only
// a share of the rest, which random chooses: of bytes, of sizes and of names.
func (f *FS) PowerLoss(random *rand.Rand) *FS {
	d := f.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	next := d.nextProcess()

	// Changes of one name reach the disk in order; others in any.
	share, stuck := survivingShare(random), map[place]bool{}
	for _, c := range d.unsynced {
		if random.Float64() < share && !slices.ContainsFunc(c, func(l link) bool { return stuck[l.place] }) {
			c.persist()
			continue
		}
		for _, l := range c {
			stuck[l.place] = true
		}
	}
	d.unsynced, d.used = nil, 0
	d.revert(d.root, random)
	return next
}

// survivingShare favours the extremes, which find different faults than a mix does.
func survivingShare(random *rand.Rand) float64 {
	return []float64{0, 0.5, 0.9, 1}[random.IntN(4)]
}

// revert makes a tree what the disk holds.
func (d *disk) revert(n *node, random *rand.Rand) {
	n.unlinked = false
	if n.isDir() {
		n.entries = maps.Clone(n.syncedEntries)
		for _, name := range slices.Sorted(maps.Keys(n.entries)) {
			d.revert(n.entries[name], random)
		}
		return
	}
	if !bytes.Equal(n.data[n.clean:], n.synced[n.clean:]) {
		n.data = n.torn(random)
		n.synced = slices.Clone(n.data)
	}
	n.clean = len(n.data)
	d.used += int64(len(n.data))
}

// torn returns a mix of the file's synced and present contents. Where the size
// reached the disk and the data did not, it has zeros.
func (n *node) torn(random *rand.Rand) []byte {
	size := len(n.synced)
	switch growth := len(n.data) - size; random.IntN(3) {
	case 0:
		size += growth
	case 1:
		size += random.IntN(max(growth, 0) + 1)
	}
	mix := make([]byte, size)
	copy(mix, n.synced)
	share, end := survivingShare(random), min(size, len(n.data))
	for pos := n.clean - n.clean%sectorBytes; pos < end; pos += sectorBytes {
		if random.Float64() < share {
			copy(mix[pos:min(pos+sectorBytes, end)], n.data[pos:])
		}
	}
	return mix
}
