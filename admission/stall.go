package admission

import (
	"math"
	"time"
)

const (
	minStall     = 100 * time.Millisecond
	stallCeiling = 1024 // requests in flight, past which a stall lets in one at a time
)

// A stall is a time in which the limit is reached and nothing finishes, so there
// is no latency to go by. The service is frozen, or new and slow, or full of long
// polls, and only more requests can tell which. So a stall parks those in flight
// and lets in a surge of others, larger each time, up to a ceiling that bounds
// what a frozen service is given. The surge fades as requests finish again.
type stall struct {
	active time.Duration // the last admission, sample or stall
	last   time.Duration // the last stall
	step   int           // how many requests that one let in
	surge  int           // added to the limit
}

// stallTime is how long nothing may finish before the service has stalled.
func (l *limiter) stallTime() time.Duration {
	if l.fixed {
		return math.MaxInt64
	}
	return max(minStall, 3*l.span())
}

// unstall makes room if the service, which is full, has stalled.
// It reports whether it did so below the ceiling.
func (l *limiter) unstall(now time.Duration, inFlight int) bool {
	s := &l.stall
	if now-s.active < l.stallTime() {
		return false
	}
	size, room := l.wholeSize(), stallCeiling-inFlight
	if l.latency > 0 {
		room = max(room, 2*size-inFlight) // a large service has a higher ceiling
	}
	if l.latency == 0 && room > 0 {
		// Nothing has ever finished, so the first guess is all that is in doubt.
		l.size += float64(min(size, room))
	} else {
		if s.last < now-3*l.stallTime() {
			s.step = (size + 1) / 2
		}
		s.step = max(1, min(4*s.step, room))
		s.surge, s.last = s.step-size, now
		l.parkAll(now)
		l.settling, l.window.start = true, now
	}
	s.active = now
	l.update()
	return room > 0
}
