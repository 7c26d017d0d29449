package guard

import (
	"context"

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

// Context returns the context for the work. It has the values of the context
// given to [New], and ends when the guard finishes, before deliver runs.
//
// Its cause is that context's, if that ended first. It is [ErrTimeout] if the
// guard timed out, even with a fallback, or failed with a timeout, and otherwise
// [ErrCanceled]. The guard's timeout can move, so it is not the context's deadline.
func (g *Guard[T]) Context() context.Context { return &g.work }

// Go runs fn on ex, or on a new goroutine if ex is nil, and finishes the guard
// with its result, its panic or the executor's refusal. It blocks for as long as
// ex.Submit does, which is no longer than the guard is pending.
//
// If the guard finishes first, fn is skipped or its context ends, and what it
// still returns goes to [Guard.OnLate]. That context also ends when fn returns
// and with the executor's task context, whose values it carries.
func (g *Guard[T]) Go(ex Executor, fn func(context.Context) (T, error)) {
	need(fn != nil, "Go", "fn")
	if g.Outcome() != Pending {
		return
	}
	call := work.NewCall(g.Context(), "guard.Go", fn, receiver[T]{g})
	if ex == nil {
		go call.Run()
	} else {
		call.Submit(context.Background(), ex) // g watches its own context
	}
}

// A receiver finishes a guard from a call.
type receiver[T any] struct{ g *Guard[T] }

func (r receiver[T]) Returned(_ context.Context, v T, err error) { r.g.offer(v, err) }
func (r receiver[T]) Skipped(err error)                          { r.g.abort(Failed, err, always) }
