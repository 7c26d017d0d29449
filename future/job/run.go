package job

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"sync"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
)

var errTimeLimit = fault.Timeout("job: time limit reached")

// run is the resource's [Runner]. It gives the function what every backend needs
// around it: decoding, encoding, the time limit, and errors that are safe to show.
func (r *Resource[In, Out]) run(ctx context.Context, t Task) {
	if ctx.Err() != nil {
		return
	}
	ctx = r.withFields(ctx, t.Fields)
	t.Attempt = max(t.Attempt, 1)

	// The function and the time limit race to end the run. The loser waits in Do,
	// so the backend has been told when the runner returns.
	var once sync.Once
	limited := ctx
	if r.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		limited, cancel = context.WithTimeoutCause(ctx, r.cfg.Timeout, errTimeLimit)
		defer cancel()
		// A timer of its own, as the limit holds after a cancellation too.
		defer time.AfterFunc(r.cfg.Timeout, func() { once.Do(func() { fail(ctx, &t, errTimeLimit) }) }).Stop()
	}

	fault.Call(limited, r.jobName,
		func(ctx context.Context) (json.RawMessage, error) { return r.call(ctx, &t) },
		func(result json.RawMessage, err error) {
			once.Do(func() {
				// What the function returned once it was told to stop may be partial.
				switch stopped := context.Cause(limited); {
				case stopped == nil:
					r.settle(ctx, &t, result, err)
				case errors.Is(stopped, errTimeLimit):
					fail(ctx, &t, errTimeLimit)
				}
			})
		})
}

func (r *Resource[In, Out]) call(ctx context.Context, t *Task) (json.RawMessage, error) {
	j, decoded := t.decoded.(*Job[In])
	if !decoded {
		j = new(Job[In])
		if err := unmarshal(t.Input, &j.Input); err != nil {
			return nil, retry.Permanent(fmt.Errorf("decoding the input: %w", err))
		}
	}
	j.ID, j.Scope, j.Params, j.Attempt, j.progress = t.ID, t.Scope, maps.Clone(t.Params), t.Attempt, t.Progress
	out, err := r.fn(ctx, j)
	if err != nil {
		return nil, err
	}
	result, err := json.Marshal(&out) // by address, for a MarshalJSON on *Out
	if err != nil {
		return nil, retry.Permanent(fmt.Errorf("encoding the result: %w", err))
	}
	return result, nil
}

// settle tells the backend what follows from the function's return.
func (r *Resource[In, Out]) settle(ctx context.Context, t *Task, result json.RawMessage, err error) {
	policy := r.cfg.Retry
	policy.Attempts = cmp.Or(policy.Attempts, t.Defaults.Attempts, 1)
	policy.Base, policy.Max = cmp.Or(policy.Base, t.Defaults.Base), cmp.Or(policy.Max, t.Defaults.Max)
	if t.Retry == nil {
		policy.Attempts = 1
	}
	verdict := err
	if p, _ := errors.AsType[*Problem](err); p != nil && !mayPass(p.Status) {
		verdict = retry.Permanent(err)
	}
	// Next hears of a success too, which earns for the policy's budget.
	switch wait, again := policy.Next(ctx, t.Attempt, verdict); {
	case err == nil:
		t.Finish(result, nil)
	case again:
		slog.WarnContext(ctx, "asynckit: job failed, and will run again",
			"job_kind", t.Kind, "job_id", t.ID, "attempt", t.Attempt, "wait", wait, "error", err)
		t.Retry(wait)
	default:
		fail(ctx, t, err)
	}
}

// mayPass reports whether a status says that a later attempt may succeed.
func mayPass(status int) bool {
	switch status {
	case http.StatusRequestTimeout, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	}
	return false
}

func fail(ctx context.Context, t *Task, err error) {
	t.Finish(nil, problem.From(err))
	logHidden(ctx, "asynckit: job failed", err, "job_kind", t.Kind, "job_id", t.ID, "attempt", t.Attempt)
}

// logHidden logs an error whose text the client does not get, unless it is a
// panic, which is already logged.
func logHidden(ctx context.Context, msg string, err error, args ...any) {
	shown, _ := errors.AsType[*Problem](err)
	_, panicked := errors.AsType[*fault.PanicError](err)
	if !panicked && (shown == nil || problem.From(err).Status >= 500) {
		slog.ErrorContext(ctx, msg, append(args, "error", err)...)
	}
}
