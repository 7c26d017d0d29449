package jobtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/mdc"
)

type request = job.Request[json.RawMessage]

// skipUnless runs a job with fields, and skips the test unless its task passes has.
func (f *fixture) skipUnless(ability string, has func(job.Task) bool) {
	f.Helper()
	tasks := make(chan job.Task, 1)
	f.backend.Register("probe", func(_ context.Context, t job.Task) {
		t.Finish(t.Input, nil)
		tasks <- t
	})
	s := submission()
	s.Kind, s.Fields = "probe", map[string]string{"a": "b"}
	_, err := f.backend.Submit(f.Context(), s)
	f.equal("submitting a probe", err, nil)
	f.eventually("the probe to run", func() bool { return len(tasks) > 0 })
	if !has(<-tasks) {
		f.Skip("the backend has no " + ability)
	}
}

func canRetry(t job.Task) bool { return t.Retry != nil }

func halfResult(f *fixture) {
	r := f.route(config{}, func(ctx context.Context, _ *input) (any, error) {
		<-ctx.Done()
		return "half", nil
	})
	j := r.submit("", `1`)
	f.eventually("the job to start", func() bool { return r.runs.Load() == 1 })
	f.equal("Close gives up", f.close(0) != nil, true)
	f.equal("a later Close", f.close(patience), nil)
	f.equal("the job has completed", r.get(j).State == job.Completed, false)
}

func fromGo(f *fixture) {
	r, g := f.gated(config{})
	ctx, cancel := context.WithTimeout(f.Context(), patience)
	defer cancel()
	first, err := r.jobs.Submit(ctx, request{Scope: "ann", Key: "k", Input: []byte(`{"a":"<","b":2}`)})
	f.equal("Submit", err, nil)
	f.equal("the job for the same key over HTTP", r.submit(`"k"`, `{"b":2.0, "a":"<"}`).ID, first.ID)
	_, err = r.jobs.Submit(ctx, request{Scope: "ann", Key: "k", Input: []byte(`1`)})
	f.equal("another payload is ErrKeyReused", errors.Is(err, job.ErrKeyReused), true)
	_, err = r.jobs.Wait(ctx, "bob", first.ID)
	f.equal("a stranger's Wait is ErrNotFound", errors.Is(err, job.ErrNotFound), true)

	cancelled, err := r.jobs.Cancel(ctx, "ann", r.submit("", `2`).ID)
	f.equal("Cancel", err, nil)
	f.equal("the cancelled job", cancelled.State, job.Canceled)
	unowned, err := r.jobs.Submit(ctx, request{Input: []byte(`3`)})
	f.equal("Submit without a scope", err, nil)

	g.release()
	done, err := r.jobs.Wait(ctx, "", unowned.ID)
	f.equal("Wait", err, nil)
	f.equal("the result", done.Result, json.Number("3"))
}

func retries(f *fixture) {
	// The input is the attempt that succeeds.
	r := f.route(config{Retry: retry.Policy{Attempts: 3, Base: time.Millisecond}}, func(_ context.Context, j *input) (any, error) {
		if string(j.Input) != strconv.Itoa(j.Attempt) {
			return nil, &job.Problem{Status: http.StatusBadGateway, Detail: fmt.Sprint("attempt ", j.Attempt)}
		}
		return j.Attempt, nil
	})
	f.skipUnless("retries", canRetry)
	lucky, unlucky := r.submit("", `3`), r.submit("", `4`)
	f.equal("the result", string(r.await(lucky, job.Completed).Result), `3`)
	f.equal("the problem", r.await(unlucky, job.Failed).Problem.Detail, "attempt 3")
	f.idle()
	f.equal("runs", r.runs.Load(), int32(6))
	f.equal("Stats.Failed", f.backend.Stats().Failed, uint64(1))
}

func waitingRetry(f *fixture) {
	f.limits.Workers = 1
	r := f.route(config{Retry: retry.Policy{Attempts: 2, Max: time.Hour}}, func(_ context.Context, j *input) (any, error) {
		if j.SetProgress(0.5); string(j.Input) == `1` {
			return nil, &job.Problem{Status: http.StatusTooManyRequests, RetryAfter: time.Hour}
		}
		return nil, nil
	})
	f.skipUnless("retries", canRetry)
	waiting := r.submit("", `1`)
	f.eventually("the first attempt", func() bool { return r.runs.Load() == 1 })
	r.await(r.submit("", `2`), job.Completed)
	waiting = r.get(waiting)
	f.equal("the job that waits", waiting.State, job.Queued)
	f.equal("it shows the failed attempt", waiting.Problem != nil || waiting.Progress != 0 || !waiting.StartedAt.IsZero(), false)
	f.eventually("Stats.Queued", func() bool { return f.backend.Stats().Queued == 1 })
	f.equal("cancelling it", r.cancel(waiting).State, job.Canceled)
	f.equal("runs", r.runs.Load(), int32(2))
}

func logFields(f *fixture) {
	r := f.route(config{}, func(ctx context.Context, _ *input) (any, error) { return fmt.Sprint(mdc.Attrs(ctx)), nil })
	f.skipUnless("fields", func(t job.Task) bool { return t.Fields != nil })
	req := request{Scope: "ann", Key: "k", Input: []byte(`1`)}
	first, err := r.jobs.Submit(mdc.With(f.Context(), "request_id", "first", "n", 7), req)
	f.equal("Submit", err, nil)
	again, err := r.jobs.Submit(mdc.With(f.Context(), "request_id", "second"), req)
	f.equal("a repeat with other fields", err, nil)
	f.equal("its job", again.ID, first.ID)
	f.equal("the fields", string(r.await(reply{Record: job.Record{ID: first.ID}}, job.Completed).Result), `"[request_id=first n=7]"`)
}

func repeatIsNotValidated(f *fixture) {
	var validations atomic.Int32
	r := f.route(config{Validate: func(*http.Request, json.RawMessage) error {
		if validations.Add(1) > 1 {
			return &job.Problem{Status: http.StatusBadRequest, Detail: "The balance is too low."}
		}
		return nil
	}}, echo)
	if _, ok := f.backend.(job.Finder); !ok {
		f.Skip("the backend is no Finder")
	}
	paid := r.await(r.submit("k", `80`), job.Completed)
	f.equal("a repeat", r.submit("k", `80`).body, paid.body)
	f.equal("another payload", r.post("k", `90`).code, http.StatusUnprocessableEntity)
	f.equal("validations", validations.Load(), int32(1))
	f.equal("a new key", r.post("other", `80`).code, http.StatusBadRequest)
}
