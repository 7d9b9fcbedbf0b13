package pause

import "time"

// Spacing keeps tries ever further apart. Its zero value allows one at once.
type Spacing struct {
	gap  time.Duration
	next time.Time
}

// Due reports whether the next try may begin.
func (s *Spacing) Due() bool { return !time.Now().Before(s.next) }

// Tried puts the next try off: by a second at first, then by twice the last gap, up to longest.
func (s *Spacing) Tried(longest time.Duration) {
	s.gap = min(max(2*s.gap, time.Second), longest)
	s.next = time.Now().Add(s.gap)
}
