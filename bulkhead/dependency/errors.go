package dependency

import (
	"context"
	"fmt"
	"time"
)

// A failure is the error of one attempt, with what the layers need to know about
// it. The user's hooks see only err.
type failure struct {
	err       error
	skipped   bool      // the attempt never started
	answer    bool      // the service works, and this is its reply
	final     bool      // the call must not be repeated
	blameless bool      // it says nothing about the service's health
	exchange  *exchange // for HTTP: holds the response whose status is the failure
}

func (f *failure) Error() string { return f.err.Error() }
func (f *failure) Unwrap() error { return f.err }

// asFailure returns err if it is a failure, and otherwise a new one for it.
func asFailure(err error) *failure {
	// A failure deeper in the chain belongs to another dependency that fn has called.
	if f, ok := err.(*failure); ok { //nolint:errorlint // see above
		return f
	}
	return &failure{err: err}
}

// notStarted returns the failure of an attempt that err kept from starting.
func notStarted(err error) *failure {
	return &failure{err: err, skipped: true, final: true, blameless: true}
}

// release frees the permit and the connection that f's response holds, if it has one.
func (f *failure) release() {
	if f != nil && f.exchange != nil {
		f.exchange.drain()
	}
}

// setAside is release for a failure that is to be retried. Its response stays
// readable until the retry starts.
func (f *failure) setAside() {
	if x := f.exchange; x != nil {
		x.op.retried.Store(x)
		x.setAside()
	}
}

// A timeoutError reports that an attempt ran into Config.Timeout.
type timeoutError struct {
	name  string
	limit time.Duration
	err   error // what the attempt returned after that; may be nil
}

func (e *timeoutError) Error() string {
	text := fmt.Sprintf("dependency: timed out after %v", e.limit)
	if e.name != "" {
		text = fmt.Sprintf("dependency: %q timed out after %v", e.name, e.limit)
	}
	if e.err != nil {
		text += ": " + e.err.Error()
	}
	return text
}

func (e *timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }
func (e *timeoutError) Unwrap() error        { return e.err }

// Timeout lets os.IsTimeout and url.Error recognise a timeout.
func (e *timeoutError) Timeout() bool { return true }

// timedOut reports whether Config.Timeout ended an attempt's context.
func (d *Dependency) timedOut(attempt context.Context) bool {
	return attempt.Err() != nil && context.Cause(attempt) == d.errTimeout //nolint:errorlint // a parent's cause may wrap it
}

// afterTimeout returns the error of an attempt that returned err after its timeout.
func (d *Dependency) afterTimeout(err error) error {
	if err == d.errTimeout || err == context.DeadlineExceeded { //nolint:errorlint // these add nothing to the text
		err = nil
	}
	return &timeoutError{name: d.cfg.Name, limit: d.cfg.Timeout, err: err}
}
