package tiering

import (
	"errors"
	"testing"
)

// The log start reaches the manifest only once it frees an object, so here it never does.
func TestReaderOfAKeyIsToldWhenTheLogStartOvertakesIt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.append("k")
		for rec, err := range r.log.Records(r.Context(), Query{Epoch: -1, To: -1, Follow: true, Key: []byte("k")}) {
			switch {
			case errors.Is(err, ErrOutOfRange):
				return
			case err != nil || rec.Offset != 0:
				r.Fatalf("offset 0 was followed by offset %d and error %v", rec.Offset, err)
			}
			r.append("k", "k", "k")
			_, err := r.log.Trim(r.Context(), 3)
			r.must(err)
		}
		r.Fatal("the read ended without an error")
	})
}
