// Package jobtest is the conformance suite for implementations of [job.Backend].
package jobtest

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynckit/asynckit/future/job"
)

// Limits are the settings that a test needs of its backend. None is zero.
type Limits struct {
	Workers   int           // jobs of one kind that run at once; at least 200 more must be able to queue
	MaxJobs   int           // jobs of one kind that are kept, finished or not
	Retention time.Duration // how long a job is kept once it has finished
}

// Run tests a backend through the handlers of package job, in parallel subtests.
// Each calls open once for an empty backend, and closes it. The tests use real
// time, and wait up to a minute for anything that is due.
//
// The tests of retries, log fields and [job.Finder] are skipped for a backend
// that does not offer them.
func Run(t *testing.T, open func(*testing.T, Limits) job.Backend) {
	for _, test := range suite {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			f := &fixture{T: t, open: open, limits: Limits{Workers: 4, MaxJobs: 1000, Retention: time.Hour}}
			test.run(f)
		})
	}
}

const patience = time.Minute

// A fixture is one test's backend, and its client's view of it.
type fixture struct {
	*testing.T
	open    func(*testing.T, Limits) job.Backend
	limits  Limits // may be changed until the first route is made
	backend job.Backend
}

// A route is one kind of job, whose input and result are any JSON.
type route struct {
	*fixture
	jobs *job.Resource[json.RawMessage, any]
	user string
	runs *atomic.Int32
}

type (
	config   = job.Config[json.RawMessage]
	input    = job.Job[json.RawMessage]
	function = func(context.Context, *input) (any, error)
)

func (f *fixture) route(cfg config, fn function) route {
	if f.backend == nil {
		f.backend = f.open(f.T, f.limits)
		f.Cleanup(func() { f.equal("Close", f.close(patience), nil) })
	}
	if cfg.Kind == "" {
		cfg.Kind = "test"
	}
	cfg.Backend = f.backend
	cfg.Scope = func(r *http.Request) string { return r.Header.Get("User") }
	runs := new(atomic.Int32)
	return route{f, job.New(cfg, func(ctx context.Context, j *input) (any, error) {
		runs.Add(1)
		return fn(ctx, j)
	}), "ann", runs}
}

func (f *fixture) close(wait time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	return f.backend.Close(ctx)
}

func (f *fixture) equal(what string, got, want any) {
	f.Helper()
	if got != want {
		f.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (f *fixture) eventually(what string, holds func() bool) {
	f.Helper()
	for start := time.Now(); !holds(); time.Sleep(5 * time.Millisecond) {
		f.equal("in time for "+what, time.Since(start) < patience, true)
	}
}

// A reply is a response, with its body decoded if that is a status.
type reply struct {
	job.Record
	code     int
	location string
	body     string
}

func (r route) as(user string) route {
	r.user = user
	return r
}

// send makes a request whose context ends as it is answered, as a server's does.
func (r route) send(method, path, key, body string) reply {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	req := httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	req.Header.Set("User", r.user)
	if key != "" {
		req.Header.Set("Idempotency-Key", key)
	}
	w := httptest.NewRecorder()
	r.jobs.ServeHTTP(w, req)
	got := reply{code: w.Code, location: w.Header().Get("Location"), body: w.Body.String()}
	if w.Code < http.StatusBadRequest {
		_ = json.Unmarshal(w.Body.Bytes(), &got.Record) // a bad body fails the test's checks
	}
	return got
}

func (r route) post(key, body string) reply { return r.send(http.MethodPost, "/jobs", key, body) }
func (r route) get(j reply) reply           { return r.send(http.MethodGet, "/jobs/"+j.ID, "", "") }
func (r route) cancel(j reply) reply        { return r.send(http.MethodDelete, "/jobs/"+j.ID, "", "") }

// submit posts a job that must be accepted.
func (r route) submit(key, body string) reply {
	r.Helper()
	j := r.post(key, body)
	r.equal("the answer to a submission, "+j.body, j.code, http.StatusAccepted)
	r.equal("Location", j.location, "/jobs/"+j.ID)
	return j
}

// await polls a job until it has finished, which must be in the given state.
func (r route) await(j reply, want job.State) reply {
	r.Helper()
	r.eventually("the job to finish", func() bool {
		j = r.get(j)
		r.equal("the answer to a poll", j.code, http.StatusOK)
		return j.State.Finished()
	})
	r.equal("the state of "+j.body, j.State, want)
	return j
}

func echo(_ context.Context, j *input) (any, error) { return j.Input, nil }

// A gate is a job function that ignores its context and waits to be released.
type gate struct {
	f       *fixture
	started chan context.Context
	release context.CancelFunc
}

func (f *fixture) gated(cfg config) (route, gate) {
	released, release := context.WithCancel(f.Context())
	g := gate{f, make(chan context.Context, 100), release}
	return f.route(cfg, func(ctx context.Context, j *input) (any, error) {
		j.SetProgress(0.25)
		select {
		case g.started <- ctx:
		default: // no test asks about so many
		}
		<-released.Done()
		j.SetProgress(0.75)
		return j.Input, nil
	}), g
}

// running waits for a job to start, and returns its context.
func (g gate) running() context.Context {
	g.f.Helper()
	g.f.eventually("the job to start", func() bool { return len(g.started) > 0 })
	return <-g.started
}

// ended waits for a job's context to end, and returns the cause.
func (f *fixture) ended(ctx context.Context) error {
	f.Helper()
	f.eventually("the job's context to end", func() bool { return ctx.Err() != nil })
	return context.Cause(ctx)
}

func (f *fixture) idle() {
	f.Helper()
	f.eventually("every function to return", func() bool { return f.backend.Stats().Running == 0 })
}
