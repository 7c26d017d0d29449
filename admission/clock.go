package admission

import "time"

// A clock turns readings of the system's clock into times that start near zero
// and never go back. Readings are taken before the lock, so they arrive slightly
// out of order, and they jump when a controller enters a testing/synctest bubble.
type clock struct{ origin, now time.Duration }

func (c *clock) advance(reading time.Duration) time.Duration {
	if reading-c.origin < c.now-time.Hour {
		c.origin = reading - c.now
	}
	c.now = max(c.now, reading-c.origin)
	return c.now
}

// The limiter multiplies times by rates, so it keeps them as seconds.

func seconds(d time.Duration) float64 { return float64(d) * 1e-9 }

// duration is the inverse of seconds, up to an hour.
func duration(s float64) time.Duration { return time.Duration(min(s, 3600)*1e9 + 0.5) }

// instant stands in for a time of zero where it would be a divisor.
const instant = 1e-9
