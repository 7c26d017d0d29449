package testkit

import (
	"runtime"
	"testing"
	"weak"
)

// Allocs fails the test if fn allocates more than limit times a call. It skips
// the test under the race detector and coverage, which change the count.
func Allocs(t *testing.T, limit int, fn func()) {
	t.Helper()
	if Instrumented() {
		t.Skip("instrumented builds allocate differently")
	}
	if got := testing.AllocsPerRun(1000, fn); got > float64(limit) {
		t.Errorf("%v allocations a call, want at most %d", got, limit)
	}
}

// Collected reports whether nothing keeps p's value alive. The value must be
// over 16 bytes or hold a pointer, or it may share its block with a live one.
func Collected[T any](p weak.Pointer[T]) bool {
	// A stopped timer or an exiting goroutine may hold on for a cycle or two.
	for range 10 {
		runtime.GC()
		if p.Value() == nil {
			return true
		}
		runtime.Gosched()
	}
	return false
}

// Heap returns the bytes in use after a collection.
func Heap() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the second one empties sync.Pool
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}
