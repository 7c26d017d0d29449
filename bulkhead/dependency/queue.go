package dependency

import (
	"context"
	"sync/atomic"
	"time"
)

const (
	// usualSamples is about how many attempts the usual time rests on.
	usualSamples = 8
	// timeMargin is how many times the usual time a caller must have left. The
	// attempts that ran out of time are not in the mean, so it is on the short side.
	timeMargin = 2
)

// A usualTime is a moving mean of how long the attempts take that had to queue and
// then succeeded. Attempts that found a free permit pay nothing for it.
type usualTime struct{ mean atomic.Int64 }

// add may lose a sample to another that comes at the same instant, which does no harm.
func (u *usualTime) add(took time.Duration) {
	if mean := time.Duration(u.mean.Load()); mean > 0 {
		took = mean + (took-mean)/usualSamples
	}
	u.mean.Store(int64(took))
}

// tooLate reports whether a caller that has queued for its permit should pass it on.
//
// The queue is first come, first served. If it is longer than the callers'
// deadlines, every permit would go to a caller whose time is nearly up, and the
// service would work at full speed for answers that nobody gets.
func (d *Dependency) tooLate(ctx context.Context) bool {
	at, ok := ctx.Deadline()
	return ok && time.Until(at) < timeMargin*time.Duration(d.usual.mean.Load()) && d.bulkhead.Stats().Waiting > 0
}
