package deadline

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// Call runs fn on a new goroutine, under [Within], and returns its result. If
// fn's context ends first, Call returns at once with an error that names the
// step and matches the context's cause. If it has ended already, fn is skipped.
//
// An abandoned fn runs on until it returns, and its result is dropped. So take
// permits inside fn, and return nothing from it that must be closed. Its
// context ends when it returns: read streams inside it. A panic is logged and
// becomes a [*PanicError].
func Call[T any](ctx context.Context, name string, limit time.Duration, fn func(context.Context) (T, error)) (T, error) {
	if fn == nil {
		panic("deadline: Call: fn is nil")
	}
	c := &call[T]{step: step{name: name}}
	c.ctx.Context, c.cancel = Within(ctx, name, limit)
	if c.ctx.Err() != nil {
		c.cancel()
		return c.value, c.stopped()
	}

	go c.run(fn)
	<-c.ctx.Done()

	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.settled {
		c.abandonLocked(c.stopped())
	}
	return c.value, c.err
}

type call[T any] struct {
	mu sync.Mutex
	step
	value T
}

func (c *call[T]) run(fn func(context.Context) (T, error)) {
	fault.Call(&c.ctx, c.name, fn, func(v T, err error) {
		c.mu.Lock()
		if c.returnedLocked(err) {
			c.value = v
		}
		c.mu.Unlock()
		c.cancel() // wakes Call
	})
}

var (
	abandonedTotal   atomic.Uint64
	abandonedRunning atomic.Int64
)

// Abandoned counts functions given to [Call], [Required] and [Optional] in the
// whole process. Total is how many have been overtaken by a timeout. Running is
// how many have yet to return although a timeout or a cancellation ended the
// wait for them: if it keeps rising, some function ignores its context.
func Abandoned() (total uint64, running int) {
	return abandonedTotal.Load(), int(abandonedRunning.Load())
}

// A step is a function on a goroutine, racing the end of its context. Whichever
// comes first settles it. A result counts only if the context is still live,
// so the outcome does not depend on who notices that end first.
type step struct {
	name   string
	ctx    timeouts.Scope
	cancel context.CancelFunc

	// Guarded by the owner's lock.
	settled bool
	err     error
}

// returnedLocked records the function's return, and reports whether it was in time.
func (s *step) returnedLocked(err error) bool {
	if !s.settled {
		if s.ctx.Err() == nil {
			s.settled, s.err = true, err
			return true
		}
		s.abandonLocked(s.stopped())
	}
	abandonedRunning.Add(-1)
	return false
}

// abandonLocked settles a step whose function is still running.
func (s *step) abandonLocked(err error) {
	s.settled, s.err = true, err
	abandonedRunning.Add(1)
	if fault.IsTimeout(err) {
		abandonedTotal.Add(1)
	}
}

// stopped returns the error of a step whose context has ended.
func (s *step) stopped() error {
	err := fault.ContextErr(&s.ctx)
	return &stepError{name: s.name, err: err, retried: s.ctx.Interrupted(err)}
}

// A stepError says which step err ended.
type stepError struct {
	name    string
	err     error
	retried bool // the step was abandoned in the middle of its retries
}

func (e *stepError) Error() string {
	text := e.err.Error()
	if own, ok := e.err.(*limitError); !ok || own.name != e.name { //nolint:errorlint // only its own text names the step
		text = fmt.Sprintf("deadline: %q: %s", e.name, text)
	}
	if e.retried {
		text += " (" + timeouts.ErrRetried.Error() + ")"
	}
	return text
}

func (e *stepError) Unwrap() error { return e.err }

// Is keeps a retry layer above the step from repeating the retries inside it.
func (e *stepError) Is(target error) bool { return e.retried && target == timeouts.ErrRetried }

// Timeout lets os.IsTimeout recognise a timeout.
func (e *stepError) Timeout() bool { return fault.IsTimeout(e.err) }
