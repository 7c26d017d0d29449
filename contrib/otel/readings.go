package otelasync

import (
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/keyed"
)

// read turns a snapshot into readings. A figure that means the same in two
// primitives has the same name in both.
func read[S Stats](stats S) (src source, readings []reading) {
	switch s := any(stats).(type) {
	case bulkhead.Stats:
		src, readings = source{"bulkhead", s.Name}, []reading{
			level("limit", "{permit}", "Permits that may be held at once.", s.Limit),
			level("active", "{permit}", "Permits held.", s.InUse),
			waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected), waits(s.Waits), waitTime(s.WaitTime),
		}
	case bulkhead.PoolStats:
		src, readings = source{"pool", s.Name}, []reading{
			level("limit", "{task}", "Tasks that may have a worker at once.", s.Workers),
			level("inline", "{task}", "Tasks that their submitters are running.", s.Inline),
			active(s.Running), queued(s.Queued), waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected),
		}
	case keyed.Stats:
		src, readings = source{"keyed", s.Name}, []reading{
			level("key.count", "{key}", "Keys with an unfinished task.", s.Keys),
			active(s.Running), queued(s.Queued), waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected),
		}
	case admission.Stats:
		src, readings = source{"admission", s.Name}, []reading{
			level("limit", "{request}", "Requests that may be in flight at once.", s.Limit),
			level("active", "{request}", "Requests in flight.", s.InFlight),
			{gauge, "latency", "s", "Time for which tickets have lately been held.", s.Latency.Seconds()},
			waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected), waits(s.Waits), waitTime(s.WaitTime),
		}
	case breaker.Stats:
		src, readings = source{"breaker", s.Name}, []reading{
			{gauge, "state", "", "0 if closed, 1 if half open, 2 if open.", severity[s.State]},
			level("window.size", "{call}", "Calls in the window.", s.Calls),
			level("window.failed", "{call}", "Calls in the window that failed.", s.Failures),
			level("window.slow", "{call}", "Calls in the window that were slow.", s.Slow),
			count("opened", "{opening}", "Times that the breaker has opened.", s.Opened),
			rejected(s.Rejected),
		}
	case retry.Stats:
		src, readings = source{"retry", s.Name}, []reading{
			level("available", "{retry}", "Retries that the budget would allow now.", s.Available),
			count("allowed", "{retry}", "Retries and hedges allowed.", s.Retries),
			rejected(s.Rejected),
		}
	case job.Stats:
		src, readings = source{"job", s.Name}, []reading{
			level("stored", "{job}", "Jobs that count against the limit, finished ones included.", s.Stored),
			count("completed", "{job}", "Jobs that succeeded.", s.Completed),
			count("failed", "{job}", "Jobs that failed.", s.Failed),
			count("cancelled", "{job}", "Jobs that were cancelled.", s.Canceled),
			active(s.Running), queued(s.Queued), waiting(s.Waiting), oldestWait(s.OldestWait), rejected(s.Rejected),
		}
	}
	return src, readings
}

// severity orders the states so that the maximum over pods is the worst.
var severity = map[breaker.State]float64{breaker.Closed: 0, breaker.HalfOpen: 1, breaker.Open: 2}

func active(n int) reading      { return level("active", "{task}", "Tasks that are running.", n) }
func queued(n int) reading      { return level("queued", "{task}", "Tasks accepted and not started.", n) }
func waiting(n int) reading     { return level("waiting", "{call}", "Callers that wait for room.", n) }
func rejected(n uint64) reading { return count("rejected", "{call}", "Calls refused.", n) }
func waits(n uint64) reading {
	return count("waits", "{wait}", "Waits that have ended, in any way.", n)
}

func waitTime(d time.Duration) reading {
	return reading{counter, "wait.time", "s", "The total length of the waits that have ended.", d.Seconds()}
}

func oldestWait(d time.Duration) reading {
	return reading{gauge, "oldest_wait", "s", "The age of the oldest waiting caller or queued task.", d.Seconds()}
}

// A reading is one figure of a snapshot, and what its instrument needs to know.
type reading struct {
	form                    form
	name, unit, description string
	value                   float64
}

type form int

const (
	counter       form = iota // only rises
	upDownCounter             // adds up over names and pods
	gauge                     // does not add up
)

func count(name, unit, description string, n uint64) reading {
	return reading{counter, name, unit, description, float64(n)}
}

func level(name, unit, description string, n int) reading {
	return reading{upDownCounter, name, unit, description, float64(n)}
}

// instrument returns r's. A meter gives the same one to all who ask alike.
func (r reading) instrument(m metric.Meter, kind string) (metric.Observable, error) {
	name, unit, description := "asynckit."+kind+"."+r.name, metric.WithUnit(r.unit), metric.WithDescription(r.description)
	switch r.form {
	case counter:
		return m.Float64ObservableCounter(name, unit, description)
	case upDownCounter:
		return m.Float64ObservableUpDownCounter(name, unit, description)
	default:
		return m.Float64ObservableGauge(name, unit, description)
	}
}
