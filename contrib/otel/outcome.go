package otelasync

import (
	"context"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
)

// Future calls start, and returns a future with the result of the one that start
// returns. It counts as pending until it settles; then its duration is recorded
// under its outcome.
//
// It holds a claim on start's future only for as long as it is wanted itself, so
// a timeout or a cancellation reaches the work just as it would without it. That
// is why it takes a function: a watcher beside the other consumers of a future
// would keep the work alive after they had all left.
//
// Each result that is dropped under start's context counts as late: that of a
// function whose future was cancelled or lost a race, or one that a guard turned
// down. Work that returns a timeout or a cancellation has stopped, and is not late.
func Future[T any](ctx context.Context, t *Telemetry, name string, start func(context.Context) *future.Future[T]) *future.Future[T] {
	need(t != nil, "Future", "t")
	need(start != nil, "Future", "start")
	op := t.futures.prepare(nameKey.String(name))
	f := start(op.listen(ctx))
	need(f != nil, "Future", "start's future")
	op.begin(ctx)
	return f.WhenComplete(func(_ T, err error) { op.end(ctx, outcomeOf(err)) })
}

// Guard is [guard.New] for a guard that is counted as [Future] counts. Its
// OnLate and OnTimeout remain the caller's to set.
func Guard[T any](ctx context.Context, t *Telemetry, name string, deliver func(T, error)) *guard.Guard[T] {
	need(t != nil, "Guard", "t")
	op := t.guards.prepare(nameKey.String(name))
	op.begin(ctx)
	return guard.New(op.listen(ctx), func(v T, err error) {
		op.end(ctx, outcomeOf(err))
		if deliver != nil {
			deliver(v, err)
		}
	})
}

// Func returns fn, with each call counted as pending while it runs and then timed
// under its outcome. It fits the function of a parallel map or stream, and a
// loader's fetch. A panic is recorded as an error, and goes on.
func Func[T, U any](t *Telemetry, name string, fn func(context.Context, T) (U, error)) func(context.Context, T) (U, error) {
	need(t != nil, "Func", "t")
	need(fn != nil, "Func", "fn")
	labelled := t.calls.prepare(nameKey.String(name))
	return func(ctx context.Context, in T) (U, error) {
		op, outcome := *labelled, asynchttp.Failed
		op.began = time.Now()
		op.begin(ctx)
		defer func() { op.end(ctx, outcome) }()
		out, err := fn(ctx, in)
		outcome = outcomeOf(err)
		return out, err
	}
}

// Hook returns stop, timed, for a shutdown coordinator's Add. A hook that is still
// running when its context ends is recorded at that moment, since it may never
// return. A panic is recorded as an error, and goes on.
func Hook(t *Telemetry, name string, stop func(context.Context) error) func(context.Context) error {
	need(t != nil, "Hook", "t")
	need(stop != nil, "Hook", "stop")
	return func(ctx context.Context) error {
		began := time.Now()
		var once sync.Once
		record := func(outcome asynchttp.Outcome) {
			once.Do(func() {
				if err := fault.ContextErr(ctx); err != nil {
					outcome = outcomeOf(err)
				}
				t.hookTime.Record(ctx, time.Since(began).Seconds(), labels(nameKey.String(name), outcomeKey.String(outcome.String())))
			})
		}
		unwatch := context.AfterFunc(ctx, func() { record(asynchttp.TimedOut) })
		defer unwatch()
		defer record(asynchttp.Failed) // unless stop returns
		err := stop(ctx)
		record(outcomeOf(err))
		return err
	}
}

// operations are the instruments that futures, guards, calls and requests each have.
type operations struct {
	pending  metric.Int64UpDownCounter
	duration metric.Float64Histogram
	late     metric.Int64Counter
}

func (t *Telemetry) operations(kind, noun string) operations {
	return operations{
		pending: handled(t.meter.Int64UpDownCounter("asynckit."+kind+".pending",
			metric.WithUnit("{"+noun+"}"), metric.WithDescription("The "+noun+"s that have begun and not ended."))),
		duration: t.histogram(kind+".duration", "Time from the beginning of a "+noun+" to its end."),
		late: handled(t.meter.Int64Counter("asynckit."+kind+".late",
			metric.WithUnit("{result}"), metric.WithDescription("Results of a "+noun+"'s work that nobody wanted any more."))),
	}
}

// An operation is one future, guard, call or request.
type operation struct {
	*operations
	began time.Time
	kvs   []attribute.KeyValue
	with  metric.MeasurementOption // of kvs
}

// prepare starts an operation's clock.
func (o *operations) prepare(kvs ...attribute.KeyValue) *operation {
	return &operation{o, time.Now(), kvs, labels(kvs...)}
}

func (op *operation) begin(ctx context.Context) { op.pending.Add(ctx, 1, op.with) }

// end returns the labels that it gave the duration.
func (op *operation) end(ctx context.Context, outcome asynchttp.Outcome) metric.MeasurementOption {
	with := labels(append(slices.Clip(op.kvs), outcomeKey.String(outcome.String()))...)
	op.duration.Record(ctx, time.Since(op.began).Seconds(), with)
	op.pending.Add(ctx, -1, op.with)
	return with
}

func (op *operation) countLate(ctx context.Context) { op.late.Add(ctx, 1, op.with) }

// listen returns a context under which dropped results are counted.
func (op *operation) listen(ctx context.Context) context.Context {
	return fault.OnLate(ctx, func(err error) {
		if outcome := outcomeOf(err); outcome != asynchttp.TimedOut && outcome != asynchttp.Canceled {
			op.countLate(ctx)
		}
		fault.ReportLate(ctx, err) // the request or the future around this one listens too
	})
}
