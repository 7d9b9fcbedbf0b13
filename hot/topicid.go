package hot

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tierlog/tierlog/internal/vfs"
)

const (
	metadataName = "partition.metadata"
	topicIDSize  = 16
)

// TopicID returns the id of the topic that dir belongs to. Kafka's
// partition.metadata has no checksum, so it counts only where there is no sound
// checkpoint. The error matches fs.ErrNotExist if dir has neither.
func TopicID(fsys vfs.FS, dir string) ([16]byte, error) {
	c, _, err := readCheckpoint(fsys, dir)
	switch {
	case err == nil:
		return [16]byte(c.TopicID), nil
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, ErrUnreadable):
		return readMetadata(fsys, dir)
	}
	return [16]byte{}, err
}

func readMetadata(fsys vfs.FS, dir string) ([16]byte, error) {
	name := filepath.Join(dir, metadataName)
	data, err := vfs.ReadFile(fsys, name)
	if err != nil {
		return [16]byte{}, err
	}
	f := strings.Fields(strings.TrimPrefix(string(data), "\ufeff"))
	if len(f) == 4 && f[0] == "version:" && f[1] == "0" && f[2] == "topic_id:" {
		if id, err := base64.RawURLEncoding.DecodeString(f[3]); err == nil && len(id) == topicIDSize {
			return [16]byte(id), nil
		}
	}
	return [16]byte{}, fmt.Errorf("%w: %s does not hold version 0 and a topic id", ErrFormat, name)
}

// restoreMetadata makes partition.metadata agree with the checkpoint. Every
// open does so, which is why the file needs no fsync.
func (r *recovery) restoreMetadata() error {
	name := filepath.Join(r.dir, metadataName)
	want := []byte("version: 0\ntopic_id: " + base64.RawURLEncoding.EncodeToString(r.topicID[:]))
	if have, err := vfs.ReadFile(r.shared.FS, name); err == nil && bytes.Equal(have, want) {
		return nil
	}
	// A torn file must not outlast the checkpoint, whose name a killed process may have left unsynced.
	if r.newFiles {
		if err := r.shared.FS.SyncDir(r.dir); err != nil {
			return err
		}
	}
	f, err := r.shared.FS.Open(name, os.O_RDWR|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	_, err = f.WriteAt(want, 0)
	return errors.Join(err, f.Close())
}
