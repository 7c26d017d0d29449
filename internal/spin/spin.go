// Package spin keeps a core off contended memory for a moment.
package spin

// Pause does nothing for about a microsecond, without giving up the core.
//
// Two cores that take turns at one cache line are several times slower than one
// core alone. If the one that lost a race stands back, both finish sooner.
// A contended sync.Mutex does the same.
func Pause() {
	for range 3000 {
		continue
	}
}
