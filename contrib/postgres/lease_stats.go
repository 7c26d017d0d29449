package postgres

import (
	"time"

	"github.com/asynckit/asynckit/telemetry"
)

// LeaseStats is a snapshot of a [Lease]. It covers this process only, so the
// figures of several processes may be added up.
type LeaseStats struct {
	Name  string
	Slots int

	Held       int           // calls that have a slot; with one slot, 1 on the leader
	Waiting    int           // calls that have none yet
	OldestWait time.Duration // of those calls

	Granted  uint64        // calls that got a slot
	WaitTime time.Duration // what they waited for it, in all
	Rejected uint64        // calls that were refused
	Lost     uint64        // calls that lost their slot
	Failures uint64        // attempts to use the database that failed
}

// Stats returns a snapshot without asking the database.
func (l *Lease) Stats() LeaseStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.stats
	s.Name, s.Slots, s.Waiting = l.cfg.Name, l.cfg.Slots, l.waiters.Len()+l.tries.Len()
	for _, c := range l.running {
		if !c.lost {
			s.Held++
		}
	}
	if l.waiters.Len() > 0 {
		s.OldestWait = time.Since(oldest(&l.waiters).arrived)
	}
	return s
}

var _ telemetry.Source = (*Lease)(nil)

// Metrics implements [telemetry.Source] with the figures of [Lease.Stats].
func (l *Lease) Metrics() telemetry.Snapshot {
	s := l.Stats()
	return telemetry.Snapshot{Kind: "lease", Name: s.Name, Metrics: []telemetry.Metric{
		telemetry.Single(telemetry.Gauge, "slots", "{slot}", "Slots that all processes share.", float64(s.Slots)),
		telemetry.Single(telemetry.Level, "held", "{slot}", "Slots that this process holds.", float64(s.Held)),
		telemetry.Single(telemetry.Level, "waiting", "{call}", "Calls that wait for a slot.", float64(s.Waiting)),
		telemetry.Single(telemetry.Gauge, "oldest_wait", "s", "How long the oldest waiting call has waited.", s.OldestWait.Seconds()),
		telemetry.Single(telemetry.Total, "granted", "{call}", "Calls that got a slot.", float64(s.Granted)),
		telemetry.Single(telemetry.Total, "wait.time", "s", "Time that calls waited before they got a slot.", s.WaitTime.Seconds()),
		telemetry.Single(telemetry.Total, "rejected", "{call}", "Calls that were refused.", float64(s.Rejected)),
		telemetry.Single(telemetry.Total, "lost", "{call}", "Calls that lost their slot while they ran.", float64(s.Lost)),
		telemetry.Single(telemetry.Total, "failures", "{attempt}", "Attempts to use the database that failed.", float64(s.Failures)),
	}}
}
