package record

import "errors"

// window holds decompressed records for a reader that may pause. It holds all of
// a batch's, unless they are too large for the pools and largeRoom is taken. It
// then holds a run of them, and decompresses the batch again for the next run.
type window struct {
	codec Codec
	src   []byte

	held   buffer
	size   int // Of all the records; set only for a large batch.
	beyond int // The bytes that follow those held.
}

// first returns the first run of whole records. A run is valid until next or release.
func (w *window) first() (run []byte, err error) {
	if w.held, err = decompressSmall(w.codec, w.src); !errors.Is(err, errNoRoom) {
		return w.held.data, err
	}
	largeTurn.Lock()
	defer largeTurn.Unlock()
	all, err := decompressLarge(w.codec, w.src)
	if err != nil {
		return nil, err
	}
	w.size, w.beyond = len(all.data), len(all.data)
	return w.keep(all.data), nil
}

// next returns the run that follows, of which there is one if beyond is positive.
func (w *window) next() ([]byte, error) {
	w.release()
	largeTurn.Lock()
	defer largeTurn.Unlock()
	all, err := coders[w.codec].decode(make([]byte, 0, w.size), w.src)
	if err != nil {
		return nil, undecodable(w.codec, err)
	}
	return w.keep(all), nil
}

// keep holds as much of what is left of all as it may.
func (w *window) keep(all []byte) []byte {
	run := all[w.size-w.beyond:]
	if room := int64(w.size); largeRoom.TryAcquire(room) {
		w.held = buffer{data: run, room: room}
	} else {
		run = wholeRecords(run, maxPooledBytes)
		w.held = newBuffer(len(run))
		w.held.data = append(w.held.data, run...)
	}
	w.beyond -= len(run)
	return w.held.data
}

func (w *window) release() {
	w.held.release()
	w.held = buffer{}
}

// wholeRecords returns the records at the start of data that fit in limit bytes,
// or the first alone if that is larger. It stops at one whose length is malformed.
func wholeRecords(data []byte, limit int) []byte {
	c, end := cursor{data: data}, 0
	for c.bytes() != nil && (c.pos <= limit || end == 0) {
		end = c.pos
	}
	return data[:end]
}
