package breaker

// An outcome is what one call says about the dependency.
type outcome uint8

const (
	good   outcome = 0
	failed outcome = 1 << iota
	slow           // may be combined with failed
	ignored
)

// A window holds the outcomes of the latest calls.
type window struct {
	size           int
	ring           []outcome // grows to size
	oldest         int
	added          uint64
	failures, slow int
}

// add returns the place of the new outcome. Places count from 1.
func (w *window) add(o outcome) (place uint64) {
	w.added++
	w.count(o, 1)
	if len(w.ring) < w.size {
		w.ring = append(w.ring, o)
		return w.added
	}
	w.count(w.ring[w.oldest], -1)
	w.ring[w.oldest] = o
	if w.oldest++; w.oldest == w.size {
		w.oldest = 0
	}
	return w.added
}

// markFailed adds a failure to the slow call at place, and reports whether the
// window still holds that call.
func (w *window) markFailed(place uint64) bool {
	if place == 0 || w.added-place >= uint64(w.size) {
		return false
	}
	w.ring[(place-1)%uint64(w.size)] |= failed
	w.failures++
	return true
}

func (w *window) count(o outcome, n int) {
	if o&failed != 0 {
		w.failures += n
	}
	if o&slow != 0 {
		w.slow += n
	}
}

// reaches reports whether n calls are at least that share of the window.
func (w *window) reaches(n int, share float64) bool {
	// Not n >= share*len: 0.07*100 is more than 7.
	return n > 0 && float64(n)/float64(len(w.ring)) >= share
}

// spotless reports whether another good call would change nothing.
func (w *window) spotless() bool { return len(w.ring) == w.size && w.failures == 0 && w.slow == 0 }

func (w *window) clear() { *w = window{size: w.size, ring: w.ring[:0]} }
