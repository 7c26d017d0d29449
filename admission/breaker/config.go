package breaker

import (
	"cmp"
	"fmt"
	"time"
)

// Config configures a [Breaker]. The zero Config opens when half of the last
// 100 calls, and at least 20, have failed; stays open for 10 s; and closes
// after 3 good probes.
type Config struct {
	// Name appears in refusals and in Stats.
	Name string

	// Window is how many of the latest calls are judged. 0 means 100, or
	// MinCalls if that is more.
	Window int
	// MinCalls is how many calls the window must hold before the breaker can
	// open. 0 means 20, or Window if that is less.
	MinCalls int
	// FailureRate is the share of failed calls, up to 1, that opens the
	// breaker. 0 means 0.5.
	FailureRate float64
	// SlowCall is the duration from which a call is slow. It counts as slow from
	// the moment that it has run so long, whether it then succeeds, fails, hangs
	// or is cancelled. 0 means that calls are not timed.
	SlowCall time.Duration
	// SlowRate is the share of slow calls, up to 1, that opens the breaker.
	// 0 means 0.5.
	SlowRate float64

	// OpenFor is how long the breaker refuses every call before it probes.
	// 0 means 10 s; negative means that it probes at once.
	OpenFor time.Duration
	// Probes is how many calls may run at once while it is half open, and how
	// many must succeed to close it. One that fails or is slow reopens it.
	// 0 means 3.
	Probes int
	// ProbeTimeout is how long a probe keeps its slot, so that hung probes
	// cannot keep the breaker half open for ever. The probe is not stopped,
	// and its result still counts. 0 means 30 s.
	ProbeTimeout time.Duration

	// IsFailure reports whether an error is the dependency's fault. If not, as
	// for "no such account", the call counts as a success. Nil means that every
	// error is, except one marked with retry.Permanent that is neither a timeout
	// nor a retry that gave up. It is not asked about a call whose context has
	// ended, nor about one that counts as nothing: see [Do]. Its panic is logged
	// and is a failure.
	IsFailure func(err error) bool
	// OnStateChange, if not nil, is told of every change, one at a time and in
	// order. It runs on a goroutine that is using the breaker, with no lock
	// held, and may call the breaker. Its panic is only logged.
	OnStateChange func(from, to State)
}

// filled checks c, and returns it with its defaults applied.
func (c Config) filled() Config {
	notNegative("Window", c.Window)
	notNegative("MinCalls", c.MinCalls)
	notNegative("SlowCall", c.SlowCall)
	notNegative("Probes", c.Probes)
	notNegative("ProbeTimeout", c.ProbeTimeout)
	isShare("FailureRate", c.FailureRate)
	isShare("SlowRate", c.SlowRate)

	c.Window = cmp.Or(c.Window, max(100, c.MinCalls))
	c.MinCalls = cmp.Or(c.MinCalls, min(20, c.Window))
	if c.MinCalls > c.Window {
		panic(fmt.Sprintf("breaker: Config.MinCalls must be at most Window (%d), got %d", c.Window, c.MinCalls))
	}
	c.FailureRate = cmp.Or(c.FailureRate, 0.5)
	c.SlowRate = cmp.Or(c.SlowRate, 0.5)
	c.OpenFor = max(cmp.Or(c.OpenFor, 10*time.Second), 0)
	c.Probes = cmp.Or(c.Probes, 3)
	c.ProbeTimeout = cmp.Or(c.ProbeTimeout, 30*time.Second)
	return c
}

func notNegative[N int | time.Duration](field string, n N) {
	if n < 0 {
		panic(fmt.Sprintf("breaker: Config.%s must not be negative, got %v", field, n))
	}
}

func isShare(field string, share float64) {
	if !(share >= 0 && share <= 1) {
		panic(fmt.Sprintf("breaker: Config.%s must be from 0 to 1, got %v", field, share))
	}
}
