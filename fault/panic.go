package fault

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
)

// errGoexit is the Value of a PanicError made for runtime.Goexit.
var errGoexit = errors.New("runtime.Goexit was called")

// A PanicError reports that a function panicked or called [runtime.Goexit].
//
// It does not unwrap to Value: a panic is a bug whatever it carries, and must
// not pass for a timeout, a refusal or an error that is safe to show.
type PanicError struct {
	Value any    // what was passed to panic; an error that says so for Goexit
	Stack []byte // the goroutine's stack at that moment
}

// Error gives the panic's value, without the stack.
func (e *PanicError) Error() string { return fmt.Sprintf("panic: %v", e.Value) }

// Recovered writes a function's abnormal exit to log, and returns it as an error.
// Where names the function. Most code can use [Call] instead.
//
// Return, panic and Goexit are three exits, and recover alone cannot tell the
// first from the last. So call it from a deferred function, behind a flag:
//
//	returned := false
//	defer func() {
//		if !returned {
//			finish(fault.Recovered(ctx, slog.Default(), "pool mail", recover()))
//		}
//	}()
//	task(ctx)
//	returned = true
//
// A nil value means Goexit: the goroutine ends once its deferred calls have run.
func Recovered(ctx context.Context, log *slog.Logger, where string, value any) *PanicError {
	if value == nil {
		value = errGoexit
	}
	err := &PanicError{Value: value, Stack: debug.Stack()}
	log.LogAttrs(ctx, slog.LevelError, "asynckit: recovered a panic",
		slog.String("in", where),
		slog.String("panic", fmt.Sprint(value)),
		slog.String("stack", string(err.Stack)))
	return err
}

// Call runs fn and passes its outcome to done, exactly once, however fn exits.
// After a Goexit, done runs while the goroutine unwinds and Call never returns.
func Call[T any](ctx context.Context, where string, fn func(context.Context) (T, error), done func(T, error)) {
	returned := false
	defer func() {
		if !returned {
			var zero T
			done(zero, Recovered(ctx, slog.Default(), where, recover()))
		}
	}()
	v, err := fn(ctx)
	returned = true
	done(v, err)
}

// Contain runs a callback whose result nobody receives, and logs its panic.
// It logs a Goexit too but cannot stop it: defer whatever must follow.
func Contain(ctx context.Context, where string, fn func()) {
	returned := false
	defer func() {
		if !returned {
			_ = Recovered(ctx, slog.Default(), where, recover())
		}
	}()
	fn()
	returned = true
}
