package job_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestWireFormat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := job.Config[int]{Backend: job.NewMemory(job.MemoryConfig{}), PollInterval: 2500 * time.Millisecond}
		h := route(cfg, func(_ context.Context, j *job.Job[int]) (int, error) {
			for _, fraction := range []float64{7, math.NaN(), -1} {
				j.SetProgress(fraction)
			}
			time.Sleep(time.Minute)
			return j.Input, nil
		})
		w := post(h, "", "0")
		location, id := w.Header().Get("Location"), statusOf(t, w).ID
		assert.Regexp(t, `^/jobs/job_[A-Z2-7]{26}$`, location)
		assert.Equal(t, "3", w.Header().Get("Retry-After"))
		const times = `"created_at":"2000-01-01T00:00:00Z","started_at":"2000-01-01T00:00:00Z"`

		synctest.Wait()
		w = send(h, "ann", http.MethodGet, location, "", "")
		assert.Equal(t, `{"id":"`+id+`","status":"running",`+times+`,"progress":1}`+"\n", w.Body.String())
		assert.Equal(t, "3", w.Header().Get("Retry-After"))

		time.Sleep(2 * time.Minute)
		w = send(h, "ann", http.MethodGet, location, "", "")
		assert.Equal(t, `{"id":"`+id+`","status":"completed",`+times+
			`,"finished_at":"2000-01-01T00:01:00Z","expires_at":"2000-01-01T01:01:00Z","result":0}`+"\n", w.Body.String())
		assert.Equal(t, http.Header{
			"Cache-Control": {"no-store"}, "Content-Type": {"application/json"}, "X-Content-Type-Options": {"nosniff"},
		}, w.Header())
	})
	assert.Equal(t, "1", post(route(job.Config[int]{}, echo), "", "1").Header().Get("Retry-After"))
	assert.NotPanics(t, func() { new(job.Job[int]).SetProgress(1) })
}

func TestLocationUnderAnyPrefix(t *testing.T) {
	h := route(job.Config[any]{}, echo)
	for _, c := range []struct {
		target, strip, want string
	}{
		{"/", "", "/"},
		{"/a/reports/?x=1", "", "/a/reports/"},
		{"/api/v1/reports", "/api/v1", "/api/v1/reports/"},
		{"/reports", "/reports", "/reports/"},
		{"/a%2Fb%0D%0A/é", "", "/a/b%0D%0A/%C3%A9/"},
		{"/a%2Fb/reports", "", "/a%2Fb/reports/"},
		{"http://example.com/reports", "", "/reports/"},
		{"//example.com/reports", "", "/example.com/reports/"},
		{`/\example.com`, "", "/%5Cexample.com/"},
	} {
		mounted := http.StripPrefix(c.strip, h)
		w := send(mounted, "ann", http.MethodPost, c.target, "", "")
		assert.Equal(t, c.want+poll(t, mounted, w).ID, w.Header().Get("Location"), c.target)
	}

	r, err := http.NewRequest(http.MethodPost, "/direct", nil) // no RequestURI and no Body
	require.NoError(t, err)
	assert.Regexp(t, `^/direct/job_`, serve(h, r).Header().Get("Location"))

	h = route(job.Config[any]{Location: func(_ *http.Request, id string) string { return "/outside/" + id }}, echo)
	w := post(h, "", "")
	assert.Equal(t, "/outside/"+poll(t, h, w).ID, w.Header().Get("Location"))
}

func TestMethods(t *testing.T) {
	backend := job.NewMemory(job.MemoryConfig{Executor: inline})
	h := route(job.Config[any]{Backend: backend, Scope: userOf}, echo)
	location := post(h, "", "").Header().Get("Location")

	assert.Equal(t, http.StatusOK, send(h, "ann", http.MethodHead, location, "", "").Code)
	assert.Equal(t, http.StatusOK, send(h, "ann", http.MethodGet, location+"/?x", "", "").Code)
	for _, c := range [][3]string{{"POST", location, "GET, HEAD, DELETE"}, {"PUT", location, "GET, HEAD, DELETE"}, {"PUT", "/jobs", "POST"}} {
		w := send(h, "ann", c[0], c[1], "", "")
		problemOf(t, w, http.StatusMethodNotAllowed)
		assert.Equal(t, c[2], w.Header().Get("Allow"))
	}
	for _, path := range []string{"/jobs", "/jobs/1", location + "A", location[:len(location)-1] + "%00"} {
		problemOf(t, send(h, "ann", http.MethodGet, path, "", ""), http.StatusNotFound)
		problemOf(t, send(h, "ann", http.MethodDelete, path, "", ""), http.StatusNotFound)
	}
	problemOf(t, send(h, "", http.MethodGet, location, "", ""), http.StatusUnauthorized)
	problemOf(t, send(h, "", http.MethodPost, "/jobs", "", ""), http.StatusUnauthorized)
	assert.Equal(t, 1, backend.Stats().Stored)
	assert.Equal(t, http.StatusAccepted, send(h, "ann", http.MethodPost, "/job_of_the_length_of_a_real_id", "", "").Code)
}

func TestARouteThatRequiresAKey(t *testing.T) {
	h := route(job.Config[any]{RequireKey: true}, echo)
	assert.Equal(t, "idempotency_key_missing", problemOf(t, post(h, "", ""), http.StatusBadRequest).Code)
	assert.Equal(t, "idempotency_key_invalid", problemOf(t, post(h, `""`, ""), http.StatusBadRequest).Code)
	assert.Equal(t, poll(t, h, post(h, "k", "")), poll(t, h, post(h, "k", "{}")))
}

type order struct {
	N    int64   `json:"n,omitempty"`
	Any  any     `json:"any,omitempty"`
	Item *order  `json:"item,omitempty"`
	Odd  *oddity `json:"odd,omitempty"`
}

type oddity struct{}

func (*oddity) UnmarshalJSON(text []byte) error {
	if string(text) == `"shown"` {
		return &job.Problem{Status: http.StatusBadRequest, Detail: "shown"}
	}
	return errors.New("secret")
}

func TestBodiesAsTheyAreSent(t *testing.T) {
	h := route(job.Config[order]{}, echo)
	for _, contentType := range []string{"", "application/x-www-form-urlencoded", "text/plain", "Application/JSON; charset=UTF-8"} {
		for body, want := range map[string]string{
			"":                         `{}`,
			" \r\n":                    `{}`,
			"\uFEFF{\"n\": 1}\r\n":     `{"n":1}`,
			`{"N":1,"unknown":2}`:      `{"n":1}`,
			`{"n":9007199254740993}`:   `{"n":9007199254740993}`,
			`{"any":9007199254740993}`: `{"any":9007199254740993}`,
		} {
			r := httptest.NewRequest(http.MethodPost, "/jobs", strings.NewReader(body))
			r.Header.Set("Content-Type", contentType)
			assert.Equal(t, want, string(poll(t, h, serve(h, r)).Result), "%q", body)
		}
	}
}

func TestABadBodySaysWhere(t *testing.T) {
	h := route(job.Config[order]{}, echo)
	for body, want := range map[string]string{
		"{\n \"é\": x}":             "Malformed JSON at line 2, column 7: invalid character 'x'",
		`{"n":1`:                    "Malformed JSON at line 1, column 6: unexpected end",
		`{"n":1} {"n":2}`:           "line 1, column 9: invalid character '{' after top-level value",
		`{"n":1}}`:                  "line 1, column 8",
		`n=1&m=2`:                   "line 1, column 2",
		`'{n:1}'`:                   "line 1, column 1",
		"{\"any\":\"\uFFFD\xe9\"}":  "not UTF-8 at line 1, column 10",
		"\xff\xfe{\x00}\x00":        "not UTF-8 at line 1, column 1",
		`[1]`:                       "for the body at line 1, column 1",
		"\n\n{\"item\":{\"n\":[]}}": `field "item.n" at line 3, column 14`,
		`{"n":9223372036854775808}`: `field "n"`,
		`{"n":1,"odd":1,"any":2}`:   `Wrong format for field "odd"`,
		`{"odd":"shown"}`:           "shown",
		strings.Repeat("[", 20_000): "exceeded max depth",
	} {
		p := problemOf(t, post(h, "k", body), http.StatusBadRequest)
		assert.Contains(t, p.Detail, want)
		assert.NotContains(t, p.Detail, "secret")
	}
	assert.Equal(t, http.StatusAccepted, post(h, "k", `{}`).Code, "a bad request used up the key")
	assert.Contains(t, problemOf(t, post(route(job.Config[time.Time]{}, echo), "", `"noon"`), http.StatusBadRequest).Detail, "Wrong format for a value")
	assert.Equal(t, "The body is empty.", problemOf(t, post(route(job.Config[int]{}, echo), "", ""), http.StatusBadRequest).Detail)
	assert.Equal(t, `{}`, string(statusOf(t, post(route(job.Config[*order]{}, echo), "", "")).Result))
}

func TestTheBodyIsBoundedAndWhole(t *testing.T) {
	h := route(job.Config[any]{MaxBody: 5}, echo)
	stream := func(parts ...io.Reader) *http.Request {
		return httptest.NewRequest(http.MethodPost, "/jobs", io.MultiReader(parts...))
	}
	assert.Equal(t, http.StatusAccepted, post(h, "", "12345").Code)
	assert.Contains(t, problemOf(t, serve(h, stream(strings.NewReader("123456"))), http.StatusRequestEntityTooLarge).Detail, "5 bytes")
	problemOf(t, serve(h, stream(strings.NewReader("123"), iotest.ErrReader(io.ErrUnexpectedEOF))), http.StatusBadRequest)

	unread := stream(iotest.ErrReader(errors.New("must not be read")))
	unread.ContentLength = 6
	problemOf(t, serve(h, unread), http.StatusRequestEntityTooLarge)

	h = route(job.Config[any]{}, echo)
	assert.Equal(t, http.StatusAccepted, post(h, "", strings.Repeat(" ", 1<<20)).Code)
	problemOf(t, post(h, "", strings.Repeat(" ", 1<<20+1)), http.StatusRequestEntityTooLarge)
}

func TestABodyThatIsLongerThanItClaims(t *testing.T) {
	h := route(job.Config[int]{}, echo)
	r := httptest.NewRequest(http.MethodPost, "/jobs", iotest.OneByteReader(strings.NewReader("123456")))
	r.ContentLength = 2
	assert.Equal(t, "123456", string(poll(t, h, serve(h, r)).Result))

	r = httptest.NewRequest(http.MethodPost, "/jobs", io.MultiReader(strings.NewReader("1"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	r.ContentLength = 2
	assert.Equal(t, "incomplete_body", problemOf(t, serve(h, r), http.StatusBadRequest).Code)
}

func TestEachAttemptGetsTheInputAsItWasSent(t *testing.T) {
	for _, validate := range []func(*http.Request, []int) error{nil, func(_ *http.Request, in []int) error { in[0] = 7; return nil }} {
		var seen []int
		m := job.NewMemory(job.MemoryConfig{})
		post(route(job.Config[[]int]{Backend: m, Validate: validate, Retry: retry.Policy{Attempts: 2, Base: -1}}, func(_ context.Context, j *job.Job[[]int]) (any, error) {
			seen, j.Input[0] = append(seen, j.Input[0]), 9
			return nil, assert.AnError
		}), "", "[1]")
		require.NoError(t, m.Close(t.Context()))
		assert.Equal(t, []int{1, 1}, seen)
	}
}

func TestABodyEatenByFormValueIsNotAnEmptyInput(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	h := route(job.Config[any]{Scope: func(r *http.Request) string { return r.FormValue("user") }}, echo)
	for _, length := range []int64{7, -1} {
		r := httptest.NewRequest(http.MethodPost, "/jobs?user=ann", strings.NewReader(`{"n":1}`))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		r.ContentLength = length
		problemOf(t, serve(h, r), http.StatusInternalServerError)
	}
	assert.Contains(t, logs.String(), "FormValue")
}

func TestInnerErrorsAreLoggedAndNotShown(t *testing.T) {
	for name, c := range map[string]struct {
		fail           func() error
		status, logged int
	}{
		"error":      {func() error { return errors.New("secret") }, 500, 1},
		"panic":      {func() error { panic("secret") }, 500, 1},
		"timeout":    {func() error { return fmt.Errorf("secret: %w", context.DeadlineExceeded) }, 504, 1},
		"our fault":  {func() error { return fmt.Errorf("secret: %w", &job.Problem{Status: 502}) }, 502, 1},
		"the caller": {func() error { return fmt.Errorf("secret: %w", &job.Problem{Status: 403}) }, 403, 0},
	} {
		t.Run(name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			w := post(route(job.Config[any]{Validate: func(*http.Request, any) error { return c.fail() }}, echo), "", "")
			problemOf(t, w, c.status)
			assert.NotContains(t, w.Body.String(), "secret")
			assert.Equal(t, c.logged, strings.Count(logs.String(), "secret"))

			w = post(route(job.Config[any]{}, func(context.Context, *job.Job[any]) (any, error) { return nil, c.fail() }), "", "")
			assert.Equal(t, c.status, statusOf(t, w).Problem.Status)
			assert.NotContains(t, w.Body.String(), "secret")
			assert.Equal(t, 2*c.logged, strings.Count(logs.String(), "secret"))
		})
	}
}

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("secret") }

func TestResultsAreEncodedAsTheJobEnds(t *testing.T) {
	for _, result := range []any{make(chan int), explosive{}, math.Inf(1)} {
		h := route(job.Config[any]{}, func(context.Context, *job.Job[any]) (any, error) { return result, nil })
		assert.Equal(t, "internal", poll(t, h, post(h, "", "")).Problem.Code)
	}
	h := route(job.Config[big.Int]{}, echo) // whose methods are on the pointer
	assert.Equal(t, "12345678901234567890123", string(poll(t, h, post(h, "", "12345678901234567890123")).Result))
}

// A durable backend may hold input that an earlier release accepted.
func TestStoredInputThatNoLongerDecodesFailsTheJob(t *testing.T) {
	backend := job.NewMemory(job.MemoryConfig{Executor: inline})
	route(job.Config[int]{Backend: backend}, echo)
	rec, err := backend.Submit(t.Context(), job.Submission{Ref: job.Ref{Kind: "test"}, Input: []byte(`"text"`)})
	require.NoError(t, err)
	assert.Equal(t, job.Failed, rec.State)
}

func TestTimeLimit(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{0: 10 * time.Minute, time.Second: time.Second, -1: time.Hour, math.MaxInt64: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			h := route(job.Config[any]{Timeout: limit}, func(ctx context.Context, _ *job.Job[any]) (string, error) {
				select {
				case <-ctx.Done():
				case <-time.After(time.Hour):
				}
				return "partial, if it was stopped", nil
			})
			rec := statusOf(t, post(h, "", ""))
			assert.Equal(t, want, rec.FinishedAt.Sub(rec.StartedAt))
			assert.Equal(t, want == time.Hour, rec.State == job.Completed)
		})
	}
}

func TestADisconnectDoesNotCancelTheJob(t *testing.T) {
	started, release := make(chan struct{}), make(chan struct{})
	// With inline, the job runs while the client still waits for its 202.
	h := route(job.Config[any]{}, func(ctx context.Context, _ *job.Job[any]) (string, error) {
		close(started)
		<-release
		return "done", ctx.Err()
	})
	requests := make(chan context.Context, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests <- r.Context()
		h.ServeHTTP(w, r)
	}))
	ctx, disconnect := context.WithCancel(t.Context())
	go func() {
		<-started
		disconnect()
	}()
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, strings.NewReader(`{}`))
	require.NoError(t, err)
	r.Header.Set("Idempotency-Key", "k")
	_, err = server.Client().Do(r) //nolint:bodyclose // there is no response
	require.ErrorIs(t, err, context.Canceled)
	<-(<-requests).Done()
	close(release)
	server.Close()
	assert.Equal(t, `"done"`, string(statusOf(t, post(h, "k", `{}`)).Result))
}

func TestImpossibleSettings(t *testing.T) {
	backend := job.NewMemory(job.MemoryConfig{})
	for want, fn := range map[string]func(){
		"New: fn is nil":         func() { route[int, int](job.Config[int]{}, nil) },
		"Config.Backend is nil":  func() { job.New(job.Config[int]{Kind: "a", Scope: userOf}, echo) },
		"Config.Retry.Attempts":  func() { route(job.Config[int]{Retry: retry.Policy{Attempts: -1}}, echo) },
		"Config.Kind must":       func() { job.New(job.Config[int]{Scope: userOf, Backend: backend}, echo) },
		"Config.Kind must be":    func() { job.New(job.Config[int]{Kind: "a b", Scope: userOf, Backend: backend}, echo) },
		"Config.MaxBody must":    func() { route(job.Config[int]{MaxBody: -1}, echo) },
		"MemoryConfig.Retention": func() { job.NewMemory(job.MemoryConfig{Retention: -1}) },
		"MemoryConfig.MaxJobs":   func() { job.NewMemory(job.MemoryConfig{MaxJobs: -1}) },
		"MemoryConfig.MaxBytes":  func() { job.NewMemory(job.MemoryConfig{MaxBytes: -1}) },
		"Register: run is nil":   func() { backend.Register("a", nil) },
	} {
		func() {
			defer func() { assert.Contains(t, recover(), "job: "+want) }()
			fn()
		}()
	}
}

func TestAPostInThePlaceOfAnIDStartsNothing(t *testing.T) {
	mux, h := http.NewServeMux(), route(job.Config[int]{}, echo[int])
	mux.Handle("/accounts/{id}/jobs", h)
	mux.Handle("/jobs/{id}", h)
	problemOf(t, send(mux, "ann", http.MethodPost, "/jobs/typo", "", "1"), http.StatusNotFound)
	assert.Equal(t, http.StatusAccepted, send(mux, "ann", http.MethodPost, "/accounts/7/jobs", "", "1").Code)
}
