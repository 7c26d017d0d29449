package otelasync

import (
	"context"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/keyed"
	"github.com/asynckit/asynckit/keyed/coalesce"
	"github.com/asynckit/asynckit/telemetry"
)

// Stats is the snapshot of any primitive that [Observe] knows.
type Stats interface {
	bulkhead.Stats | bulkhead.PoolStats | keyed.Stats | admission.Stats | breaker.Stats | retry.Stats |
		dependency.Stats | coalesce.FlightStats | coalesce.LoaderStats | job.Stats
}

// Observe reports a bulkhead, a pool, a keyed executor, an admission controller,
// a breaker, a retry budget, a flight, a loader or a job backend, under its
// configured Name. A dependency is reported as its bulkhead, breaker and retry
// budget. Each collection calls Stats once.
//
// It panics if t already observes one of the same kind and name, since the
// figures of one would hide the other's. Calling stop ends the reports, frees the
// name and lets go of the primitive. It is safe to call twice, or never.
func Observe[S Stats](t *Telemetry, primitive interface{ Stats() S }) (stop func()) {
	need(t != nil, "Observe", "t")
	need(primitive != nil, "Observe", "primitive")
	return t.observe(func() []telemetry.Snapshot { return read(primitive.Stats()) }, true)
}

// ObserveSource is [Observe] for something that names its own metrics, such as a
// Kafka consumer or a PostgreSQL lease. Their modules stay out of your build
// unless you use them, which is why Observe cannot know their types.
func ObserveSource(t *Telemetry, source telemetry.Source) (stop func()) {
	need(t != nil, "ObserveSource", "t")
	need(source != nil, "ObserveSource", "source")
	return t.observe(func() []telemetry.Snapshot { return []telemetry.Snapshot{source.Metrics()} }, true)
}

// ObserveAbandoned is [Observe] for [deadline.Abandoned], which counts for the
// whole process and so has no name.
func ObserveAbandoned(t *Telemetry) (stop func()) {
	need(t != nil, "ObserveAbandoned", "t")
	return t.observe(func() []telemetry.Snapshot {
		total, running := deadline.Abandoned()
		return snapshot("deadline", "",
			count("abandoned", "{call}", "Functions overtaken by a timeout.", total),
			level("lingering", "{call}", "Functions that still run although nobody waits for them.", running))
	}, false)
}

// An identity tells one observed thing from another.
type identity struct{ kind, name string }

// observe reports what collect returns. Its first result decides which
// instruments there are. With named, each point is labelled with its source's name.
func (t *Telemetry) observe(collect func() []telemetry.Snapshot, named bool) (stop func()) {
	first := collect()
	release := t.claim(first)
	instruments := map[identity]metric.Float64Observable{}
	var all []metric.Observable
	for _, s := range first {
		for _, m := range s.Metrics {
			i := handled(t.instrument(s.Kind, m))
			instruments[identity{s.Kind, m.Name}], all = i, append(all, i)
		}
	}
	registration := handled(t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for _, s := range collect() {
			for _, m := range s.Metrics {
				i, known := instruments[identity{s.Kind, m.Name}]
				if !known {
					return fmt.Errorf("otelasync: %s %q: the metric %q was not in the first snapshot", s.Kind, s.Name, m.Name)
				}
				for _, p := range m.Points {
					o.ObserveFloat64(i, p.Value, pointLabels(p, s.Name, named))
				}
			}
		}
		return nil
	}, all...))

	return sync.OnceFunc(func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
		release()
	})
}

// claim takes the snapshots' names, all or none, and panics if one is in use.
func (t *Telemetry) claim(snapshots []telemetry.Snapshot) (release func()) {
	var claimed []identity
	release = func() {
		for _, id := range claimed {
			t.observed.Delete(id)
		}
	}
	for _, s := range snapshots {
		id := identity{s.Kind, s.Name}
		if _, taken := t.observed.LoadOrStore(id, struct{}{}); taken {
			release()
			panic(fmt.Sprintf("otelasync: %s %q is observed already: each needs a Name of its own", s.Kind, s.Name))
		}
		claimed = append(claimed, id)
	}
	return release
}

// instrument returns m's. A meter gives the same one to all who ask alike.
func (t *Telemetry) instrument(kind string, m telemetry.Metric) (metric.Float64Observable, error) {
	name, unit, description := "asynckit."+kind+"."+m.Name, metric.WithUnit(m.Unit), metric.WithDescription(m.Description)
	switch m.Type {
	case telemetry.Total:
		return t.meter.Float64ObservableCounter(name, unit, description)
	case telemetry.Level:
		return t.meter.Float64ObservableUpDownCounter(name, unit, description)
	default:
		return t.meter.Float64ObservableGauge(name, unit, description)
	}
}

func pointLabels(p telemetry.Point, name string, named bool) metric.MeasurementOption {
	var kvs []attribute.KeyValue
	if named {
		kvs = append(kvs, nameKey.String(name))
	}
	for key, value := range p.Labels {
		kvs = append(kvs, attribute.String(key, value))
	}
	return labels(kvs...)
}
