package job_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

// remote is a backend that, like a database, keeps nothing of a submitter's context.
type remote struct{ job.Backend }

func (r remote) Submit(_ context.Context, s job.Submission) (job.Record, error) {
	return r.Backend.Submit(context.Background(), s)
}

func TestWait(t *testing.T) {
	for name, polled := range map[string]bool{"in memory": false, "polled": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var backend job.Backend = job.NewMemory(job.MemoryConfig{})
				if polled {
					backend = remote{backend}
				}
				r := route(job.Config[any]{Backend: backend}, sleepy)
				s, err := r.Submit(t.Context(), job.Request[any]{Scope: "ann"})
				require.NoError(t, err)

				brief, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				_, err = r.Wait(brief, "ann", s.ID)
				assert.ErrorIs(t, err, context.DeadlineExceeded)
				s, err = r.Wait(t.Context(), "ann", s.ID)
				require.NoError(t, err)
				assert.Equal(t, job.Completed, s.State)
				assert.LessOrEqual(t, time.Since(s.FinishedAt), map[bool]time.Duration{true: time.Second}[polled])
			})
		})
	}
}

func TestErrorsFromGo(t *testing.T) {
	ctx := t.Context()
	r := route(job.Config[any]{MaxBody: 10, RequireKey: true, Validate: func(*http.Request, any) error { return assert.AnError }}, echo)
	_, err := r.Submit(ctx, job.Request[any]{})
	assert.NoError(t, err, "RequireKey and Validate are for HTTP")
	_, err = r.Submit(ctx, job.Request[any]{Key: "k", Input: 1})
	require.NoError(t, err)

	for want, req := range map[string]job.Request[any]{
		"400 .*over 255 bytes":          {Key: strings.Repeat("k", 256)},
		"413 .*MaxBody":                 {Input: "123456789"},
		"422 .*key reused":              {Key: "k", Input: 2},
		"500 job: encoding the input: ": {Input: math.NaN()},
	} {
		_, err := r.Submit(ctx, req)
		assert.Regexp(t, want, fmt.Sprint(problem.From(err).Status, " ", err))
	}
	for _, id := range []string{"", "\x00", "job_" + strings.Repeat("A", 26)} {
		_, err := r.Get(ctx, "", id)
		assert.ErrorIs(t, err, job.ErrNotFound)
		assert.Equal(t, http.StatusNotFound, problem.From(err).Status)
	}

	writeOnly := route(job.Config[int]{}, func(context.Context, *job.Job[int]) (fmt.Stringer, error) { return time.Second, nil })
	s, err := writeOnly.Submit(ctx, job.Request[int]{})
	assert.ErrorContains(t, err, "decoding the result of "+s.ID)
	assert.Equal(t, job.Completed, s.State)
}

func TestAJobSharesNothingWithItsSubmitter(t *testing.T) {
	var task func(context.Context)
	m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(_ context.Context, given func(context.Context)) error { task = given; return nil })})
	r := route(job.Config[[]int]{Backend: m}, func(_ context.Context, j *job.Job[[]int]) (any, error) {
		return nil, &job.Problem{Status: http.StatusConflict, Detail: fmt.Sprint(j.Params, j.Input)}
	})
	req := job.Request[[]int]{Params: map[string]string{"a": "b"}, Input: []int{1}}
	s, err := r.Submit(t.Context(), req)
	require.NoError(t, err)
	req.Params["a"], req.Input[0] = "changed", 2
	task(t.Context())
	for range 2 {
		s, err = r.Get(t.Context(), "", s.ID)
		require.NoError(t, err)
		assert.Equal(t, "map[a:b] [1]", s.Problem.Detail)
		s.Problem.Detail = "changed"
	}
}

func TestANilScopeServesNobody(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	r := job.New(job.Config[int]{Backend: job.NewMemory(job.MemoryConfig{Executor: inline}), Kind: "a"}, echo)
	s, err := r.Submit(t.Context(), job.Request[int]{})
	require.NoError(t, err)
	problemOf(t, post(r, "", "1"), http.StatusInternalServerError)
	problemOf(t, send(r, "", http.MethodGet, "/jobs/"+s.ID, "", ""), http.StatusInternalServerError)
	assert.Contains(t, logs.String(), "Config.Scope is nil")
}

func TestA401HasAChallenge(t *testing.T) {
	challenge := func(h http.Handler) string {
		w := send(h, "", http.MethodPost, "/jobs", "", "")
		problemOf(t, w, http.StatusUnauthorized)
		return w.Header().Get("WWW-Authenticate")
	}
	h := route(job.Config[any]{Scope: userOf}, echo)
	assert.Equal(t, "Bearer", challenge(h))
	assert.Equal(t, `Basic realm="a"`, challenge(route(job.Config[any]{Scope: userOf, Challenge: `Basic realm="a"`}, echo)))
	assert.Equal(t, "Negotiate", challenge(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("WWW-Authenticate", "Negotiate")
		h.ServeHTTP(w, r)
	})))
}

func TestARepeatThatOverlapsItsPaymentIsNoError(t *testing.T) {
	balance, first := 100, true
	var h http.Handler
	h = route(job.Config[int]{Validate: func(_ *http.Request, cents int) error {
		if first { // the other request overtakes this one
			first = false
			poll(t, h, post(h, "k", "80"))
		}
		if cents > balance {
			return &job.Problem{Status: http.StatusBadRequest}
		}
		return nil
	}}, func(_ context.Context, j *job.Job[int]) (int, error) { balance -= j.Input; return balance, nil })
	assert.Equal(t, "20", string(poll(t, h, post(h, "k", "80")).Result))
}

func TestAMemberThatIsGivenTwice(t *testing.T) {
	type payment struct {
		Cents int
		Kind  string
		To    struct{ A, B int }
		Tags  map[string]int
		Raw   json.RawMessage
		Items []payment
	}
	for body, ambiguous := range map[string]bool{
		`{"cents":1,"Cents":900}`:                       true,
		`{"Cents":900,"cents":1}`:                       true,
		`{"kind":"a","cents":1,"\u212aind":"b"}`:        true, // the Kelvin sign folds to k
		`{"items":[{},{"cents":1,"a":2,"CENTS":900}]}`:  true,
		`{"to":{"a":1},"to":{"b":2}}`:                   true, // the decoder merges them
		`{"cents":1,"Cents":1}`:                         false,
		`{"cents":1,"cents":900}`:                       false, // the last one counts, in the fingerprint too
		`{"tags":{"a":1,"A":2},"other":1,"OTHER":[2]}`:  false,
		`{"raw":{"b":1.0, "a":1, "A":2},"kind":"a\":"}`: false,
	} {
		w := post(route(job.Config[payment]{}, echo), "k", body)
		if ambiguous {
			assert.Regexp(t, `The member "\pL+" is given more than once`, problemOf(t, w, http.StatusBadRequest).Detail, body)
		} else {
			assert.Equal(t, http.StatusAccepted, w.Code, body)
		}
	}
}

func TestALargeBodyWithAKeyTakesLittleMemory(t *testing.T) {
	body := `{"ignored":[` + strings.Repeat(`{"a":1},`, 1<<17-3) + `1]}`
	h := route(job.Config[ReportRequest]{}, echo)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	poll(t, h, post(h, "k", body))
	runtime.ReadMemStats(&after)
	assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(20<<20))
}

type (
	traceKey   struct{}
	propagator struct{}
	secret     string
)

func (propagator) Inject(ctx context.Context, fields map[string]string) {
	fields["trace"], _ = ctx.Value(traceKey{}).(string)
}

func (propagator) Extract(ctx context.Context, fields map[string]string) context.Context {
	return context.WithValue(ctx, traceKey{}, fmt.Sprint(fields))
}

func (secret) LogValue() slog.Value { return slog.StringValue("hidden") }

func TestTheSubmittersFieldsAndTraceReachTheJob(t *testing.T) {
	line := func(ctx context.Context) string {
		var out bytes.Buffer
		require.NoError(t, mdc.NewHandler(slog.NewJSONHandler(&out, nil)).Handle(ctx, slog.Record{}))
		return out.String()
	}
	backend := remote{job.NewMemory(job.MemoryConfig{Executor: inline})}
	h := route(job.Config[any]{Backend: backend, Propagator: propagator{}}, func(ctx context.Context, _ *job.Job[any]) ([]any, error) {
		n, _ := mdc.Get(ctx, "n")
		return []any{line(ctx), ctx.Value(traceKey{}), n.Kind().String()}, nil
	})
	ctx := mdc.With(context.WithValue(t.Context(), traceKey{}, "t1"),
		"request_id", "r\n1", "n", math.MinInt, "big", uint64(math.MaxUint64), "f", 1.5, "ok", true, "none", nil,
		"token", secret("hunter2"), "err", errors.New("text"), "list", []any{1, "a", []int{2}}, "nan", math.NaN(), "at", time.Unix(1, 0),
		slog.Group("user", "z", 1, "a", 2))
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/jobs", nil)
	r.Header.Set("Idempotency-Key", "k")
	first := statusOf(t, serve(h, r))
	var got []string
	require.NoError(t, json.Unmarshal(first.Result, &got))
	assert.Equal(t, []string{line(ctx), "map[trace:t1]", "Int64"}, got)
	assert.Equal(t, first, statusOf(t, post(h, "k", "")), "they are no part of the payload")

	for _, edited := range []string{"", `{"a":`, `{"a":[1,`, `{1}`} {
		rec, err := backend.Submit(ctx, job.Submission{Ref: job.Ref{Kind: "test", ID: edited}, Input: []byte(`1`), Fields: map[string]string{"MDC": edited}})
		require.NoError(t, err)
		assert.Equal(t, job.Completed, rec.State)
	}
}
