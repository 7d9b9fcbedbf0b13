package tiering

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"testing/synctest"

	"github.com/tierlog/tierlog/internal/vfs"
)

func TestEachDamagedSegmentThatAReaderMetIsSetAside(t *testing.T) {
	withRig(t, func(r *rig) {
		const segments = 3
		for range segments {
			r.append("k")
			r.must(r.log.local.Load().Roll())
		}
		synctest.Wait() // for the uploads
		for base := range segments {
			name := fmt.Sprintf("/data/t-0/%020d.log", base)
			data, err := vfs.ReadFile(r.fs, name)
			r.must(err)
			f, err := r.fs.Open(name, os.O_WRONLY)
			r.must(err)
			_, err = f.WriteAt([]byte{^data[len(data)-1]}, int64(len(data)-1))
			r.must(errors.Join(err, f.Close()))
		}
		read := 0
		for _, err := range r.log.Records(r.Context(), Query{Epoch: -1, To: -1}) {
			r.must(err)
			read++
		}
		r.must(r.log.evict())
		copies, err := r.fs.List("/data/set-aside")
		r.must(err)
		if start := r.log.Status().LocalStart; read != segments || start != segments || len(copies) != segments {
			r.Errorf("%d records were read, the disk starts at %d, and %d segments were set aside; want %d of each", read, start, len(copies), segments)
		}
	})
}
