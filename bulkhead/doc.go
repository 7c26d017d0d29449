// Package bulkhead limits how much of a service one dependency can occupy.
//
// A [Bulkhead] is a fair semaphore for work that runs on the caller's goroutine.
// [Do] is the usual way to use it. A [Pool] runs work in the background, on a
// bounded number of goroutines behind a bounded queue.
//
// A permit must be held until the work really ends, not until its caller stops
// waiting. So where a timeout can abandon the work, take the permit inside the
// function that is abandoned, or run that function on a pool.
//
// An idle Bulkhead or Pool holds no goroutine, timer or channel.
package bulkhead

import (
	"errors"
	"fmt"

	"github.com/asynckit/asynckit/fault"
)

// The reasons for a refusal. They arrive in a [*RefusedError]: use [errors.Is].
var (
	ErrFull   = errors.New("bulkhead: full")
	ErrClosed = errors.New("bulkhead: closed")
)

// A RefusedError reports that a call was turned away, and its function never
// ran. It matches [ErrFull] or [ErrClosed], and is never a timeout.
type RefusedError = fault.RefusedError

// queueSize gives a configured queue size its meaning.
func queueSize(n int) int {
	if n == 0 {
		return 1024
	}
	return max(n, 0)
}

func mustBePositive(what string, n int) {
	if n < 1 {
		panic(fmt.Sprintf("bulkhead: %s must be at least 1, got %d", what, n))
	}
}
