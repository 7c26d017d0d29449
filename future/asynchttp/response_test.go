package asynchttp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/internal/testkit"
)

func typed(contentType string, body any) asynchttp.Response {
	return asynchttp.Response{Header: http.Header{"content-type": {contentType}}, Body: body}
}

func TestBodiesThatAreSentAsTheyAre(t *testing.T) {
	for want, v := range map[string]any{
		"text/csv 4 a,b\n":                            typed("text/csv", []byte("a,b\n")),
		"Text/Plain; charset=utf-8 3 a\"b":            typed("Text/Plain; charset=utf-8", `a"b`),
		"text/html 3 <p>":                             typed("text/html", template.HTML("<p>")),
		"application/x-ndjson 3 {}\n":                 typed("application/x-ndjson", "{}\n"),
		"text/csv  ":                                  typed("text/csv", ""),
		"text/csv 4 [1]\n":                            typed("text/csv", []int{1}),
		"Application/JSON ;charset=utf-8 4 \"a\"\n":   typed("Application/JSON ;charset=utf-8", "a"),
		"application/ld+json 7 \"YQ==\"\n":            typed("application/ld+json", []byte("a")),
		"application/json 4 \"a\"\n":                  asynchttp.Response{Body: "a"},
		"application/json 2 {}":                       typed("application/json", strings.NewReader("{}")),
		"application/octet-stream  <html>":            &asynchttp.Response{Body: iotest.OneByteReader(strings.NewReader("<html>"))},
		"application/octet-stream 13 a bare reader":   strings.NewReader("a bare reader"),
		"application/octet-stream  with the last EOF": iotest.DataErrReader(strings.NewReader("with the last EOF")),
	} {
		w := get(t.Context(), asynchttp.Func(asynchttp.Config{}, returns(v, nil)))
		assert.Equal(t, want, w.Header().Get("Content-Type")+" "+w.Header().Get("Content-Length")+" "+w.Body.String())
	}

	cfg := asynchttp.Config{Encode: func(*http.Request, any) (string, []byte, error) { return "", []byte("encoded"), nil }}
	assert.Equal(t, "raw", get(t.Context(), asynchttp.Func(cfg, returns(typed("text/xml", "raw"), nil))).Body.String())
	assert.Equal(t, "encoded", get(t.Context(), asynchttp.Func(cfg, returns(typed("text/xml", template.HTML("")), nil))).Body.String())
}

func TestCookiesAndVaryAddToTheMiddlewares(t *testing.T) {
	w, shared := httptest.NewRecorder(), append(make([]string, 0, 2), "Origin")
	w.Header()["Vary"] = shared
	w.Header().Set("Set-Cookie", "session=1")
	w.Header().Set("Cache-Control", "no-store")
	resp := asynchttp.Response{Header: http.Header{"set-cookie": {"cart=2"}, "Vary": {"Accept"}, "cache-control": {"private"}}}
	asynchttp.Func(asynchttp.Config{}, returns(resp, nil)).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Equal(t, http.Header{"Set-Cookie": {"session=1", "cart=2"}, "Vary": {"Origin", "Accept"}, "Cache-Control": {"private"}}, w.Header())
	assert.Empty(t, shared[:2][1])
}

// A download yields a byte after each pause, for as long as its context lasts.
type download struct {
	ctx    context.Context
	left   int
	pause  time.Duration
	closed atomic.Int32
}

func (d *download) Read(p []byte) (int, error) {
	if at, ok := d.ctx.Deadline(); ok && time.Until(at) <= 0 {
		return 0, errors.New("a stale deadline")
	}
	if d.left == 0 {
		return 0, io.EOF
	}
	select {
	case <-d.ctx.Done():
		return 0, d.ctx.Err()
	case <-time.After(d.pause):
	}
	d.left--
	return copy(p, "x"), nil
}

func (d *download) Close() error {
	d.closed.Add(1)
	return nil
}

// readerStyles are styles whose work has the request's own context, not a future's.
var readerStyles = map[string]style{
	"Func": asynchttp.Func[any], "Suspend": styles["Suspend"],
	"Handle": func(cfg asynchttp.Config, fn work) http.Handler {
		return asynchttp.Handle(cfg, func(r *http.Request) *future.Future[any] {
			return future.Go(r.Context(), func(context.Context) (any, error) { return fn(r) })
		})
	},
}

func TestAReadersContextLastsUntilItIsSent(t *testing.T) {
	for name, serve := range readerStyles {
		for want, tt := range map[string]struct {
			pause, leave time.Duration
			aborts       bool
		}{
			"success 200 1m0s xxxxxx": {10 * s, time.Hour, false},
			"timeout 200 30s ":        {time.Minute, time.Hour, true},
			"cancelled 200 15s x":     {10 * s, 15 * s, false},
		} {
			synctest.Test(t, func(t *testing.T) {
				cfg, d := asynchttp.Config{Admission: admission.New(admission.Config{FixedLimit: 1})}, &download{left: 6, pause: tt.pause}
				seen, w := watch(&cfg), httptest.NewRecorder()
				ctx, leave := context.WithCancel(t.Context())
				defer time.AfterFunc(tt.leave, leave).Stop()
				time.AfterFunc(s, func() { assert.Equal(t, 1, cfg.Admission.Stats().InFlight) })
				run := func() {
					serve(cfg, func(r *http.Request) (any, error) {
						d.ctx = r.Context()
						return asynchttp.Response{Body: d}, nil
					}).ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil))
				}
				if tt.aborts {
					assert.PanicsWithValue(t, http.ErrAbortHandler, run)
				} else {
					run()
				}
				e := <-seen.ends
				assert.Equal(t, want, fmt.Sprint(e.Outcome, " ", e.Status, " ", e.Total, " ", w.Body), name)
				assert.EqualValues(t, 1, d.closed.Load(), name)
				assert.Error(t, d.ctx.Err(), name)
				assert.Zero(t, cfg.Admission.Stats().InFlight)
			})
		}
	}
}

func TestTheWorksContextTimesOutLikeAnyOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		check := func(r *http.Request) {
			child, cancel := context.WithCancel(r.Context())
			defer cancel()
			at, _ := child.Deadline()
			assert.Equal(t, 30*s, time.Until(at))
			<-child.Done()
			assert.Equal(t, context.DeadlineExceeded, child.Err())
			assert.ErrorContains(t, context.Cause(child), "the request timed out")
			assert.NotEmpty(t, fmt.Sprint(child))
		}
		assert.Equal(t, 504, get(t.Context(), asynchttp.Func(asynchttp.Config{}, func(r *http.Request) (any, error) { check(r); return 1, nil })).Code)
		assert.Equal(t, 504, get(t.Context(), asynchttp.Func(asynchttp.Config{}, func(r *http.Request) (int, error) { check(r); return 1, nil })).Code)
	})
}

func TestAnOuterDeadlineReachesTheWorkAsADeadline(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		ctx, cancel := context.WithTimeout(t.Context(), s)
		defer cancel()
		got := make(chan error, 1)
		get(ctx, serve(asynchttp.Config{}, func(r *http.Request) (any, error) {
			<-r.Context().Done()
			got <- r.Context().Err()
			return 1, nil
		}))
		assert.Equal(t, context.DeadlineExceeded, <-got)
	})
}

func TestAReaderThatIsNotSentIsClosed(t *testing.T) {
	for name, tt := range map[string]struct {
		method string
		status int
		takes  time.Duration
	}{
		"HEAD": {"HEAD", 200, 0}, "no content": {"GET", 204, 0}, "bad status": {"GET", 99, 0}, "late": {"GET", 200, time.Minute},
	} {
		for _, serve := range []style{styles["Func"], styles["Suspend"]} {
			synctest.Test(t, func(t *testing.T) {
				d := &download{ctx: t.Context(), left: 1}
				serve(asynchttp.Config{}, after(tt.takes, returns(asynchttp.Response{Status: tt.status, Body: d}, nil))).
					ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(tt.method, "/", nil))
				time.Sleep(time.Hour)
				assert.EqualValues(t, 1, d.closed.Load(), name)
				assert.Equal(t, 1, d.left, name)
			})
		}
	}
}

// swallowing recovers from every panic, as some frameworks do.
func swallowing(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() { _ = recover() }()
		h.ServeHTTP(w, r)
	})
}

func TestAReadErrorAbortsTheConnection(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.start(swallowing(s.handler(asynchttp.Config{}, func(*http.Request) (any, error) {
			return asynchttp.Response{Body: io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errSecret))}, nil
		})))
		_, err := s.post(t.Context(), nil)
		assert.Error(t, err)
		e := <-s.ends
		assert.Equal(t, asynchttp.Failed, e.Outcome)
		assert.ErrorIs(t, e.Err, errSecret)
	})
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestAClientThatStopsReadingIsDropped(t *testing.T) {
	for _, body := range []any{endless{}, strings.Repeat("x", 1<<20)} {
		for timeout, want := range map[time.Duration]time.Duration{s: 30 * s, time.Minute: time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				cfg := asynchttp.Config{Timeout: timeout}
				seen := watch(&cfg)
				resp, stop := underServe(t, asynchttp.Func(cfg, returns(body, nil)))
				defer resp.Body.Close()
				assert.Equal(t, want, (<-seen.ends).Total)
				stop()
			})
		}
	}
}

func TestASlowClientGetsAllOfALongBody(t *testing.T) {
	for _, body := range []any{io.LimitReader(endless{}, 1<<20), make([]byte, 1<<20)} {
		synctest.Test(t, func(t *testing.T) {
			resp, stop := underServe(t, asynchttp.Func(asynchttp.Config{Timeout: s}, returns(typed("image/png", body), nil)))
			defer resp.Body.Close()
			for range 8 {
				time.Sleep(10 * s)
				_, err := io.CopyN(io.Discard, resp.Body, 1<<17)
				require.NoError(t, err)
			}
			_, err := io.ReadAll(resp.Body)
			require.NoError(t, err)
			stop()
		})
	}
}

func TestErrAbortHandlerAborts(t *testing.T) {
	for _, fn := range []work{returns(nil, fmt.Errorf("proxy: %w", http.ErrAbortHandler)), func(*http.Request) (any, error) { panic(http.ErrAbortHandler) }} {
		eachStyle(t, func(t *testing.T, serve style) {
			logs, cfg, w := testkit.CaptureLogs(t), asynchttp.Config{Admission: admission.New(admission.Config{})}, httptest.NewRecorder()
			seen := watch(&cfg)
			assert.PanicsWithValue(t, http.ErrAbortHandler, func() { serve(cfg, fn).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil)) })
			assert.Zero(t, (<-seen.ends).Status)
			assert.Empty(t, w.Body.String()+logs.String())
			assert.Zero(t, cfg.Admission.Stats().InFlight)
		})
	}
}

func TestWriteError(t *testing.T) {
	write := func(ctx context.Context, err error) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		asynchttp.WriteError(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), err)
		return w
	}
	logs := testkit.CaptureLogs(t)
	for _, err := range []error{errNotFound, errSecret, future.ErrTimeout, &http.MaxBytesError{Limit: 3}, &asynchttp.RefusedError{Reason: bulkhead.ErrFull}} {
		want, got := get(t.Context(), asynchttp.Func(asynchttp.Config{}, returns(nil, err))), write(t.Context(), err)
		assert.Equal(t, fmt.Sprint(want.Code, want.Header(), want.Body), fmt.Sprint(got.Code, got.Header(), got.Body))
	}
	assert.Equal(t, 2, strings.Count(logs.String(), "secret"))
	assert.Equal(t, 500, write(t.Context(), nil).Code)
	assert.PanicsWithValue(t, http.ErrAbortHandler, func() { write(t.Context(), http.ErrAbortHandler) })

	left, leave := context.WithCancel(t.Context())
	leave()
	assert.Empty(t, write(left, context.Canceled).Body.String())
}

func TestAHintBeyondTheDeadlineIsPassedOn(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		cfg := asynchttp.Config{TimeoutStatus: 408}
		seen := watch(&cfg)
		w := get(t.Context(), serve(cfg, func(r *http.Request) (any, error) {
			return retry.Do(r.Context(), retry.Policy{}, func(context.Context) (any, error) {
				return nil, &asynchttp.Problem{Status: http.StatusTooManyRequests, RetryAfter: time.Hour}
			})
		}))
		assert.Equal(t, "503 3600 refused", fmt.Sprint(w.Code, " ", w.Header().Get("Retry-After"), " ", (<-seen.ends).Outcome))
	})
}

func TestEventAsJSON(t *testing.T) {
	text, err := json.Marshal([]asynchttp.Event{{Outcome: asynchttp.TimedOut, Err: errSecret}, {}})
	require.NoError(t, err)
	var back []struct {
		Outcome asynchttp.Outcome
		Err     any
	}
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Contains(t, string(text), `"Outcome":"timeout"`)
	assert.Equal(t, "[{timeout secret} {Outcome(0) <nil>}]", fmt.Sprint(back))
	assert.ErrorContains(t, back[0].Outcome.UnmarshalText([]byte("won")), `unknown outcome "won"`)
}
