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
	metric := func(kind telemetry.Type, name, unit string, value float64, description string) telemetry.Metric {
		return telemetry.Metric{Name: name, Unit: unit, Description: description, Type: kind, Points: []telemetry.Point{{Value: value}}}
	}
	return telemetry.Snapshot{Kind: "lease", Name: s.Name, Metrics: []telemetry.Metric{
		metric(telemetry.Gauge, "slots", "{slot}", float64(s.Slots), "Slots that all processes share."),
		metric(telemetry.Level, "held", "{slot}", float64(s.Held), "Slots that this process holds."),
		metric(telemetry.Level, "waiting", "{call}", float64(s.Waiting), "Calls that wait for a slot."),
		metric(telemetry.Gauge, "oldest_wait", "s", s.OldestWait.Seconds(), "How long the oldest waiting call has waited."),
		metric(telemetry.Total, "granted", "{call}", float64(s.Granted), "Calls that got a slot."),
		metric(telemetry.Total, "wait.time", "s", s.WaitTime.Seconds(), "Time that calls waited before they got a slot."),
		metric(telemetry.Total, "rejected", "{call}", float64(s.Rejected), "Calls that were refused."),
		metric(telemetry.Total, "lost", "{call}", float64(s.Lost), "Calls that lost their slot while they ran."),
		metric(telemetry.Total, "failures", "{attempt}", float64(s.Failures), "Attempts to use the database that failed."),
	}}
}
