package future

import (
	"context"
	"runtime/pprof"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/work"
)

// An Executor runs tasks; a bulkhead's pool and a keyed executor's lane are two.
//
// If Submit returns an error the task never runs, and otherwise it is called
// exactly once. The context bounds only the wait for room: the task's context
// has its values but not its cancellation.
type Executor interface {
	Submit(ctx context.Context, task func(context.Context)) error
}

// Inline is an [Executor] that runs each task inside Submit, for deterministic tests.
type Inline struct{}

// Submit runs task, unless ctx has ended. A panic in task is logged, not returned.
func (Inline) Submit(ctx context.Context, task func(context.Context)) error {
	need(task != nil, "Inline.Submit", "task")
	if err := fault.ContextErr(ctx); err != nil {
		return err
	}
	fault.Contain(ctx, "future.Inline", func() { task(context.WithoutCancel(ctx)) })
	return nil
}

// Go calls fn on a new goroutine, and returns a future of its result.
//
// The context that fn gets ends with ctx, when the future is cancelled, and when
// fn returns. If it ends before fn starts, fn is skipped and the future fails.
// Once fn runs, the end of ctx leaves the future waiting for it; if fn then
// returns the bare ctx.Err(), the future's error also tells the cause.
//
// A value that fn returns after the future was cancelled is dropped. One that
// must be closed goes through a [Promise] instead.
func Go[T any](ctx context.Context, fn func(context.Context) (T, error)) *Future[T] {
	need(fn != nil, "Go", "fn")
	if err := fault.ContextErr(ctx); err != nil {
		return Failed[T](err)
	}
	f := new(Future[T])
	call := work.NewCall(ctx, "future.Go", fn, receiver[T]{f})
	f.work = &call.Context
	go call.Run()
	return f
}

// GoOn is [Go] on an executor. It blocks for as long as ex.Submit does, and a
// refusal fails the future. So does the end of ctx while the task is queued.
//
// The context that fn gets also ends with the executor's task context, and
// carries its values.
func GoOn[T any](ctx context.Context, ex Executor, fn func(context.Context) (T, error)) *Future[T] {
	need(ex != nil, "GoOn", "ex")
	need(fn != nil, "GoOn", "fn")
	if err := fault.ContextErr(ctx); err != nil {
		return Failed[T](err)
	}
	f := new(Future[T])
	call := work.NewCall(ctx, "future.GoOn", fn, receiver[T]{f})
	f.work = &call.Context
	call.Submit(ctx, ex)
	return f
}

// A receiver settles a future from a call.
type receiver[T any] struct{ f *Future[T] }

func (r receiver[T]) Returned(ctx context.Context, v T, err error) {
	if r.f.finish(v, err) {
		return
	}
	fault.ReportLate(ctx, err)
	if err == nil {
		work.Drop(ctx, v)
	}
}

func (r receiver[T]) Skipped(err error) { r.f.fail(err).run() }

// ThenOn is [Then] on an executor: once f has succeeded, it runs fn as [GoOn]
// does. Until then ctx plays no part.
//
// It waits for room on a goroutine of its own, so it never blocks the caller or
// the goroutine that settles f, and promises no order among its tasks. On
// [Inline] it runs in order, as Then does.
func ThenOn[T, U any](ctx context.Context, ex Executor, f *Future[T], fn func(context.Context, T) (U, error)) *Future[U] {
	need(ctx != nil, "ThenOn", "ctx")
	need(ex != nil, "ThenOn", "ex")
	need(fn != nil, "ThenOn", "fn")
	s := new(thenOn[T, U])
	return s.attach("ThenOn", s, f, handOff[T, U]{ctx, ex, fn})
}

type handOff[T, U any] struct {
	ctx context.Context
	ex  Executor
	fn  func(context.Context, T) (U, error)
}

type thenOn[T, U any] struct{ stage[T, U, handOff[T, U]] }

func (s *thenOn[T, U]) fire(*edge) queue {
	from, h, due := s.takeSuccess()
	if from == nil {
		return due
	}
	if err := fault.ContextErr(h.ctx); err != nil {
		return s.fail(err)
	}
	ctx := new(work.Context) // bounds the wait for room as well as fn
	ctx.Init(h.ctx)
	if !s.lockPending() {
		return queue{}
	}
	s.work = ctx
	s.mu.Unlock()
	return h.start(ctx, from.value, &s.Future)
}

// start sets fn off to settle out, and returns what is due if it already has.
func (h handOff[T, U]) start(ctx context.Context, v T, out *Future[U]) queue {
	fn := func(ctx context.Context) (U, error) { return h.fn(ctx, v) }
	switch h.ex.(type) {
	case Inline, *Inline:
		// Settling out from inside the call would nest the rest of the chain in it.
		var r recorder[U]
		work.NewCall(ctx, "future.ThenOn", fn, &r).Run()
		return out.settle(r.value, r.err)
	}
	go func() {
		pprof.SetGoroutineLabels(h.ctx) // not those of whoever settled the source
		work.NewCall(ctx, "future.ThenOn", fn, receiver[U]{out}).Submit(h.ctx, h.ex)
	}()
	return queue{}
}

// A recorder keeps the outcome of a call.
type recorder[T any] struct {
	value T
	err   error
}

func (r *recorder[T]) Returned(_ context.Context, v T, err error) { r.value, r.err = v, err }
func (r *recorder[T]) Skipped(err error)                          { r.err = err }
