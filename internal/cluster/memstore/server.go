// Package memstore is etcd in memory, for tests: a cluster.Store whose requests
// fail on demand. It runs inside a testing/synctest bubble, where leases expire on
// virtual time, because nothing waits while it holds its lock.
package memstore

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
)

var (
	errDown      = errors.New("memstore: the server is down")
	errHistory   = errors.New("memstore: the server does not have that revision")
	errDuplicate = errors.New("memstore: a key is written twice")
)

// firstRevision is that of an empty server, as in etcd.
const firstRevision = 1

// Server holds the keys and leases that its connections share.
type Server struct {
	mu       sync.Mutex
	keys     map[string]cluster.Entry
	revision int64
	// history has every change after the revision compacted, oldest first.
	history   []cluster.Entry
	compacted int64
	leases    map[cluster.Lease]*lease
	lastLease cluster.Lease
	down      bool
	// breaks counts the events that end every watch.
	breaks int
	// changed is closed and replaced whenever a field above changes.
	changed chan struct{}
}

type lease struct {
	ttl      time.Duration
	deadline time.Time
	timer    *time.Timer
}

func (l *lease) renew() {
	l.deadline = time.Now().Add(l.ttl)
	l.timer.Reset(l.ttl)
}

// New returns an empty server. Under synctest, call it inside the bubble.
func New() *Server {
	s := &Server{changed: make(chan struct{})}
	s.Wipe()
	return s
}

// Wipe replaces the server with an empty one: revisions start over, leases are
// gone and watches fail. No lease id is used again.
func (s *Server) Wipe() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.interrupt()
	s.keys = map[string]cluster.Entry{}
	s.leases = map[cluster.Lease]*lease{}
	s.history, s.revision, s.compacted = nil, firstRevision, 0
}

// Stop begins an outage of the server itself. Watches fail, leases do not
// expire, and a request waits some seconds for Start before it fails.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = true
	s.interrupt()
}

// Start ends an outage and, like etcd's new leader, gives every lease its full ttl.
func (s *Server) Start() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.down = false
	for _, l := range s.leases {
		l.renew()
	}
	s.notify()
}

// Close stops the server, its timers and its watches.
func (s *Server) Close() { s.Stop() }

// Compact forgets the history, so that a watch that is behind fails.
func (s *Server) Compact() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.history, s.compacted = nil, s.revision
	s.notify()
}

// The methods from here on need the lock.

func (s *Server) notify() {
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Server) interrupt() {
	for _, l := range s.leases {
		l.timer.Stop()
	}
	s.breaks++
	s.notify()
}

func (s *Server) load() []cluster.Entry {
	var entries []cluster.Entry
	for _, key := range slices.Sorted(maps.Keys(s.keys)) {
		entries = append(entries, s.keys[key])
	}
	return clone(entries)
}

func (s *Server) since(revision int64) ([]cluster.Entry, error) {
	if revision < s.compacted || revision > s.revision {
		return nil, errHistory
	}
	first := len(s.history)
	for first > 0 && s.history[first-1].Version > revision {
		first--
	}
	return clone(s.history[first:]), nil
}

func clone(entries []cluster.Entry) []cluster.Entry {
	entries = slices.Clone(entries)
	for i := range entries {
		entries[i].Value = bytes.Clone(entries[i].Value)
	}
	return entries
}

func (s *Server) swap(guard cluster.Guard, writes []cluster.Write) ([]bool, error) {
	if e := s.keys[guard.Key]; e.Lease != guard.Lease || e.Created != guard.Created {
		return nil, cluster.ErrExpired
	}
	made := make([]bool, len(writes))
	seen := map[string]bool{}
	var changes []cluster.Write
	for i, w := range writes {
		if seen[w.Key] {
			return nil, errDuplicate
		}
		seen[w.Key] = true
		old, exists := s.keys[w.Key]
		made[i] = old.Version == w.Version
		if !made[i] || w.Value == nil && !exists {
			continue
		}
		if w.Value != nil && w.Lease != 0 && s.leases[w.Lease] == nil {
			return nil, cluster.ErrExpired
		}
		changes = append(changes, w)
	}
	s.commit(changes)
	return made, nil
}

// commit makes the writes in one revision, whatever their conditions.
func (s *Server) commit(writes []cluster.Write) {
	if len(writes) == 0 {
		return
	}
	s.revision++
	for _, w := range writes {
		entry := cluster.Entry{Key: w.Key, Version: s.revision}
		if w.Value == nil {
			delete(s.keys, w.Key)
		} else {
			entry.Value, entry.Lease, entry.Created = w.Value, w.Lease, s.revision
			if old, exists := s.keys[w.Key]; exists {
				entry.Created = old.Created
			}
			s.keys[w.Key] = entry
		}
		s.history = append(s.history, entry)
	}
	s.notify()
}

func (s *Server) grant(ttl time.Duration) cluster.Lease {
	s.lastLease++
	id, l := s.lastLease, &lease{ttl: ttl, deadline: time.Now().Add(ttl)}
	l.timer = time.AfterFunc(ttl, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		// A renewal or an outage may have taken the lock first.
		if !s.down && !time.Now().Before(l.deadline) {
			s.revoke(id)
		}
	})
	s.leases[id] = l
	return id
}

func (s *Server) renew(id cluster.Lease) error {
	l := s.leases[id]
	if l == nil {
		return cluster.ErrExpired
	}
	l.renew()
	return nil
}

func (s *Server) revoke(id cluster.Lease) {
	l := s.leases[id]
	if l == nil {
		return
	}
	l.timer.Stop()
	delete(s.leases, id)
	var deletes []cluster.Write
	for _, key := range slices.Sorted(maps.Keys(s.keys)) {
		if s.keys[key].Lease == id {
			deletes = append(deletes, cluster.Write{Key: key})
		}
	}
	s.commit(deletes)
}
