// Package future provides typed futures whose timeouts and cancellations stop
// the work behind them.
//
// A [Future] starts from [Go], [GoOn] or a [Promise]. An operator such as [Then],
// [All] or [Future.OrTimeout] returns a new future, a stage, and never writes
// into its source: one consumer's fallback does not reach another. An error
// passes through the stages unwrapped, until one of them handles it.
//
// # Where stages run
//
// Stages attached to a pending future run in the order attached, on the
// goroutine that settles it, so their functions should be quick: give slow work
// to [ThenOn]. A stage attached to a settled future runs before the operator
// returns. A pending stage costs no goroutine, and a chain of any length costs
// no stack. Recursion through settled futures, or [Promise.Complete] inside a
// stage's function, uses the caller's stack as any call does.
//
// Settling a future happens before its stages run and before [Future.Await]
// returns its result.
//
// # Cancellation
//
// A pending stage, a blocked [Future.Await] and any call of [Future.Done] each
// hold a claim on their source. A stage that settles without its source, because
// it timed out, was cancelled, lost a race or failed fast, drops its claim. If
// that was the last one, the source is cancelled, and so on up the chain to the
// context of the function given to [Go]. A future cancelled in this way fails
// with [ErrTimeout] if a later stage timed out, and otherwise with [ErrCanceled].
//
// Holding a pointer to a future is no claim. To share a future among consumers
// that come and go, hand each its own [Future.Shield].
//
// # Panics
//
// A function that panics or calls [runtime.Goexit] fails its future with a
// [*PanicError], and is logged through [log/slog]. The stages due after it still
// run; after a Goexit, on another goroutine. A nil function, future or executor
// panics in the call that was given it.
package future
