package retention

import (
	"runtime"
	"sync"
	"weak"

	"github.com/tierlog/tierlog/internal/settings"
	"github.com/tierlog/tierlog/manifest"
)

// memos is apart from the Compactor, whose options may lead back to the
// partitions: a cleanup that held on to those would never run.
type memos struct {
	mu sync.Mutex
	of map[weak.Pointer[manifest.Partition]]memo
}

// memo is what the last Run on a partition concluded. It saves reading the
// manifest's pages again for as long as nothing changes.
type memo struct {
	settings   settings.Topic
	end, count int64
	// idleUntil is when time alone brings work, in Unix milliseconds.
	idleUntil int64
	// Nothing is left to merge below mergeFrom.
	mergeFrom int64
}

func newMemos() *memos { return &memos{of: map[weak.Pointer[manifest.Partition]]memo{}} }

func (ms *memos) recall(p *manifest.Partition) memo {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	return ms.of[weak.Make(p)]
}

// remember keeps a memo for as long as its partition is in use.
func (ms *memos) remember(p *manifest.Partition, m memo) {
	key := weak.Make(p)
	ms.mu.Lock()
	defer ms.mu.Unlock()
	if _, known := ms.of[key]; !known {
		runtime.AddCleanup(p, ms.forget, key)
	}
	ms.of[key] = m
}

func (ms *memos) forget(key weak.Pointer[manifest.Partition]) {
	ms.mu.Lock()
	defer ms.mu.Unlock()
	delete(ms.of, key)
}
