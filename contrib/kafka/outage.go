package kafka

import (
	"log/slog"
	"math/rand/v2"
	"time"
)

const (
	// outageAfter is how many different records or batches must fail, with no
	// success between them, before the consumer assumes that all would. It is
	// twice the default Workers, so that one bad moment for each is not enough.
	outageAfter = 128

	// In an outage, the time between trial calls is a twentieth of its length so
	// far, within these bounds. A short one thus ends almost without delay, and
	// a long one costs two calls a second.
	probeDivisor = 20
	minProbeGap  = 10 * time.Millisecond
	maxProbeGap  = time.Second

	failureLogGap = time.Minute
)

// An outage is the state in which every call fails. Each record's own backoff is
// not enough then: a backlog of 50,000 would still make 50,000 calls at a time.
// So only trial calls of one record start, until one succeeds.
//
// It may also be just a long row of bad records, which must not hold up the good
// ones behind them. So untried records get trials of their own, and every other
// one of those goes to the newest.
type outage struct {
	failures int    // since the last success
	streak   uint64 // rises at each success that follows a failure
	began    time.Time
	newest   bool // the next untried record is the newest one

	nextRetry, nextUntried time.Time
}

func (o *outage) on() bool { return o.failures >= outageAfter }

func (o *outage) failed() {
	if o.failures++; o.failures == outageAfter {
		o.began, o.newest = time.Now(), true
		o.nextRetry = o.began.Add(minProbeGap)
		o.nextUntried = o.nextRetry
	}
}

func (o *outage) succeeded() {
	if o.failures > 0 {
		o.failures = 0
		o.streak++
	}
}

// probeLocked claims a lane for a trial call, if one is due.
func (c *Consumer) probeLocked() *lane {
	o, now := &c.outage, time.Now()
	wait := maxProbeGap
	for _, next := range []*time.Time{&o.nextUntried, &o.nextRetry} {
		if now.Before(*next) {
			wait = min(wait, next.Sub(now))
			continue
		}
		untried := next == &o.nextUntried
		if p, i := c.pickLocked(untried, untried && o.newest); p != nil {
			*next = now.Add(min(max(now.Sub(o.began)/probeDivisor, minProbeGap), maxProbeGap))
			o.newest = o.newest != untried
			return p.claimLocked(i)
		}
	}
	c.wakeLocked(wait)
	return nil
}

// pickLocked returns the partition and the index of a random ready lane whose
// record is untried, or else has failed. With newest, it is its partition's last.
func (c *Consumer) pickLocked(untried, newest bool) (picked *partition, index int) {
	partitions := 0
	for _, p := range c.partitions {
		best, lanes := -1, 0
		for i, l := range p.ready {
			if (l.head.failure == nil) != untried || !p.mayStartLocked(l.head) {
				continue
			}
			if lanes++; best < 0 || newest && l.offset > p.ready[best].offset || !newest && rand.N(lanes) == 0 {
				best = i
			}
		}
		if best < 0 {
			continue
		}
		if partitions++; rand.N(partitions) == 0 {
			picked, index = p, best
		}
	}
	return picked, index
}

// A failureLog writes an error at the first failure, and then each minute for as
// long as records are failing.
type failureLog struct {
	timer *time.Timer // nil while nothing fails
	last  []any       // the latest failure
}

// noteFailureLocked records a failure, and reports whether to call logFailures now.
func (c *Consumer) noteFailureLocked(it *item, err error) bool {
	f := &c.failureLog
	f.last = []any{"topic", it.p.topic, "partition", it.p.number, "offset", it.offset, "error", err}
	if f.timer != nil {
		return false
	}
	f.timer = time.AfterFunc(failureLogGap, func() {
		c.mu.Lock()
		failing := c.failingLocked() > 0
		if failing {
			f.timer.Reset(failureLogGap)
		} else {
			f.timer = nil
		}
		c.mu.Unlock()
		if failing {
			c.logFailures()
		}
	})
	return true
}

func (c *Consumer) logFailures() {
	c.mu.Lock()
	args := append([]any{"records", c.failingLocked()}, c.failureLog.last...)
	c.mu.Unlock()
	c.log(slog.LevelError, "records are failing and will be retried", args...)
}

func (c *Consumer) failingLocked() (n int) {
	for _, p := range c.partitions {
		n += p.failing
	}
	return n
}
