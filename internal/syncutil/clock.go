package syncutil

import "time"

// Inside a synctest bubble the clock starts in 2000, so readings are negative there.
var origin = time.Now()

// Now reads the monotonic clock, at half the cost of time.Now. Only the difference
// between two readings has a meaning: a reading may be negative or zero.
func Now() time.Duration { return time.Since(origin) }
