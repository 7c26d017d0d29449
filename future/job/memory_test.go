package job_test

import (
	"context"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/future/job/jobtest"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
	"github.com/asynckit/asynckit/mdc"
)

func TestConformanceOnAnExecutorThatPassesItsCallersContextOn(t *testing.T) {
	jobtest.Run(t, func(_ *testing.T, l jobtest.Limits) job.Backend {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: l.Workers})
		careless := executorFunc(func(ctx context.Context, task func(context.Context)) error {
			return pool.Submit(ctx, func(context.Context) { task(ctx) })
		})
		return job.NewMemory(job.MemoryConfig{Executor: careless, MaxJobs: l.MaxJobs, Retention: l.Retention})
	})
}

func sleepy(context.Context, *job.Job[any]) (any, error) {
	time.Sleep(time.Minute)
	return nil, nil
}

// postLater posts on a goroutine, and returns once that is blocked or done.
func postLater(ctx context.Context, h http.Handler, key, body string) <-chan *httptest.ResponseRecorder {
	reply := make(chan *httptest.ResponseRecorder, 1)
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/jobs", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	go func() { reply <- serve(h, r) }()
	synctest.Wait()
	return reply
}

func TestDuplicatesWaitForTheExecutorsAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := make(chan error)
		m := job.NewMemory(job.MemoryConfig{Name: "m", Executor: executorFunc(func(ctx context.Context, task func(context.Context)) error {
			if err := <-answers; err != nil {
				return err
			}
			return inline(ctx, task)
		})})
		h := route(job.Config[any]{Backend: m}, sleepy)
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		first := postLater(t.Context(), h, "k", `"refused"`)
		gone, second, third := postLater(impatient, h, "k", `1`), postLater(t.Context(), h, "k", `1`), postLater(t.Context(), h, "k", `1`)

		problemOf(t, <-gone, http.StatusGatewayTimeout)
		assert.Equal(t, job.Stats{Name: "m", Waiting: 3, Stored: 1, OldestWait: time.Second}, m.Stats())
		answers <- &fault.RefusedError{Name: "pool", Reason: bulkhead.ErrFull, Delay: 7 * time.Second}
		w := <-first
		problemOf(t, w, http.StatusServiceUnavailable)
		assert.Equal(t, "7", w.Header().Get("Retry-After"))

		answers <- nil
		synctest.Wait()
		assert.Equal(t, 1, len(second)+len(third), "a duplicate waits for the job, not just for its acceptance")
		assert.Equal(t, poll(t, h, <-second).ID, poll(t, h, <-third).ID)
		assert.Equal(t, job.Stats{Name: "m", Stored: 1, Rejected: 1, Completed: 1}, m.Stats())
	})
}

func TestABlockedSubmission(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := job.NewMemory(job.MemoryConfig{Executor: bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: -1, WhenFull: bulkhead.Wait})})
		h := route(job.Config[any]{Backend: m}, sleepy)
		running := post(h, "", "")

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := m.Submit(ctx, job.Submission{Ref: job.Ref{Kind: "test"}})
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, job.Stats{Running: 1, Stored: 1}, m.Stats())

		blocked, duplicate := postLater(t.Context(), h, "k", ""), postLater(t.Context(), h, "k", "")
		go func() { assert.NoError(t, m.Close(context.Background())) }()
		problemOf(t, <-blocked, http.StatusServiceUnavailable)
		problemOf(t, <-duplicate, http.StatusServiceUnavailable)
		assert.Equal(t, job.Stats{Running: 1, Stored: 1, Rejected: 2}, m.Stats())
		assert.NoError(t, m.Close(t.Context()))
		assert.Equal(t, job.Completed, poll(t, h, running).State)
	})
}

func TestADeadContextCancelsNothing(t *testing.T) {
	m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(context.Context, func(context.Context)) error { return nil })})
	route(job.Config[any]{Backend: m}, echo)
	_, err := m.Submit(t.Context(), contested)
	require.NoError(t, err)
	_, err = m.Cancel(deadContext(), contested.Ref)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, 1, m.Stats().Queued)
}

// The last unfinished job can go without its function ever running.
func TestCloseWakesWhenAJobIsRefusedOrCancelled(t *testing.T) {
	for _, answer := range []error{assert.AnError, nil} {
		synctest.Test(t, func(t *testing.T) {
			m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(context.Context, func(context.Context)) error {
				time.Sleep(time.Second)
				return answer
			})})
			route(job.Config[any]{Backend: m}, echo)
			go func() {
				if _, err := m.Submit(t.Context(), contested); err == nil {
					_, _ = m.Cancel(t.Context(), contested.Ref)
				}
			}()
			synctest.Wait()
			_, err := m.Get(t.Context(), contested.Ref)
			assert.ErrorIs(t, err, job.ErrNotFound, "a job that may yet be refused")
			assert.NoError(t, m.Close(context.Background()))
		})
	}
}

func TestRefusalsAndDisconnectsAreNotLogged(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	h := route(job.Config[any]{Backend: job.NewMemory(job.MemoryConfig{Executor: inline, MaxJobs: 1})}, echo)
	serve(h, httptest.NewRequestWithContext(deadContext(), http.MethodPost, "/jobs", nil))
	poll(t, h, post(h, "", ""))
	problemOf(t, post(h, "", ""), http.StatusServiceUnavailable)
	assert.Empty(t, logs.String())
}

func TestAnExecutorsPanicFreesTheKey(t *testing.T) {
	m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(context.Context, func(context.Context)) error { panic("secret") })})
	problemOf(t, post(route(job.Config[any]{Backend: m}, echo), "k", ""), http.StatusInternalServerError)
	assert.Zero(t, m.Stats())
	assert.NoError(t, m.Close(deadContext()))
}

func TestCloseRunsTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := job.NewMemory(job.MemoryConfig{Executor: keyed.New[int](keyed.Config{}).Lane(0)})
		h := route(job.Config[any]{Backend: m, Timeout: 61 * time.Second}, sleepy) // time in the queue does not count
		for range 3 {
			post(h, "", "")
		}
		patient := make(chan error)
		go func() { patient <- m.Close(t.Context()) }()
		synctest.Wait()
		err := m.Close(deadContext()) // not the last to wait, so it cancels nothing
		assert.ErrorIs(t, err, context.Canceled)
		assert.ErrorContains(t, err, "3 unfinished")
		assert.NoError(t, <-patient)
		assert.Equal(t, job.Stats{Stored: 3, Completed: 3}, m.Stats())
	})
}

func TestAForcedCloseFailsWhatIsUnfinished(t *testing.T) {
	for _, closed := range []string{"backend", "executor"} {
		synctest.Test(t, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1})
			m, runs := job.NewMemory(job.MemoryConfig{Executor: pool}), 0
			h := route(job.Config[any]{Backend: m}, func(ctx context.Context, _ *job.Job[any]) (any, error) {
				runs++
				<-ctx.Done()
				return "half", nil
			})
			jobs := []*httptest.ResponseRecorder{post(h, "", ""), post(h, "", "")}
			synctest.Wait()
			assert.Error(t, map[string]func(context.Context) error{"backend": m.Close, "executor": pool.Close}[closed](deadContext()))
			assert.NoError(t, pool.Close(t.Context()))
			for _, w := range jobs {
				assert.Equal(t, &job.Problem{
					Title: "Service Unavailable", Status: 503, Code: "interrupted", Detail: "The server stopped before the job finished.",
				}, poll(t, h, w).Problem)
			}
			assert.Equal(t, 1, runs)
			assert.Empty(t, logs.String())
		})
	}
}

func TestTheTimeLimitOutlastsACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1})
		h := route(job.Config[any]{Backend: job.NewMemory(job.MemoryConfig{Executor: pool}), Timeout: time.Second}, sleepy)
		w := post(h, "", "")
		synctest.Wait()
		assert.Error(t, pool.Close(deadContext()))
		assert.NoError(t, pool.Close(t.Context()))
		assert.Equal(t, "timeout", poll(t, h, w).Problem.Code)
	})
}

func TestAJobAcceptedAfterAForcedCloseNeverRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(ctx context.Context, task func(context.Context)) error {
			time.Sleep(time.Second)
			return inline(context.WithoutCancel(ctx), task)
		})})
		reply := postLater(t.Context(), route(job.Config[any]{Backend: m}, echo), "k", "")
		assert.ErrorContains(t, m.Close(deadContext()), "1 unfinished")
		assert.Equal(t, job.Failed, statusOf(t, <-reply).State)
	})
}

func TestRoomReturnsAsJobsExpire(t *testing.T) {
	for _, cfg := range []job.MemoryConfig{{MaxJobs: 2}, {MaxBytes: 8}} {
		synctest.Test(t, func(t *testing.T) {
			cfg.Executor = inline
			h := route(job.Config[any]{Backend: job.NewMemory(cfg)}, echo)
			oldest := post(h, "", "1234   ") // only the result is kept
			time.Sleep(50 * time.Minute)
			poll(t, h, post(h, "", "1234"))
			w := post(h, "k", "1")
			problemOf(t, w, http.StatusServiceUnavailable)
			assert.Equal(t, "600", w.Header().Get("Retry-After"))
			time.Sleep(10*time.Minute - 1)
			poll(t, h, oldest)
			time.Sleep(time.Nanosecond)
			poll(t, h, post(h, "k", "2"))
		})
	}
	h := route(job.Config[any]{Backend: job.NewMemory(job.MemoryConfig{Executor: inline, Retention: math.MaxInt64})}, echo)
	assert.Greater(t, poll(t, h, post(h, "", "")).ExpiresAt.Year(), 2300)
}

func TestLogFieldsReachTheJob(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	slog.SetDefault(slog.New(mdc.NewHandler(slog.Default().Handler())))
	m := job.NewMemory(job.MemoryConfig{})
	h := route(job.Config[any]{Backend: m}, func(ctx context.Context, _ *job.Job[any]) (any, error) {
		slog.InfoContext(ctx, "working")
		return nil, assert.AnError
	})
	serve(h, httptest.NewRequestWithContext(mdc.With(t.Context(), "tenant", "acme"), http.MethodPost, "/jobs", nil))
	require.NoError(t, m.Close(t.Context()))
	assert.Equal(t, 2, strings.Count(logs.String(), `"tenant":"acme"`), "its own line, and the one about its failure")
}

func TestAFinishedJobKeepsNothingOfItsRequest(t *testing.T) {
	m := job.NewMemory(job.MemoryConfig{})
	route(job.Config[any]{Backend: m}, echo)
	type key struct{}
	value, input := new([64]byte), []byte(strings.Repeat("1", 64))
	pointers := []weak.Pointer[byte]{weak.Make(&value[0]), weak.Make(&input[0])}
	_, err := m.Submit(context.WithValue(t.Context(), key{}, value), job.Submission{Ref: job.Ref{Kind: "test"}, Input: input})
	require.NoError(t, err)
	require.NoError(t, m.Close(t.Context()))
	for _, p := range pointers {
		assert.Eventually(t, func() bool { return testkit.Collected(p) }, time.Minute, time.Millisecond)
	}
	assert.Equal(t, job.Stats{Stored: 1, Completed: 1}, m.Stats())
}

// discard is a ResponseWriter that costs nothing.
type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

// operations returns the calls on a request's path, a job's run included in its submission.
func operations() map[string]func() {
	m := job.NewMemory(job.MemoryConfig{Executor: inline, Retention: time.Millisecond})
	submit, kept := route(job.Config[ReportRequest]{Backend: m}, echo), route(job.Config[ReportRequest]{}, echo)
	const text = `{"year":2026}`
	w, body := discard{}, strings.NewReader(text)
	get := httptest.NewRequest(http.MethodGet, post(kept, "k", text).Header().Get("Location"), nil)
	plain, repeat := httptest.NewRequest(http.MethodPost, "/jobs", body), httptest.NewRequest(http.MethodPost, "/jobs", body)
	repeat.Header.Set("Idempotency-Key", "k")
	return map[string]func(){
		"poll":   func() { kept.ServeHTTP(w, get) },
		"submit": func() { body.Reset(text); submit.ServeHTTP(w, plain) },
		"repeat": func() { body.Reset(text); kept.ServeHTTP(w, repeat) },
	}
}

func TestAllocations(t *testing.T) {
	for name, limit := range map[string]int{"poll": 2, "submit": 50, "repeat": 26} {
		t.Run(name, func(t *testing.T) { testkit.Allocs(t, limit, operations()[name]) })
	}
}

func BenchmarkHandler(b *testing.B) {
	for _, name := range []string{"submit", "repeat", "poll"} {
		b.Run(name, func(b *testing.B) {
			op := operations()[name]
			b.ReportAllocs()
			for b.Loop() {
				op()
			}
		})
	}
}

func TestAnExecutorsOwnErrorIsARefusal(t *testing.T) {
	backend := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(context.Context, func(context.Context)) error { return assert.AnError })})
	w := post(route(job.Config[int]{Backend: backend}, echo[int]), "key", "1")
	assert.Equal(t, "unavailable", problemOf(t, w, http.StatusServiceUnavailable).Code)
	assert.EqualValues(t, 1, backend.Stats().Rejected)
}
