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
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/keyed"
)

// Stats is the snapshot of any primitive that [Observe] knows.
type Stats interface {
	bulkhead.Stats | bulkhead.PoolStats | keyed.Stats | admission.Stats | breaker.Stats | retry.Stats | job.Stats
}

// Observe reports a bulkhead, a pool, a keyed executor, an admission controller,
// a breaker, a retry budget or a job backend, under its configured Name. Each
// collection calls its Stats once.
//
// It panics if t already observes one of the same kind and name, since the
// figures of one would hide the other's. Calling stop ends the reports, frees the
// name and lets go of the primitive. It is safe to call twice, or never.
func Observe[S Stats](t *Telemetry, primitive interface{ Stats() S }) (stop func()) {
	need(t != nil, "Observe", "t")
	need(primitive != nil, "Observe", "primitive")
	src, _ := read(primitive.Stats())
	return t.observe(src, func() []reading {
		_, readings := read(primitive.Stats())
		return readings
	}, nameKey.String(src.name))
}

// ObserveAbandoned is [Observe] for [deadline.Abandoned], which counts for the
// whole process and so has no name.
func ObserveAbandoned(t *Telemetry) (stop func()) {
	need(t != nil, "ObserveAbandoned", "t")
	return t.observe(source{kind: "deadline"}, func() []reading {
		total, running := deadline.Abandoned()
		return []reading{
			count("abandoned", "{call}", "Functions overtaken by a timeout.", total),
			level("lingering", "{call}", "Functions that still run although nobody waits for them.", running),
		}
	})
}

// A source is something observed. Its kind is the namespace of its metrics.
type source struct{ kind, name string }

// observe reports what collect returns, which is always the same figures in the
// same order.
func (t *Telemetry) observe(src source, collect func() []reading, kvs ...attribute.KeyValue) (stop func()) {
	if _, taken := t.observed.LoadOrStore(src, struct{}{}); taken {
		panic(fmt.Sprintf("otelasync: %s %q is observed already: each needs a Name of its own", src.kind, src.name))
	}
	var instruments []metric.Observable
	for _, r := range collect() {
		instruments = append(instruments, handled(r.instrument(t.meter, src.kind)))
	}
	with := labels(kvs...)
	registration := handled(t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		for i, r := range collect() {
			o.ObserveFloat64(instruments[i].(metric.Float64Observable), r.value, with)
		}
		return nil
	}, instruments...))

	return sync.OnceFunc(func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
		t.observed.Delete(src)
	})
}
