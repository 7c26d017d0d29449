package asynchttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestUploadedFilesAreRemovedWhenTheWorkIsOver(t *testing.T) {
	files := testkit.TempFiles(t)
	cfg := asynchttp.Config{Timeout: 2 * s}
	for name, serve := range map[string]func(work) http.Handler{
		"Func": func(fn work) http.Handler { return asynchttp.Func(cfg, fn) },
		"Handle": func(fn work) http.Handler {
			return asynchttp.Handle(cfg, func(r *http.Request) *future.Future[any] {
				return future.Go(r.Context(), func(context.Context) (any, error) { return fn(r) })
			})
		},
		"Suspend": func(fn work) http.Handler { return styles["Suspend"](cfg, fn) },
		"Suspend, at once": func(fn work) http.Handler {
			return asynchttp.Suspend(cfg, func(r *http.Request, _ *guard.Guard[any]) { _, _ = fn(r) })
		},
		"Stream": func(fn work) http.Handler {
			return asynchttp.Stream(cfg, func(r *http.Request, _ func(int) error) error { _, err := fn(r); return err })
		},
	} {
		for _, takes := range []time.Duration{s, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				serve(func(r *http.Request) (any, error) {
					assert.NoError(t, r.ParseMultipartForm(1))
					time.Sleep(takes)
					assert.Equal(t, 1, files(), "%s: the work may still use its file", name)
					if takes > s {
						panic("late")
					}
					return 1, nil
				}).ServeHTTP(httptest.NewRecorder(), testkit.Upload(t, "/"))
				time.Sleep(time.Hour)
				assert.Zero(t, files(), "%s after %v", name, takes)
			})
		}
	}
}

func TestAFormOnTheUsersOwnGoroutineLastsUntilItsResult(t *testing.T) {
	files := testkit.TempFiles(t)
	for _, fallback := range []bool{false, true} {
		for _, resumes := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				cfg, start := asynchttp.Config{Timeout: 2 * s}, time.Now()
				var late atomic.Bool
				cfg.Observer.Late = func(context.Context, string, error) { late.Store(true) }
				asynchttp.Suspend(cfg, func(r *http.Request, g *guard.Guard[int]) {
					if fallback {
						g.OnTimeout(func() { g.Resume(0) })
					}
					go func() {
						time.Sleep(s)
						assert.NoError(t, r.ParseMultipartForm(1))
						if time.Sleep(1500 * time.Millisecond); resumes {
							g.Resume(1)
						}
					}()
				}).ServeHTTP(httptest.NewRecorder(), testkit.Upload(t, "/"))
				time.Sleep(2499*time.Millisecond - time.Since(start))
				runtime.GC()
				assert.Equal(t, 1, files())
				time.Sleep(time.Millisecond)
				synctest.Wait()
				assert.Equal(t, resumes, files() == 0)
				assert.Equal(t, resumes, late.Load())
				time.Sleep(s)
			})
			require.Eventually(t, func() bool { runtime.GC(); return files() == 0 }, time.Minute, time.Millisecond,
				"without a result, the files go with the request")
		}
	}
}

func TestAFormThatTheFunctionParsedGoesWithTheResponse(t *testing.T) {
	files := testkit.TempFiles(t)
	synctest.Test(t, func(t *testing.T) {
		asynchttp.Suspend(asynchttp.Config{}, func(r *http.Request, _ *guard.Guard[int]) {
			assert.NoError(t, r.ParseMultipartForm(1))
		}).ServeHTTP(httptest.NewRecorder(), testkit.Upload(t, "/"))
		assert.Zero(t, files())
	})
}

// A slowWriter holds the response back, as a server does during its shutdown.
type slowWriter struct{ http.ResponseWriter }

func (w slowWriter) WriteHeader(status int) {
	time.Sleep(time.Hour)
	w.ResponseWriter.WriteHeader(status)
}

func TestAFormGoesWithAResponseThatWasSentAfterTheTimeout(t *testing.T) {
	files := testkit.TempFiles(t)
	synctest.Test(t, func(t *testing.T) {
		asynchttp.Suspend(asynchttp.Config{}, func(r *http.Request, g *guard.Guard[int]) {
			g.Go(nil, func(context.Context) (int, error) { time.Sleep(s); return 1, r.ParseMultipartForm(1) })
		}).ServeHTTP(slowWriter{httptest.NewRecorder()}, testkit.Upload(t, "/"))
		assert.Zero(t, files())
	})
}

func TestAFormThatMiddlewareParsedIsTheMiddlewares(t *testing.T) {
	files, r := testkit.TempFiles(t), testkit.Upload(t, "/")
	require.NoError(t, r.ParseMultipartForm(1))
	asynchttp.Func(asynchttp.Config{}, returns(1, nil)).ServeHTTP(httptest.NewRecorder(), r)
	assert.Equal(t, 1, files())
}

// A slowBody returns from its first read only after a while, and then does what
// MaxBytesReader does: it sets a header.
type slowBody struct {
	io.ReadCloser
	w     http.ResponseWriter
	delay time.Duration
}

func (b slowBody) Read([]byte) (int, error) {
	time.Sleep(b.delay)
	b.w.Header().Set("Read", "returned")
	return 0, io.ErrUnexpectedEOF
}

func TestTheResponseWaitsForAReadThatMayChangeIt(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		w, ctx := httptest.NewRecorder(), context.WithValue(t.Context(), http.ServerContextKey, &http.Server{})
		r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", slowBody{http.NoBody, w, time.Minute})
		serve(asynchttp.Config{Timeout: s}, echo).ServeHTTP(w, r)
		assert.Equal(t, http.StatusGatewayTimeout, w.Code)
		assert.Equal(t, "returned", w.Result().Header.Get("Read"))
	})
}

func TestABlockedBodyWithoutAServer(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		for want, wrap := range map[time.Duration]func(io.Reader) io.Reader{
			s:                        func(r io.Reader) io.Reader { return r },
			s + 250*time.Millisecond: func(r io.Reader) io.Reader { return io.NopCloser(r) },
		} {
			pr, pw := io.Pipe()
			w, start := httptest.NewRecorder(), time.Now()
			serve(asynchttp.Config{Timeout: s}, echo).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", wrap(pr)))
			assert.Equal(t, want, time.Since(start))
			assert.Equal(t, http.StatusGatewayTimeout, w.Code)
			require.NoError(t, pw.Close())
		}
	})
}

func TestOversizedBodyRacingTheTimeout(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.start(http.MaxBytesHandler(s.serve(asynchttp.Config{Timeout: 2 * time.Millisecond}, echo), 8))
		for i := range 30 {
			pr, pw := io.Pipe()
			time.AfterFunc(time.Duration(1500+50*i)*time.Microsecond, func() {
				_, _ = io.WriteString(pw, "far more than eight bytes")
				_ = pw.Close()
			})
			// The server may close the connection while the client is still writing.
			if a, err := s.post(t.Context(), io.MultiReader(strings.NewReader("a"), pr)); err == nil {
				assert.Contains(t, []int{413, 504}, a.status)
			}
			_ = pr.Close()
		}
	})
}

func TestStalledUploadBehindAWriterWithoutUnwrap(t *testing.T) {
	type recorder struct {
		http.ResponseWriter
		_ int
	}
	eachSite(t, func(t *testing.T, s *site) {
		h := s.handler(asynchttp.Config{Timeout: 50 * time.Millisecond}, echo)
		s.start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(&recorder{ResponseWriter: w}, r) }))
		assert.Equal(t, 504, s.mustPost(stalled(t)).status)
	})
}
