package dependency

import (
	"context"
	"time"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// An operation is what a call attempts: a function, or an HTTP request.
type operation[T any] interface {
	// attempt makes one attempt through [Dependency.protect], and sees to it that
	// the permit is released. The end of ctx stops an attempt that has not returned.
	attempt(ctx context.Context, permit *bulkhead.Permit, waited bool) (T, *failure)
	// discard frees a result that the caller will not get.
	discard(T)
}

// repeat attempts op until it succeeds or the retries end. With an error it also
// returns the failure of the last attempt that started, which the caller releases.
func repeat[T any, O operation[T]](ctx context.Context, d *Dependency, op O, hedge bool) (v T, last *failure, err error) {
	started := 0
	v, err = retry.Do(ctx, d.policy, func(ctx context.Context) (v T, _ error) {
		permit, f := d.acquire(ctx)
		switch {
		case f != nil:
		case hedge:
			var hedged bool
			v, hedged, f = withHedge(ctx, d, op, permit)
			hedge = !hedged
		default:
			v, f = op.attempt(ctx, permit, permit.Waited())
		}
		switch {
		case f == nil:
			return v, nil
		case !f.skipped:
			started++
			last = f
		case last != nil:
			// A refusal would tell the caller that nothing ran.
			last.final, f = true, last
		}
		return v, f
	})
	if f, ok := err.(*failure); ok { //nolint:errorlint // retry has added nothing to it
		err = f.err
	} else if err != nil && started == 1 && last.final && ctx.Err() == nil {
		err = last.err // the retry was refused, so there was none
	}
	return v, last, err
}

// errNoVerdict is what an attempt gives the breaker in order to count as nothing.
var errNoVerdict error = &fault.RefusedError{}

// acquire takes the permit for an attempt.
func (d *Dependency) acquire(ctx context.Context) (*bulkhead.Permit, *failure) {
	// Calls that hang may hold every permit, and the breaker must refuse without a
	// wait. Only Do gives the refusal. If it would admit a probe, go on.
	if d.breaker.State() != breaker.Closed {
		_, err := breaker.Do(ctx, d.breaker, func(context.Context) (none struct{}, _ error) { return none, errNoVerdict })
		if err != errNoVerdict { //nolint:errorlint // Do returns it as it is
			return nil, notStarted(err)
		}
	}
	permit, err := d.bulkhead.TryAcquire(ctx, d.cfg.Wait)
	if err != nil {
		return nil, notStarted(err)
	}
	if permit.Waited() && d.tooLate(ctx) {
		permit.Release()
		return nil, notStarted(&fault.RefusedError{Name: d.cfg.Name, Reason: bulkhead.ErrFull})
	}
	return permit, nil
}

// protect calls run if the breaker allows it, and has the breaker count the outcome.
// Waited says whether the call had to queue before this attempt.
func (d *Dependency) protect(ctx context.Context, waited bool, run func() (f *failure, timedOut bool)) (f *failure) {
	ran := false
	_, err := breaker.Do(ctx, d.breaker, func(ctx context.Context) (none struct{}, _ error) {
		var timedOut bool
		var began time.Duration
		if waited {
			began = syncutil.Now()
		}
		if f, timedOut = run(); waited && f == nil {
			d.usual.add(syncutil.Now() - began)
		}
		ran = true
		switch {
		case timedOut:
			return none, d.errTimeout
		case waited && expired(ctx), f != nil && f.blameless:
			// After a wait, it may be our own queue that used up the caller's time.
			return none, errNoVerdict
		case f != nil:
			return none, f
		}
		return none, nil
	})
	if !ran {
		return notStarted(err)
	}
	return f
}

// expired reports whether ctx has ended, or its deadline has passed and it is about to.
func expired(ctx context.Context) bool {
	at, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(at) <= 0
}
