// Package otelasync reports asynckit's primitives and requests to OpenTelemetry.
//
// [Observe] reads a primitive's Stats whenever metrics are collected, and costs
// the primitive nothing in between. What Stats cannot tell comes from wrappers:
// [Executor] and [Keyed] time tasks, [Future] and [Guard] count outcomes and late
// results, [Func] times the items of a parallel map or the batches of a loader,
// [Hook] times a step of the shutdown, and [Observer] measures and
// traces the requests of package asynchttp.
//
// Metrics are labelled by name, route and outcome. Each name is a time series, so
// it must come from the program's text, never from a key, an id or a path.
package otelasync

import (
	"context"
	"errors"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/asynchttp"
)

const (
	scope = "github.com/asynckit/asynckit/contrib/otel"

	nameKey    = attribute.Key("asynckit.name") // as in the workers' pprof labels
	outcomeKey = attribute.Key("asynckit.outcome")
)

// Config configures a [Telemetry]. The zero value is ready to use.
type Config struct {
	// MeterProvider receives the metrics. Nil means the global one, which may
	// also be set later.
	MeterProvider metric.MeterProvider
	// TracerProvider receives the spans of an [Observer]. Nil means that of the
	// span that the request already has, or else the global one.
	TracerProvider trace.TracerProvider
	// Propagator is the format in which [Propagator] carries a trace. Nil means
	// W3C Trace Context together with the global propagator, if one is set.
	Propagator propagation.TextMapPropagator
}

// A Telemetry holds the instruments. Make one with [New] and share it: it is safe
// for concurrent use, has no goroutine, and needs no closing.
type Telemetry struct {
	meter   metric.Meter
	tracers trace.TracerProvider          // may be nil
	format  propagation.TextMapPropagator // may be nil

	futures, guards, calls, requests operations
	requestSuspend, requestWait      metric.Float64Histogram
	taskWait, taskWork, hookTime     metric.Float64Histogram

	observed sync.Map // of identity to struct{}
}

// New returns a Telemetry. Here and in the rest of the package, an error from a
// provider goes to [otel.Handle].
func New(cfg Config) *Telemetry {
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	t := &Telemetry{meter: cfg.MeterProvider.Meter(scope), tracers: cfg.TracerProvider, format: cfg.Propagator}
	t.futures = t.operations("future", "future")
	t.guards = t.operations("guard", "guard")
	t.calls = t.operations("call", "call")
	t.requests = t.operations("http", "request")
	t.requestSuspend = t.histogram("http.suspend.duration", "Time until a request's function had started its work, admission included.")
	t.requestWait = t.histogram("http.wait.duration", "Time for which a request waited for its work.")
	t.taskWait = t.histogram("executor.wait.duration", "Time from the call of Submit to the start of the task.")
	t.taskWork = t.histogram("executor.work.duration", "Time for which a task ran.")
	t.hookTime = t.histogram("shutdown.hook.duration", "Time that a shutdown hook took.")
	return t
}

// histogram returns one for durations. The SDK's own buckets suit milliseconds;
// these reach from a hand-off between goroutines to past the default timeouts.
func (t *Telemetry) histogram(name, description string) metric.Float64Histogram {
	return handled(t.meter.Float64Histogram("asynckit."+name,
		metric.WithUnit("s"),
		metric.WithDescription(description),
		metric.WithExplicitBucketBoundaries(0.0001, 0.0005, 0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)))
}

// handled reports a provider's error. What comes with one is still safe to use.
func handled[T any](v T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return v
}

func labels(kvs ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(kvs...))
}

// outcomeOf sorts a result into the outcomes of a request, so that every metric
// uses the same five words.
func outcomeOf(err error) asynchttp.Outcome {
	_, refused := errors.AsType[*fault.RefusedError](err)
	switch {
	case err == nil:
		return asynchttp.Succeeded
	case fault.IsTimeout(err):
		return asynchttp.TimedOut
	case refused:
		return asynchttp.Refused
	case errors.Is(err, context.Canceled):
		return asynchttp.Canceled
	}
	return asynchttp.Failed
}

// need panics unless the argument of op was given.
func need(given bool, op, arg string) {
	if !given {
		panic("otelasync: " + op + ": " + arg + " is nil")
	}
}
