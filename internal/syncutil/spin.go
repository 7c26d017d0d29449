package syncutil

import "sync"

// Pauses are counted in turns of an empty loop, about three to a nanosecond.
const (
	shortest = 200
	longest  = 3000
)

// Pause does nothing for about a microsecond, without giving up the core.
//
// Two cores that take turns at one cache line are several times slower than one
// core alone. If the one that lost a race stands back, both finish sooner.
func Pause() { pause(longest) }

func pause(turns int) {
	for range turns {
		continue
	}
}

// A SpinMutex is a [sync.Mutex] that retries for a few microseconds before it sleeps.
//
// A plain one sleeps at once if its core has another goroutine to run. Among
// workers that is always so, and that goroutine soon wants the same lock, so
// nearly every task would pay for putting one to sleep and waking it.
type SpinMutex struct{ sync.Mutex }

// Lock locks m.
func (m *SpinMutex) Lock() {
	for try := range 10 {
		if m.TryLock() {
			return
		}
		pause(min(shortest<<try, longest))
	}
	m.Mutex.Lock()
}
