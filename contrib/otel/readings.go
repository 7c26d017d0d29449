package otelasync

import (
	"slices"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/keyed"
	"github.com/asynckit/asynckit/keyed/coalesce"
	"github.com/asynckit/asynckit/telemetry"
)

// read turns Stats into metrics. A figure that means the same in two
// primitives has the same name in both.
func read[S Stats](stats S) (snapshots []telemetry.Snapshot) {
	switch s := any(stats).(type) {
	case bulkhead.Stats:
		snapshots = snapshot("bulkhead", s.Name,
			level("limit", "{permit}", "Permits that may be held at once.", s.Limit),
			level("active", "{permit}", "Permits held.", s.InUse),
			waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected), waits(s.Waits), waitTime(s.WaitTime))
	case bulkhead.PoolStats:
		snapshots = snapshot("pool", s.Name,
			level("limit", "{task}", "Tasks that may have a worker at once.", s.Workers),
			level("inline", "{task}", "Tasks that their submitters are running.", s.Inline),
			active(s.Running), queued(s.Queued), waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected))
	case keyed.Stats:
		snapshots = snapshot("keyed", s.Name,
			level("key.count", "{key}", "Keys with an unfinished task.", s.Keys),
			active(s.Running), queued(s.Queued), waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected))
	case admission.Stats:
		snapshots = snapshot("admission", s.Name,
			level("limit", "{request}", "Requests that may be in flight at once.", s.Limit),
			level("active", "{request}", "Requests in flight.", s.InFlight),
			gauge("latency", "s", "Time for which tickets have lately been held.", s.Latency.Seconds()),
			waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected), waits(s.Waits), waitTime(s.WaitTime))
		snapshots[0].Metrics = append(snapshots[0].Metrics, routeMetrics(s.Routes)...)
	case breaker.Stats:
		snapshots = snapshot("breaker", s.Name,
			gauge("state", "", "0 if closed, 1 if half open, 2 if open.", severity[s.State]),
			level("window.size", "{call}", "Calls in the window.", s.Calls),
			level("window.failed", "{call}", "Calls in the window that failed.", s.Failures),
			level("window.slow", "{call}", "Calls in the window that were slow.", s.Slow),
			count("opened", "{opening}", "Times that the breaker has opened.", s.Opened),
			rejected(s.Rejected))
	case retry.Stats:
		snapshots = snapshot("retry", s.Name,
			level("available", "{retry}", "Retries that the budget would allow now.", s.Available),
			count("allowed", "{retry}", "Retries and hedges allowed.", s.Retries),
			rejected(s.Rejected))
	case dependency.Stats:
		snapshots = slices.Concat(read(s.Bulkhead), read(s.Breaker), read(s.Budget))
	case coalesce.FlightStats:
		snapshots = snapshot("flight", s.Name,
			level("active", "{call}", "Calls that have not returned.", s.InFlight),
			level("waiting", "{call}", "Callers that wait for a result.", s.Waiting),
			count("calls", "{call}", "Calls started.", s.Calls),
			count("shared", "{call}", "Callers that joined another's call.", s.Shared),
			failed(s.Failed), timedOut(s.TimedOut), abandoned(s.Abandoned), rejected(s.Rejected))
	case coalesce.LoaderStats:
		snapshots = snapshot("loader", s.Name,
			level("limit", "{batch}", "Batches that may be in flight at once.", s.MaxInFlight),
			level("active", "{batch}", "Batches in flight.", s.InFlight),
			level("waiting", "{key}", "Keys not yet sent.", s.Waiting),
			count("batches", "{batch}", "Batches sent.", s.Batches),
			count("keys", "{key}", "Keys sent.", s.Keys),
			count("shared", "{key}", "Lookups of a key that was already waiting.", s.Shared),
			failed(s.Failed), timedOut(s.TimedOut), abandoned(s.Abandoned), rejected(s.Rejected))
	case job.Stats:
		// Pods that share a database all see its jobs, but only one may add them to the sum.
		snapshots = snapshot("job", s.Name,
			level("stored", "{job}", "Jobs that count against the limit, finished ones included.", s.Stored-s.StoredElsewhere),
			count("completed", "{job}", "Jobs that succeeded.", s.Completed),
			count("failed", "{job}", "Jobs that failed.", s.Failed),
			count("cancelled", "{job}", "Jobs that were cancelled.", s.Canceled),
			active(s.Running), queued(s.Queued-s.QueuedElsewhere), waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected))
	}
	return snapshots
}

// severity orders the states so that the maximum over pods is the worst.
var severity = map[breaker.State]float64{breaker.Closed: 0, breaker.HalfOpen: 1, breaker.Open: 2}

func active(n int) telemetry.Metric { return level("active", "{task}", "Tasks that are running.", n) }
func queued(n int) telemetry.Metric {
	return level("queued", "{task}", "Tasks accepted and not started.", n)
}
func waiting(n int) telemetry.Metric {
	return level("waiting", "{call}", "Callers that wait for room.", n)
}
func rejected(n uint64) telemetry.Metric { return count("rejected", "{call}", "Calls refused.", n) }
func waits(n uint64) telemetry.Metric {
	return count("waits", "{wait}", "Waits that have ended, in any way.", n)
}

func failed(n uint64) telemetry.Metric { return count("failed", "{call}", "Calls that failed.", n) }

func timedOut(n uint64) telemetry.Metric {
	return count("timed_out", "{call}", "Calls that reached their timeout.", n)
}

func abandoned(n uint64) telemetry.Metric {
	return count("abandoned", "{call}", "Calls cancelled because all their callers left.", n)
}

func waitTime(d time.Duration) telemetry.Metric {
	return telemetry.Single(telemetry.Total, "wait.time", "s", "The total length of the waits that have ended.", d.Seconds())
}

func oldestWait(d time.Duration) telemetry.Metric {
	return gauge("oldest_wait", "s", "The age of the oldest waiting caller or queued task.", d.Seconds())
}

func snapshot(kind, name string, metrics ...telemetry.Metric) []telemetry.Snapshot {
	return []telemetry.Snapshot{{Kind: kind, Name: name, Metrics: metrics}}
}

func count(name, unit, description string, n uint64) telemetry.Metric {
	return telemetry.Single(telemetry.Total, name, unit, description, float64(n))
}

func level(name, unit, description string, n int) telemetry.Metric {
	return telemetry.Single(telemetry.Level, name, unit, description, float64(n))
}

func gauge(name, unit, description string, value float64) telemetry.Metric {
	return telemetry.Single(telemetry.Gauge, name, unit, description, value)
}
