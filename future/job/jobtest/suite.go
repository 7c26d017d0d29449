package jobtest

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
)

var suite = []struct {
	name string
	run  func(*fixture)
}{
	{"a job is queued, runs and completes", lifecycle},
	{"what a caller sends arrives unchanged", fidelity},
	{"a failure shows only its problem", failures},
	{"the time limit holds when ignored", timeLimit},
	{"a cancellation holds when ignored", cancellation},
	{"callers and kinds are kept apart", scopes},
	{"racing duplicates are one job", duplicates},
	{"a full backend refuses and forgets nothing", full},
	{"a finished job expires", expiry},
	{"a dead context submits nothing", deadContext},
	{"Close waits and refuses", closing},
	{"Close gives up", forcedClose},
	{"a kind is registered once", registration},
	{"what a stopped function returns is no result", halfResult},
	{"Go and HTTP share their jobs", fromGo},
	{"a failure is retried, if the backend can", retries},
	{"a retry holds no worker, if the backend can retry", waitingRetry},
	{"log fields reach the job, if the backend keeps them", logFields},
	{"a repeat is not validated, if the backend is a Finder", repeatIsNotValidated},
}

func lifecycle(f *fixture) {
	f.limits.Workers = 1
	r, g := f.gated(config{})
	first := r.submit("", `1`)
	ctx := g.running()
	second := r.submit("", `2`)
	f.equal("the second job", r.get(second).State, job.Queued)
	f.equal("a queued job has started", !second.StartedAt.IsZero(), false)

	f.eventually("progress", func() bool { return r.get(first).Progress == 0.25 })
	f.equal("the first job", r.get(first).State, job.Running)
	f.equal("the job's context after its request", ctx.Err(), nil)
	f.eventually("the stats", func() bool {
		s := f.backend.Stats()
		return s.Running == 1 && s.Queued == 1 && s.Stored == 2 && s.OldestWait > 0
	})

	g.release()
	f.equal("the second result", string(r.await(second, job.Completed).Result), `2`)
	done := r.await(first, job.Completed)
	f.equal("the first result", string(done.Result), `1`)
	f.equal("a completed job's problem", done.Problem, (*job.Problem)(nil))
	f.equal("a completed job's progress", done.Progress, 0.0)
	f.equal("CreatedAt", done.CreatedAt, first.CreatedAt)
	f.equal("times in order", !done.StartedAt.Before(done.CreatedAt) && !done.FinishedAt.Before(done.StartedAt), true)
	f.equal("the time kept", done.ExpiresAt.Sub(done.FinishedAt), f.limits.Retention)
	f.equal("cancelling a completed job", r.cancel(first).body, done.body)
	f.idle()
	f.equal("Stats.Completed", f.backend.Stats().Completed, uint64(2))
}

func fidelity(f *fixture) {
	const odd = "\x00\xff'\"\\;"
	user := odd + strings.Repeat("é", 5000)
	r := f.route(config{Params: func(*http.Request) map[string]string { return map[string]string{odd: odd, "": ""} }},
		func(_ context.Context, j *input) (any, error) {
			return []any{j.ID, j.Scope == user, len(j.Params) == 2 && j.Params[odd] == odd, j.Input}, nil
		}).as(user)
	for i, body := range []string{`null`, `{"z":12345678901234567890123,"a":[1.10,"\u0000é"]}`, `"` + strings.Repeat("x", 500_000) + `"`} {
		j := r.await(r.submit(fmt.Sprint(odd, i), body), job.Completed)
		f.equal("the result", string(j.Result), fmt.Sprintf(`[%q,true,true,%s]`, j.ID, body))
	}
}

func failures(f *fixture) {
	f.limits.Workers = 1 // a failure that cost its worker would stall the next job
	shown := &job.Problem{Type: "urn:funds", Title: "No funds", Status: http.StatusConflict, Detail: "short\x00", Code: "funds"}
	hidden := job.Problem{Title: "Internal Server Error", Status: http.StatusInternalServerError, Code: "internal"}
	cases := []struct {
		fn   func() (any, error)
		want job.Problem
	}{
		{func() (any, error) { return "secret", fmt.Errorf("secret: %w", shown) }, *shown},
		{func() (any, error) { return nil, errors.New("secret") }, hidden},
		{func() (any, error) { return nil, context.Canceled }, hidden},
		{func() (any, error) { return map[string]float64{"secret": math.NaN()}, nil }, hidden},
		{func() (any, error) { panic("secret") }, hidden},
		{func() (any, error) { runtime.Goexit(); return nil, nil }, hidden},
		{func() (any, error) { panic(shown) }, hidden},
	}
	r := f.route(config{Retry: retry.Policy{Attempts: 1}}, func(_ context.Context, j *input) (any, error) { return cases[j.Input[0]-'0'].fn() })
	for i, c := range cases {
		j := r.await(r.submit(fmt.Sprint(i), fmt.Sprint(i)), job.Failed)
		f.equal("the problem", *j.Problem, c.want)
		f.equal("inner text in "+j.body, strings.Contains(j.body, "secret"), false)
		f.equal("a repeat of a failed job", r.submit(fmt.Sprint(i), fmt.Sprint(i)).body, j.body)
	}
	f.idle()
	f.equal("runs", int(r.runs.Load()), len(cases))
	f.equal("Stats.Failed", f.backend.Stats().Failed, uint64(len(cases)))
}

func timeLimit(f *fixture) {
	r, g := f.gated(config{Timeout: 20 * time.Millisecond})
	j := r.await(r.submit("", `1`), job.Failed)
	f.equal("the problem's status", j.Problem.Status, http.StatusGatewayTimeout)
	f.equal("the cause is a timeout", errors.Is(f.ended(g.running()), context.DeadlineExceeded), true)
	f.equal("Stats.Running while the function goes on", f.backend.Stats().Running, 1)
	g.release()
	f.idle()
	f.equal("the job after its late result", r.get(j).body, j.body)
}

func cancellation(f *fixture) {
	f.limits.Workers = 1
	r, g := f.gated(config{})
	running := r.submit("k", `1`)
	ctx := g.running()
	queued := r.submit("", `2`)

	f.equal("the queued job", r.cancel(queued).State, job.Canceled)
	running = r.cancel(running)
	f.equal("the running job", running.State, job.Canceled)
	f.equal("the cause is a cancellation", errors.Is(f.ended(ctx), context.Canceled), true)
	f.equal("a second DELETE", r.cancel(running).body, running.body)

	g.release()
	r.await(r.submit("", `3`), job.Completed) // it queued behind the others
	f.equal("the job after its late result", r.get(running).body, running.body)
	f.equal("a repeat of a cancelled job", r.submit("k", `1`).body, running.body)
	f.equal("runs", r.runs.Load(), int32(2))
	f.equal("Stats.Canceled", f.backend.Stats().Canceled, uint64(2))
}

func scopes(f *fixture) {
	r, g := f.gated(config{})
	other := f.route(config{Kind: "other"}, echo)
	j := r.submit("k", `1`)
	ctx := g.running()
	absent := r.get(reply{Record: job.Record{ID: "job_" + strings.Repeat("A", 26)}})
	f.equal("an unknown job", absent.code, http.StatusNotFound)

	for _, stranger := range []route{r.as("bob"), r.as("Ann"), other} {
		f.equal("a stranger's GET", stranger.get(j).body, absent.body)
		f.equal("a stranger's DELETE", stranger.cancel(j).body, absent.body)
		f.equal("a stranger's key gives the job", stranger.submit("k", `2`).ID == j.ID, false)
	}
	f.equal("the job's context", ctx.Err(), nil)
	g.release()
	r.await(j, job.Completed)
}

// race makes n calls at once, and returns the replies.
func race(n int, call func(i int) reply) []reply {
	replies, start := make([]reply, n), make(chan struct{})
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			<-start
			replies[i] = call(i)
		})
	}
	close(start)
	wg.Wait()
	return replies
}

func duplicates(f *fixture) {
	r := f.route(config{}, echo)
	keys, bodies := []string{`k`, `"k"`}, []string{`{"a":1,"b":2}`, `{ "b": 2, "a": 1 }`, `{"a":1.0,"b":2}`}
	replies := race(100, func(i int) reply { return r.post(keys[i%2], bodies[i%3]) })
	for _, j := range replies {
		f.equal("the answer", j.code, http.StatusAccepted)
		f.equal("Location", j.location, replies[0].location)
	}
	done := r.await(replies[0], job.Completed)
	f.equal("a repeat of a completed job", r.submit("k", bodies[0]).body, done.body)
	f.equal("another payload", r.post("k", `{"a":1,"b":3}`).code, http.StatusUnprocessableEntity)
	f.equal("runs", r.runs.Load(), int32(1))

	codes := map[int]int{}
	for _, j := range race(20, func(i int) reply { return r.post("contested", fmt.Sprint(i)) }) {
		codes[j.code]++
	}
	f.equal("the answers to 20 payloads with one key", fmt.Sprint(codes), "map[202:1 422:19]")
	keyless := r.submit("", `1`)
	f.equal("two jobs without a key are one", r.submit("", `1`).ID == keyless.ID, false)
}

func full(f *fixture) {
	f.limits.MaxJobs = 3
	r := f.route(config{}, echo)
	kept := map[string]reply{}
	for i, j := range race(20, func(i int) reply { return r.post(fmt.Sprint(i), `1`) }) {
		if j.code != http.StatusServiceUnavailable {
			kept[fmt.Sprint(i)] = r.await(j, job.Completed)
		}
	}
	f.equal("jobs accepted", len(kept), 3)
	// No duplicate may be shown a job that is about to be refused.
	for _, j := range race(20, func(i int) reply { return r.post("late", fmt.Sprint(i%2)) }) {
		f.equal("a new job when full", j.code, http.StatusServiceUnavailable)
	}
	for key, j := range kept {
		f.equal("a repeat when full", r.submit(key, `1`).body, j.body)
	}
	_, err := f.backend.Submit(f.Context(), submission())
	f.equal("the error matches ErrFull", errors.Is(err, job.ErrFull), true)
	f.equal("Stats.Rejected", f.backend.Stats().Rejected, uint64(17+20+1))
}

func submission() job.Submission {
	return job.Submission{Ref: job.Ref{Kind: "test", Scope: "ann", ID: "job_" + strings.Repeat("B", 26)}, Input: []byte(`1`)}
}

func expiry(f *fixture) {
	f.limits.MaxJobs, f.limits.Retention = 1, 100*time.Millisecond
	r, g := f.gated(config{})
	j := r.submit("k", `1`)
	f.equal("a new job when full", r.post("refused", `1`).code, http.StatusServiceUnavailable)
	time.Sleep(2 * f.limits.Retention)
	f.equal("a repeat of a job that outlasts the retention", r.submit("k", `1`).ID, j.ID)

	gone := func(j reply) func() bool { return func() bool { return r.get(j).code == http.StatusNotFound } }
	released := time.Now()
	g.release()
	f.eventually("the job to expire", gone(j))
	f.equal("kept for the retention", time.Since(released) >= f.limits.Retention, true)
	f.equal("cancelling an expired job", r.cancel(j).code, http.StatusNotFound)

	f.eventually("the key's second job to expire", gone(r.submit("k", `"another payload"`)))
	f.eventually("room for the refused key", func() bool { return r.post("refused", `2`).code == http.StatusAccepted })
}

func deadContext(f *fixture) {
	f.route(config{}, echo)
	dead, cancel := context.WithCancel(f.Context())
	cancel()
	_, err := f.backend.Submit(dead, submission())
	f.equal("the error is a cancellation", errors.Is(err, context.Canceled), true)
	_, err = f.backend.Get(f.Context(), submission().Ref)
	f.equal("the job is absent", errors.Is(err, job.ErrNotFound), true)
	f.equal("an idle Close on a dead context", f.backend.Close(dead), nil)
}

func closing(f *fixture) {
	r, g := f.gated(config{})
	j := r.submit("k", `1`)
	ctx := g.running()
	closed := make(chan error, 1)
	go func() { closed <- f.close(patience) }()
	f.eventually("a refusal", func() bool { return r.post("", `2`).code == http.StatusServiceUnavailable })
	_, err := f.backend.Submit(f.Context(), submission())
	_, refused := errors.AsType[*job.RefusedError](err)
	f.equal("the error is the refusal ErrClosed", refused && errors.Is(err, job.ErrClosed), true)
	f.equal("a repeat while closing", r.submit("k", `1`).ID, j.ID)
	f.equal("the job's context while closing", ctx.Err(), nil)
	f.equal("calls of Close that have returned", len(closed), 0)

	g.release()
	f.equal("Close", <-closed, nil)
	f.equal("the job after Close", r.get(j).State, job.Completed)
}

func forcedClose(f *fixture) {
	f.limits.Workers = 1
	r, g := f.gated(config{})
	running := r.submit("", `1`)
	ctx := g.running()
	r.submit("", `2`)
	f.equal("the error is a timeout", errors.Is(f.close(0), context.DeadlineExceeded), true)
	f.equal("the cause is a cancellation", errors.Is(f.ended(ctx), context.Canceled), true)
	f.equal("Close while the function goes on fails", f.close(0) != nil, true)
	f.equal("DELETE after Close finishes the job", r.cancel(running).State.Finished(), true)
	g.release()
	f.equal("a later Close", f.close(patience), nil)
	f.equal("runs", r.runs.Load(), int32(1))
}

func registration(f *fixture) {
	f.route(config{}, echo)
	s := submission()
	s.Kind = "unknown"
	_, err := f.backend.Submit(f.Context(), s)
	f.equal("the error names the kind", strings.Contains(fmt.Sprint(err), s.Kind), true)

	defer func() { f.equal("the panic names the kind", strings.Contains(fmt.Sprint(recover()), `"test"`), true) }()
	f.route(config{}, echo)
}
