package tiering

import (
	"errors"
	"time"

	"github.com/tierlog/tierlog/internal/pause"
	"github.com/tierlog/tierlog/manifest"
)

// maxHoldOff bounds how long work stays held off once its manifest is sound again.
const maxHoldOff = 10 * time.Minute

// holdOff spaces out work that a damaged manifest keeps from being committed.
// Each try costs requests, or leaves new objects that stay until the repair.
type holdOff struct {
	err     error
	retries pause.Spacing
}

// try runs work, unless it is not due yet. That error does not wrap the cause,
// which may have been mended since.
func (h *holdOff) try(work func() error) error {
	if !h.retries.Due() {
		return errors.New("held off after: " + h.err.Error())
	}
	if h.err = work(); h.err == nil {
		h.retries = pause.Spacing{}
	} else if errors.Is(h.err, manifest.ErrCorrupt) {
		h.retries.Tried(maxHoldOff)
	}
	return h.err
}
