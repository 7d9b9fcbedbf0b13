package remote

import "fmt"

// Segment is a manifest's entry for one segment object. It covers the offsets
// [Base, End), not all of which need hold a record. Times are Unix
// milliseconds.
type Segment struct {
	// Key is the object's full key below the client's prefix.
	Key  string `json:"-"`
	Base int64  `json:"base,omitempty"`
	End  int64  `json:"end,omitempty"`
	// Size is the length of the object, LogBytes that of the log inside it.
	Size     int64 `json:"size,omitempty"`
	LogBytes int64 `json:"log,omitempty"`
	Records  int64 `json:"recs,omitempty"`
	// Tombstones is zero unless the writer was asked to look at the records.
	Tombstones int64 `json:"tombs,omitempty"`
	// MaxTimestamp is the greatest record timestamp, or -1 if there is none.
	MaxTimestamp int64 `json:"ts,omitempty"`
	FirstAppend  int64 `json:"first,omitempty"`
	LastAppend   int64 `json:"last,omitempty"`
	// Damaged says that some offsets were lost before the object was written.
	Damaged bool `json:"damaged,omitempty"`
	// TableAt and TableBytes locate the chunk table in the object. The
	// producer state, if any, takes the ProducerBytes just before it.
	TableAt       int64 `json:"at,omitempty"`
	TableBytes    int64 `json:"tab,omitempty"`
	ProducerBytes int64 `json:"prod,omitempty"`
}

// Range is the offsets [Base, End).
type Range struct{ Base, End int64 }

// DamageError reports that part of a segment object cannot be read.
type DamageError struct {
	Key string
	// Position is where in the object the bad chunk or section begins.
	Position int64
	// Base and End are the offsets that are unreadable as a result. They are
	// equal if no record is affected.
	Base, End int64
	// Recorded says that the object is intact and lists the offsets as lost
	// before it was written. Otherwise the object's own bytes are bad, and a
	// good copy of it would bring the offsets back.
	Recorded bool
	Reason   string
}

func (e *DamageError) Error() string {
	if e.Recorded {
		return fmt.Sprintf("object %s: offsets [%d, %d) were damaged before they were uploaded; read on from %d",
			e.Key, e.Base, e.End, e.End)
	}
	lost := ""
	if e.Base < e.End {
		lost = fmt.Sprintf(", so offsets [%d, %d) are unreadable", e.Base, e.End)
	}
	return fmt.Sprintf("object %s is damaged at byte %d (%s)%s; run tierlog verify", e.Key, e.Position, e.Reason, lost)
}
