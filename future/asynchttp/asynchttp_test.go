package asynchttp_test

import (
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
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

const s = time.Second

var (
	errSecret   = errors.New("secret")
	errNotFound = &asynchttp.Problem{Status: http.StatusNotFound, Code: "no_account", Detail: "<none>"}
)

type (
	work  = func(*http.Request) (any, error)
	style = func(asynchttp.Config, work) http.Handler
)

// styles serves the same work in each of the three ways.
var styles = map[string]style{
	"Func": asynchttp.Func[any],
	"Handle": func(cfg asynchttp.Config, fn work) http.Handler {
		return asynchttp.Handle(cfg, func(r *http.Request) *future.Future[any] {
			return future.Go(r.Context(), func(ctx context.Context) (any, error) { return fn(r.WithContext(ctx)) })
		})
	},
	"Suspend": func(cfg asynchttp.Config, fn work) http.Handler {
		return asynchttp.Suspend(cfg, func(r *http.Request, g *guard.Guard[any]) {
			g.Go(nil, func(context.Context) (any, error) { return fn(r) })
		})
	},
}

// eachStyle runs test in a bubble for each style.
func eachStyle(t *testing.T, test func(t *testing.T, serve style)) {
	for name, serve := range styles {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, serve) }) })
	}
}

func returns(v any, err error) work { return func(*http.Request) (any, error) { return v, err } }

func after(d time.Duration, fn work) work {
	return func(r *http.Request) (any, error) {
		time.Sleep(d)
		return fn(r)
	}
}

// A watcher keeps what an observer is told.
type watcher struct {
	ends  chan asynchttp.Event
	lates chan error
}

func watch(cfg *asynchttp.Config) *watcher {
	w := &watcher{make(chan asynchttp.Event, 2), make(chan error, 100)}
	cfg.Observer.End = func(_ context.Context, e asynchttp.Event) { w.ends <- e }
	cfg.Observer.Late = func(_ context.Context, route string, err error) { w.lates <- fmt.Errorf("%s: %v", route, err) } //nolint:errorlint // err may be nil
	return w
}

// get serves one request, on a goroutine that may be made to exit.
func get(ctx context.Context, h http.Handler) *httptest.ResponseRecorder {
	mux, w := http.NewServeMux(), httptest.NewRecorder()
	mux.Handle("GET /accounts/{id}", h)
	testkit.Race(func() { mux.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/accounts/7", nil)) })
	return w
}

const internal = `{"title":"Internal Server Error","status":500,"code":"internal"}`

func TestErrors(t *testing.T) {
	const timeout = `{"title":"Gateway Timeout","status":504,"code":"timeout"}`
	refusal := &fault.RefusedError{Name: "db", Reason: bulkhead.ErrFull, Delay: 2500 * time.Millisecond}
	for name, tt := range map[string]struct {
		fn         work
		body       string
		retryAfter string
		outcome    asynchttp.Outcome
		logged     int
	}{
		"domain":              {returns(1, fmt.Errorf("secret: %w", errNotFound)), `{"title":"Not Found","status":404,"code":"no_account","detail":"<none>"}`, "", asynchttp.Failed, 0},
		"domain, bad status":  {returns(1, &asynchttp.Problem{Status: 200, RetryAfter: 1}), `{"title":"Internal Server Error","status":500}`, "1", asynchttp.Failed, 0},
		"unmapped":            {returns(1, errSecret), internal, "", asynchttp.Failed, 1},
		"cancelled":           {returns(1, context.Canceled), internal, "", asynchttp.Failed, 1},
		"inner timeout":       {returns(1, future.ErrTimeout), timeout, "", asynchttp.TimedOut, 0},
		"timeout and refusal": {returns(1, errors.Join(refusal, future.ErrTimeout)), timeout, "", asynchttp.TimedOut, 0},
		"refusal":             {returns(1, refusal), `{"title":"Service Unavailable","status":503,"code":"unavailable"}`, "3", asynchttp.Refused, 0},
		"rate":                {returns(1, &fault.RefusedError{Name: "", Reason: fault.ErrRateLimited}), `{"title":"Too Many Requests","status":429,"code":"rate_limited"}`, "1", asynchttp.Refused, 0},
		"panic":               {func(*http.Request) (any, error) { panic(errNotFound) }, internal, "", asynchttp.Failed, 1},
		"Goexit":              {func(*http.Request) (any, error) { runtime.Goexit(); return 1, nil }, internal, "", asynchttp.Failed, 1},
		"unencodable":         {returns(asynchttp.Response{Header: http.Header{"Retry-After": {"9"}}, Body: math.NaN()}, nil), internal, "", asynchttp.Failed, 1},
		"bad status":          {returns(asynchttp.Response{Status: 103}, nil), internal, "", asynchttp.Failed, 1},
	} {
		t.Run(name, func(t *testing.T) {
			eachStyle(t, func(t *testing.T, serve style) {
				logs := testkit.CaptureLogs(t)
				var cfg asynchttp.Config
				seen := watch(&cfg)
				w := get(t.Context(), serve(cfg, tt.fn))
				e := <-seen.ends
				assert.JSONEq(t, tt.body, w.Body.String())
				assert.Contains(t, tt.body, fmt.Sprint(`"status":`, w.Code))
				assert.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
				assert.Equal(t, tt.retryAfter, w.Header().Get("Retry-After"))
				assert.Equal(t, tt.outcome, e.Outcome)
				assert.Equal(t, w.Code, e.Status)
				assert.Error(t, e.Err)
				assert.Equal(t, tt.logged, strings.Count(logs.String(), "\n"))
			})
		})
	}
}

func TestARefusalOfTheUsersOwn(t *testing.T) {
	w := get(t.Context(), asynchttp.Func(asynchttp.Config{}, returns(nil, &asynchttp.RefusedError{Reason: errSecret, Delay: 7 * s})))
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.Equal(t, "7", w.Header().Get("Retry-After"))
}

func TestValues(t *testing.T) {
	created := asynchttp.Response{Status: 201, Header: http.Header{"location": {"/a"}, "content-type": {"application/x+json"}}, Body: 1}
	for want, v := range map[string]any{
		`200 map[Content-Length:[6] Content-Type:[application/json]] "a b"`:             "a b",
		`200 map[Content-Length:[5] Content-Type:[application/json]] null`:              (*asynchttp.Response)(nil),
		`201 map[Content-Length:[2] Content-Type:[application/x+json] Location:[/a]] 1`: &created,
		`200 map[]`: asynchttp.Response{},
		`204 map[]`: asynchttp.Response{Status: 204, Body: 1},
		`304 map[]`: asynchttp.Response{Status: 304, Body: 1},
	} {
		eachStyle(t, func(t *testing.T, serve style) {
			w := get(t.Context(), serve(asynchttp.Config{}, returns(v, nil)))
			assert.Equal(t, want, strings.TrimSpace(fmt.Sprintln(w.Code, w.Header(), w.Body)))
		})
	}
}

func TestEvent(t *testing.T) {
	type key struct{}
	eachStyle(t, func(t *testing.T, serve style) {
		cfg := asynchttp.Config{Admission: admission.New(admission.Config{FixedLimit: 1, MaxWait: time.Minute})}
		cfg.Encode = func(r *http.Request, _ any) (string, []byte, error) {
			time.Sleep(4 * s)
			return "text/plain", fmt.Append(nil, r.Context().Value(key{})), nil
		}
		cfg.Observer.Start = func(r *http.Request) context.Context { return context.WithValue(r.Context(), key{}, "span") }
		seen := watch(&cfg)
		held, err := cfg.Admission.Admit(t.Context())
		require.NoError(t, err)
		time.AfterFunc(s, held.Release)

		w := get(t.Context(), serve(cfg, after(2*s, returns(1, nil))))
		assert.Equal(t, "text/plain span", w.Header().Get("Content-Type")+" "+w.Body.String())
		assert.Equal(t, asynchttp.Event{
			Method: "GET", Route: "GET /accounts/{id}", Outcome: asynchttp.Succeeded, Status: 200,
			Suspend: s, Wait: 2 * s, Total: 7 * s,
		}, <-seen.ends)
		synctest.Wait()
		assert.Empty(t, seen.ends)
		assert.Empty(t, seen.lates)
	})
}

func TestTimeout(t *testing.T) {
	for _, tt := range []struct {
		cfg    asynchttp.Config
		status int
		took   time.Duration
	}{
		{asynchttp.Config{}, 504, 30 * s},
		{asynchttp.Config{Timeout: s, TimeoutStatus: 503}, 503, s},
		{asynchttp.Config{Timeout: -1}, 200, time.Hour},
		{asynchttp.Config{Timeout: math.MaxInt64}, 200, time.Hour},
	} {
		eachStyle(t, func(t *testing.T, serve style) {
			cfg := tt.cfg
			seen := watch(&cfg)
			w := get(t.Context(), serve(cfg, func(r *http.Request) (any, error) {
				select {
				case <-time.After(time.Hour):
					return 1, nil
				case <-r.Context().Done():
					assert.ErrorIs(t, context.Cause(r.Context()), context.DeadlineExceeded)
					return nil, r.Context().Err()
				}
			}))
			synctest.Wait()
			assert.Equal(t, tt.status, w.Code)
			assert.Equal(t, tt.took, (<-seen.ends).Total)
			assert.Empty(t, seen.lates, "work that stops is not late")
			if tt.status != 200 {
				assert.Contains(t, w.Body.String(), http.StatusText(tt.status))
			}
		})
	}
}

func TestLateWork(t *testing.T) {
	for want, fn := range map[string]work{
		"<nil>":       returns(1, nil),
		"secret":      returns(nil, errSecret),
		"panic: late": func(*http.Request) (any, error) { panic("late") },
	} {
		eachStyle(t, func(t *testing.T, serve style) {
			logs := testkit.CaptureLogs(t)
			slog.SetDefault(slog.New(mdc.NewHandler(slog.Default().Handler())))
			cfg := asynchttp.Config{Timeout: s}
			seen := watch(&cfg)
			w := get(mdc.With(t.Context(), "request_id", "r1"), serve(cfg, after(time.Hour, fn)))
			assert.Equal(t, s, (<-seen.ends).Total)

			assert.EqualError(t, <-seen.lates, "GET /accounts/{id}: "+want)
			synctest.Wait()
			assert.Equal(t, http.StatusGatewayTimeout, w.Code)
			assert.Empty(t, seen.lates)
			assert.Empty(t, seen.ends)
			if want == "panic: late" {
				assert.Regexp(t, `^[^\n]*"request_id":"r1".*"stack":".*TestLateWork.*\n$`, logs.String())
			}
		})
	}
}

func TestOnlyTheFirstResultAfterTheEndIsLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cfg asynchttp.Config
		seen := watch(&cfg)
		get(t.Context(), asynchttp.Handle(cfg, func(r *http.Request) *future.Future[int] {
			part := func(d time.Duration) *future.Future[int] {
				return future.Go(r.Context(), func(context.Context) (int, error) { time.Sleep(d); return 0, errors.New(d.String()) })
			}
			part(2 * s).OrTimeout(s)
			return future.Race(part(3*s), part(4*s), part(5*s))
		}))
		time.Sleep(time.Minute)
		assert.EqualError(t, <-seen.lates, "GET /accounts/{id}: 4s")
		assert.Empty(t, seen.lates)
	})
}

func TestHandleDropsOnlyItsOwnClaim(t *testing.T) {
	for want, disconnect := range map[error]time.Duration{future.ErrTimeout: time.Hour, future.ErrCanceled: s} {
		synctest.Test(t, func(t *testing.T) {
			alone, shared := future.NewPromise[int]().Future(), future.NewPromise[int]().Future()
			shared.Done()
			for _, f := range []*future.Future[int]{alone, shared} {
				ctx, cancel := context.WithCancel(t.Context())
				defer time.AfterFunc(disconnect, cancel).Stop()
				get(ctx, asynchttp.Handle(asynchttp.Config{}, func(*http.Request) *future.Future[int] { return f }))
			}
			_, err := alone.Result()
			assert.ErrorIs(t, err, want)
			_, err = shared.Result()
			assert.ErrorIs(t, err, future.ErrPending)
		})
	}
}

func TestFunctionThatMisbehavesBeforeSuspending(t *testing.T) {
	for want, fn := range map[int]func(){500: func() { panic("early") }, 504: func() { time.Sleep(time.Minute) }} {
		synctest.Test(t, func(t *testing.T) {
			var cfg asynchttp.Config
			seen := watch(&cfg)
			for _, h := range []http.Handler{
				asynchttp.Handle(cfg, func(*http.Request) *future.Future[int] { fn(); return nil }),
				asynchttp.Suspend(cfg, func(*http.Request, *guard.Guard[int]) { fn() }),
			} {
				assert.Equal(t, want, get(t.Context(), h).Code)
				e := <-seen.ends
				assert.LessOrEqual(t, e.Total, 30*s)
				assert.Equal(t, e.Total, e.Suspend)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestSuspend(t *testing.T) {
	type g = *guard.Guard[int]
	for want, fn := range map[string]func(g){
		"504 1m0s": func(g g) { g.SetTimeout(time.Minute) },
		"504 1s":   func(g g) { g.SetTimeout(s) },
		"200 45s":  func(g g) { g.SetTimeout(time.Minute); time.AfterFunc(45*s, func() { g.Resume(1) }) },
		"200 30s":  func(g g) { g.OnTimeout(func() { g.Resume(1) }) },
		"200 2s":   func(g g) { g.Resume(1); time.Sleep(2 * s) },
		"500 0s":   func(g g) { g.Cancel() },
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg, cleaned, start := asynchttp.Config{Executor: future.Inline{}}, false, time.Now()
			w := get(t.Context(), asynchttp.Suspend(cfg, func(r *http.Request, g g) {
				g.Defer(func() { cleaned = r.Context().Err() != nil })
				fn(g)
			}))
			assert.Equal(t, want, fmt.Sprint(w.Code, " ", time.Since(start)))
			assert.True(t, cleaned)
		})
	}
}

func TestAMovedTimeoutBoundsWhatFollowsTheResult(t *testing.T) {
	type g = *guard.Guard[int]
	const busy = 40 * s // the executor
	for want, fn := range map[string]func(g){
		"200 1s":  func(g g) { g.SetTimeout(s); g.OnTimeout(func() { g.Resume(1) }); time.Sleep(busy) },
		"200 2s":  func(g g) { g.SetTimeout(2 * s); g.Resume(1); time.Sleep(busy) },
		"504 3s":  func(g g) { g.SetTimeout(3 * s); g.Resume(1) },
		"200 40s": func(g g) { g.SetTimeout(time.Hour); g.Resume(1) },
	} {
		for _, timeout := range []time.Duration{30 * s, -1} {
			synctest.Test(t, func(t *testing.T) {
				pool, start := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1}), time.Now()
				require.NoError(t, pool.Submit(t.Context(), func(context.Context) { time.Sleep(busy) }))
				w := get(t.Context(), asynchttp.Suspend(asynchttp.Config{Timeout: timeout, Executor: pool}, func(_ *http.Request, g g) { fn(g) }))
				assert.Equal(t, want, fmt.Sprint(w.Code, " ", time.Since(start)))
				time.Sleep(busy)
			})
		}
	}
}

func TestEndedRequestContext(t *testing.T) {
	for want, cause := range map[string]error{"cancelled 0": nil, "error 500": errSecret, "timeout 504": future.ErrTimeout} {
		for _, at := range []time.Duration{0, s} {
			eachStyle(t, func(t *testing.T, serve style) {
				var cfg asynchttp.Config
				seen := watch(&cfg)
				ctx, cancel := context.WithCancelCause(t.Context())
				time.AfterFunc(at, func() { cancel(cause) })
				synctest.Wait()
				w := get(ctx, serve(cfg, func(r *http.Request) (any, error) {
					assert.NotZero(t, at, "a dead request runs nothing")
					<-r.Context().Done()
					return 1, nil
				}))
				e := <-seen.ends
				assert.Equal(t, want, fmt.Sprint(e.Outcome, " ", e.Status))
				assert.Equal(t, cause == nil, w.Body.Len()+len(w.Header()) == 0)
			})
		}
	}
}

func TestAdmission(t *testing.T) {
	for name, serve := range styles {
		synctest.Test(t, func(t *testing.T) {
			limiter := admission.New(admission.Config{FixedLimit: 1, MaxQueue: -1})
			cfg := asynchttp.Config{Timeout: s, Admission: limiter}
			for _, fn := range []work{
				returns(1, nil), returns(nil, errNotFound), returns(asynchttp.Response{Status: 502}, nil),
				func(*http.Request) (any, error) { panic("ouch") },
			} {
				get(t.Context(), serve(cfg, fn))
				assert.Zero(t, limiter.Stats().InFlight, name)
			}

			assert.Equal(t, 504, get(t.Context(), serve(cfg, after(time.Minute, returns(1, nil)))).Code)
			next := get(t.Context(), serve(cfg, returns(1, nil)))
			assert.Equal(t, map[string]int{"Func": 503, "Handle": 200, "Suspend": 200}[name], next.Code)
			time.Sleep(time.Minute)
			assert.Zero(t, limiter.Stats().InFlight, name)
		})
	}
}

func TestOnlyHealthyAnswersTeachAdmission(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		for _, c := range []struct {
			fn      work
			healthy bool
		}{
			{returns(1, nil), true},
			{returns(nil, errNotFound), true},
			{returns(nil, errSecret), false},
			{returns(asynchttp.Response{Status: http.StatusBadGateway}, nil), false},
		} {
			gate := admission.New(admission.Config{})
			w := get(t.Context(), serve(asynchttp.Config{Admission: gate}, after(time.Millisecond, c.fn)))
			assert.Equal(t, c.healthy, gate.Stats().Latency > 0, w.Code)
		}
	})
}

func TestTimeoutIncludesTheWaitForAdmission(t *testing.T) {
	for _, held := range []time.Duration{s, time.Minute} {
		eachStyle(t, func(t *testing.T, serve style) {
			cfg := asynchttp.Config{Timeout: 5 * s, Admission: admission.New(admission.Config{FixedLimit: 1, MaxWait: time.Hour})}
			seen := watch(&cfg)
			ticket, err := cfg.Admission.Admit(t.Context())
			require.NoError(t, err)
			time.AfterFunc(held, ticket.Release)
			assert.GreaterOrEqual(t, get(t.Context(), serve(cfg, after(time.Minute, returns(1, nil)))).Code, 503)
			assert.LessOrEqual(t, (<-seen.ends).Total, 5*s)
			time.Sleep(time.Hour)
		})
	}
}

func TestMapError(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		cfg := asynchttp.Config{Timeout: s, MapError: func(r *http.Request, err error) *asynchttp.Problem {
			switch {
			case errors.Is(err, errSecret):
				return &asynchttp.Problem{Status: 409, Detail: r.PathValue("id")}
			case errors.Is(err, context.DeadlineExceeded):
				return &asynchttp.Problem{Status: 408}
			}
			return nil
		}}
		assert.JSONEq(t, `{"title":"Conflict","status":409,"detail":"7"}`, get(t.Context(), serve(cfg, returns(nil, errSecret))).Body.String())
		assert.Equal(t, 404, get(t.Context(), serve(cfg, returns(nil, errNotFound))).Code)
		assert.Equal(t, 408, get(t.Context(), serve(cfg, after(2*s, returns(1, nil)))).Code)
		time.Sleep(s)

		cfg.Encode = func(*http.Request, any) (string, []byte, error) { return "", nil, errSecret }
		assert.Equal(t, 500, get(t.Context(), serve(cfg, returns(1, nil))).Code, "an encoder's error is not the work's")
	})
}

func TestCallbacksThatPanic(t *testing.T) {
	for exitName, exit := range map[string]func(){"panic": func() { panic("secret") }, "Goexit": runtime.Goexit} {
		encode := func(*http.Request, any) (string, []byte, error) { exit(); return "", nil, nil }
		for name, tt := range map[string]struct {
			cfg asynchttp.Config
			err error
		}{
			"Encode":            {asynchttp.Config{Encode: encode}, nil},
			"Encode, inline":    {asynchttp.Config{Encode: encode, Executor: future.Inline{}}, nil},
			"Encode, on a pool": {asynchttp.Config{Encode: encode, Executor: bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1})}, nil},
			"MapError":          {asynchttp.Config{MapError: func(*http.Request, error) *asynchttp.Problem { exit(); return nil }}, errNotFound},
			"Start":             {asynchttp.Config{Observer: asynchttp.Observer{Start: func(*http.Request) context.Context { exit(); return nil }}}, errSecret},
		} {
			t.Run(name+"/"+exitName, func(t *testing.T) {
				eachStyle(t, func(t *testing.T, serve style) {
					logs, cfg := testkit.CaptureLogs(t), tt.cfg
					cfg.Admission = admission.New(admission.Config{})
					seen := watch(&cfg)
					w := get(t.Context(), serve(cfg, returns(1, tt.err)))
					assert.JSONEq(t, internal, w.Body.String())
					assert.Equal(t, 500, (<-seen.ends).Status)
					assert.Positive(t, logs.Panics())
					assert.Zero(t, cfg.Admission.Stats().InFlight)
				})
			})
		}
	}
}

// onPool tells whether it is encoded on a pool's worker, and with which fields.
func onPool(r *http.Request, _ any) (string, []byte, error) {
	stack := make([]byte, 8<<10)
	pooled := !strings.Contains(string(stack[:runtime.Stack(stack, false)]), "ServeHTTP")
	body, err := json.Marshal(fmt.Sprint(pooled, mdc.Attrs(r.Context())))
	return "application/json", body, err
}

func TestExecutor(t *testing.T) {
	for want, pool := range map[string]bulkhead.PoolConfig{
		`200 0s "true [id=1]"`:  {Workers: 2},
		`200 0s "false [id=1]"`: {Workers: 1, Queue: -1},
		`504 30s`:               {Workers: 1},
		`504 30s {`:             {Workers: 1, Queue: -1, WhenFull: bulkhead.Wait},
	} {
		eachStyle(t, func(t *testing.T, serve style) {
			p, start := bulkhead.NewPool(pool), time.Now()
			require.NoError(t, p.Submit(t.Context(), func(context.Context) { time.Sleep(time.Hour) }))
			w := get(mdc.With(t.Context(), "id", 1), serve(asynchttp.Config{Executor: p, Encode: onPool}, returns(1, nil)))
			assert.Contains(t, fmt.Sprintln(w.Code, time.Since(start), w.Body), want)
			require.NoError(t, p.Close(t.Context()))
		})
	}
}

// TestModel draws the times of the result, the timeout and the disconnect, ties
// included, and checks that one of the earliest decides.
func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	eachStyle(t, func(t *testing.T, serve style) {
		limiter := admission.New(admission.Config{FixedLimit: 1})
		for range 300 {
			at := map[asynchttp.Outcome]time.Duration{}
			for _, o := range []asynchttp.Outcome{asynchttp.Succeeded, asynchttp.TimedOut, asynchttp.Canceled} {
				at[o] = time.Duration(1+rng.IntN(3)) * s
			}
			cfg := asynchttp.Config{Timeout: at[asynchttp.TimedOut], Admission: limiter}
			seen := watch(&cfg)
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(at[asynchttp.Canceled], cancel)
			w := get(ctx, serve(cfg, after(at[asynchttp.Succeeded], returns(1, nil))))
			time.Sleep(time.Minute)

			e := <-seen.ends
			first := min(at[asynchttp.Succeeded], at[asynchttp.TimedOut], at[asynchttp.Canceled])
			require.Equal(t, first, at[e.Outcome], "%v won %v", e.Outcome, at)
			require.Equal(t, first, e.Total)
			require.Equal(t, map[asynchttp.Outcome]int{asynchttp.Succeeded: 1, asynchttp.TimedOut: 1}[e.Outcome], strings.Count(w.Body.String(), "\n"))
			if e.Outcome != asynchttp.Canceled || at[asynchttp.Succeeded] > first {
				require.Equal(t, e.Outcome != asynchttp.Succeeded, len(seen.lates) == 1, "%v won %v", e.Outcome, at)
			}
			require.Empty(t, seen.ends)
			require.Zero(t, limiter.Stats().InFlight)
		}
	})
}

func TestImpossibleArguments(t *testing.T) {
	assert.PanicsWithValue(t, "asynchttp: Handle: fn is nil", func() { asynchttp.Handle[int](asynchttp.Config{}, nil) })
	assert.PanicsWithValue(t, "asynchttp: Config.TimeoutStatus must be from 400 to 599, got 200", func() {
		asynchttp.Func(asynchttp.Config{TimeoutStatus: 200}, returns(1, nil))
	})
}

func TestOutcomeString(t *testing.T) {
	assert.Equal(t, "[Outcome(0) success error timeout cancelled refused]", fmt.Sprint([]asynchttp.Outcome{0, 1, 2, 3, 4, 5}))
}

type discard http.Header

func (d discard) Header() http.Header       { return http.Header(d) }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

func oneRequest[T any](v T) func() {
	h := asynchttp.Func(asynchttp.Config{}, func(*http.Request) (T, error) { return v, nil })
	w, r := discard{}, httptest.NewRequest(http.MethodGet, "/", nil)
	return func() { h.ServeHTTP(w, r) }
}

func TestAllocations(t *testing.T) {
	testkit.Allocs(t, 16, oneRequest("ok"))
	testkit.Allocs(t, 24, oneRequest(asynchttp.Response{Body: "ok"})) // its context must be able to outlive the timeout
}

func BenchmarkFunc(b *testing.B) {
	serve := oneRequest("ok")
	for b.Loop() {
		serve()
	}
}
