package otelasync

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/keyed"
)

// Executor returns ex, timing how long each task waits and how long it runs. The
// wait begins with the call of Submit, so it includes any wait for room.
//
// Contexts, errors and panics pass through as they are. A refused task is not
// timed: [Observe] counts those.
func Executor(t *Telemetry, name string, ex future.Executor) future.Executor {
	need(t != nil, "Executor", "t")
	need(ex != nil, "Executor", "ex")
	return executor{ex, newStopwatch(t, name)}
}

type executor struct {
	next  future.Executor
	watch *stopwatch
}

func (e executor) Submit(ctx context.Context, task func(context.Context)) error {
	return e.next.Submit(ctx, e.watch.time(task))
}

// A KeyedExecutor is a [keyed.Executor] whose tasks are timed. Its Flush, Close
// and Stats are the executor's own.
type KeyedExecutor[K comparable] struct {
	*keyed.Executor[K]
	watch *stopwatch
}

// Keyed is [Executor] for a keyed executor. All keys share one time series.
func Keyed[K comparable](t *Telemetry, name string, ex *keyed.Executor[K]) *KeyedExecutor[K] {
	need(t != nil, "Keyed", "t")
	need(ex != nil, "Keyed", "ex")
	return &KeyedExecutor[K]{ex, newStopwatch(t, name)}
}

// Submit is [keyed.Executor.Submit], timed.
func (e *KeyedExecutor[K]) Submit(ctx context.Context, key K, task func(context.Context)) error {
	return e.Executor.Submit(ctx, key, e.watch.time(task))
}

// Lane is [keyed.Executor.Lane], timed.
func (e *KeyedExecutor[K]) Lane(key K) future.Executor {
	return executor{e.Executor.Lane(key), e.watch}
}

// A stopwatch times the tasks of one executor.
type stopwatch struct {
	wait, work metric.Float64Histogram
	with       []metric.RecordOption // made once, or each Record would allocate it
}

func newStopwatch(t *Telemetry, name string) *stopwatch {
	return &stopwatch{t.taskWait, t.taskWork, []metric.RecordOption{labels(nameKey.String(name))}}
}

func (s *stopwatch) time(task func(context.Context)) func(context.Context) {
	need(task != nil, "Submit", "task")
	submitted := time.Now()
	return func(ctx context.Context) {
		waited := time.Since(submitted)
		s.wait.Record(ctx, waited.Seconds(), s.with...)
		defer func() { s.work.Record(ctx, (time.Since(submitted) - waited).Seconds(), s.with...) }()
		task(ctx)
	}
}
