package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
)

var errTimeLimit = fault.Timeout("job: time limit reached")

// newRunner gives fn what every backend needs around it: decoding, encoding,
// the time limit, and errors that are safe to show.
func newRunner[In, Out any](limit time.Duration, fn func(context.Context, *Job[In]) (Out, error)) Runner {
	return func(ctx context.Context, t Task) {
		if ctx.Err() != nil {
			return
		}
		// The function and the time limit race to finish the job. The loser
		// waits in Do, so Finish is over when the runner returns.
		var once sync.Once
		finish := func(result json.RawMessage, err error) {
			once.Do(func() {
				switch {
				case err == nil:
					t.Finish(result, nil)
				case ctx.Err() == nil || errors.Is(err, errTimeLimit):
					t.Finish(nil, problem.From(err))
					logHidden(ctx, "asynckit: job failed", err, "job_kind", t.Kind, "job_id", t.ID)
				}
			})
		}

		limited := ctx
		if limit > 0 {
			var cancel context.CancelFunc
			limited, cancel = context.WithTimeoutCause(ctx, limit, errTimeLimit)
			defer cancel()
			// A timer of its own, as the limit holds after a cancellation too.
			defer time.AfterFunc(limit, func() { finish(nil, errTimeLimit) }).Stop()
		}

		fault.Call(limited, "job "+t.Kind, func(ctx context.Context) (json.RawMessage, error) {
			j := &Job[In]{ID: t.ID, Scope: t.Scope, Params: t.Params, progress: t.Progress}
			if err := unmarshal(t.Input, &j.Input); err != nil {
				return nil, fmt.Errorf("decoding the input: %w", err)
			}
			out, err := fn(ctx, j)
			if err != nil {
				return nil, err
			}
			result, err := json.Marshal(&out) // by address, for a MarshalJSON on *Out
			if err != nil {
				return nil, fmt.Errorf("encoding the result: %w", err)
			}
			return result, nil
		}, func(result json.RawMessage, err error) {
			if errors.Is(context.Cause(limited), errTimeLimit) {
				err = errTimeLimit // what it returned once told to stop may be partial
			}
			finish(result, err)
		})
	}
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
