// Package membucket is an object store in memory, for tests. It works inside a
// testing/synctest bubble, and each connection to it can be made to fail, delay,
// lose replies or apply requests late.
//
// It has MinIO's awkward habits, so that code which passes here does not depend
// on their absence: equal bodies have equal versions, If-Match on a missing key
// succeeds, and a key hides from listings the keys that it is a folder of.
package membucket

import (
	"bytes"
	"crypto/md5"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/tierlog/tierlog/remote"
)

// Store holds objects. Its methods go past all faults and are not counted.
type Store struct {
	mu      sync.Mutex
	objects map[string]object
	uploads map[remote.Multipart]map[string][]byte // parts by receipt
	started int                                    // uploads ever
	counts  map[Op]int
}

type object struct {
	data     []byte // never changed in place
	version  remote.Version
	modified time.Time
}

// New returns an empty store.
func New() *Store {
	return &Store{
		objects: map[string]object{},
		uploads: map[remote.Multipart]map[string][]byte{},
		counts:  map[Op]int{},
	}
}

// Keys returns the keys of all objects, sorted.
func (s *Store) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.objects))
}

// Bytes returns a copy of an object, or nil if there is none.
func (s *Store) Bytes(key string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return bytes.Clone(s.objects[key].data)
}

// Set stores a copy of data under key.
func (s *Store) Set(key string, data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(key, append([]byte{}, data...))
}

// Remove deletes an object.
func (s *Store) Remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.objects, key)
}

// Count returns how many requests of a kind were made, failed ones included.
func (s *Store) Count(op Op) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts[op]
}

// Uploads returns the number of unfinished multipart uploads.
func (s *Store) Uploads() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.uploads)
}

// The methods below are called with s.mu held.

func (s *Store) set(key string, data []byte) remote.Version {
	version := remote.Version(fmt.Sprintf(`"%x"`, md5.Sum(data)))
	s.objects[key] = object{data, version, time.Now()}
	return version
}

func (s *Store) put(key string, data []byte, o remote.PutOptions) (remote.Version, error) {
	old, exists := s.objects[key]
	if exists && (o.IfAbsent || o.IfVersion != "" && o.IfVersion != old.version) {
		return "", remote.ErrConflict
	}
	return s.set(key, data), nil
}

func (s *Store) list(prefix string) []remote.Object {
	var objects []remote.Object
	for key, o := range s.objects {
		if strings.HasPrefix(key, prefix) && !s.hidden(key) {
			objects = append(objects, remote.Object{Key: key, Size: int64(len(o.data)), Modified: o.modified})
		}
	}
	slices.SortFunc(objects, func(a, b remote.Object) int { return strings.Compare(a.Key, b.Key) })
	return objects
}

func (s *Store) hidden(key string) bool {
	for folder := path.Dir(key); folder != "." && folder != "/"; folder = path.Dir(folder) {
		if _, ok := s.objects[folder]; ok {
			return true
		}
	}
	return false
}

func (s *Store) startUpload(key string) remote.Multipart {
	s.started++
	m := remote.Multipart{Key: key, ID: strconv.Itoa(s.started)}
	s.uploads[m] = map[string][]byte{}
	return m
}

func (s *Store) putPart(m remote.Multipart, number int, data []byte) (string, error) {
	parts, ok := s.uploads[m]
	if !ok {
		return "", remote.ErrNotFound
	}
	receipt := strconv.Itoa(number)
	parts[receipt] = data
	return receipt, nil
}

// finishUpload enforces the strictest stores' rules on the sizes of parts.
func (s *Store) finishUpload(m remote.Multipart, receipts []string) error {
	const minPartBytes = 5 << 20
	parts, ok := s.uploads[m]
	if !ok {
		return remote.ErrNotFound
	}
	ordered := make([][]byte, len(receipts))
	for i, receipt := range receipts {
		if ordered[i], ok = parts[receipt]; !ok {
			return fmt.Errorf("no part has the receipt %q", receipt)
		}
		if size := len(ordered[i]); i < len(receipts)-1 && (size < minPartBytes || size != len(ordered[0])) {
			return fmt.Errorf("part %d of %d bytes is too small, or unlike the first", i+1, size)
		}
	}
	s.set(m.Key, bytes.Join(ordered, nil))
	delete(s.uploads, m)
	return nil
}

func (s *Store) listUploads(prefix string) []remote.Multipart {
	var uploads []remote.Multipart
	for m := range s.uploads {
		if strings.HasPrefix(m.Key, prefix) {
			uploads = append(uploads, m)
		}
	}
	slices.SortFunc(uploads, func(a, b remote.Multipart) int { return strings.Compare(a.ID, b.ID) })
	return uploads
}
