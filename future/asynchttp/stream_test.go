package asynchttp_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/internal/testkit"
)

type (
	sender   = func(any) error
	streamer = func(*http.Request, sender) error
)

// A timeline writes the time of each flush into the body.
type timeline struct {
	*httptest.ResponseRecorder
	start time.Time
}

func (w timeline) Flush() { fmt.Fprintf(w.Body, "[%v]", time.Since(w.start)) }

func stream(cfg asynchttp.Config, r *http.Request, fn streamer) *httptest.ResponseRecorder {
	w := timeline{httptest.NewRecorder(), time.Now()}
	asynchttp.Stream(cfg, fn).ServeHTTP(w, r)
	return w.ResponseRecorder
}

// script sleeps for each duration, returns each error, calls each function and sends the rest.
func script(steps ...any) streamer {
	return func(_ *http.Request, send sender) error {
		for _, step := range steps {
			switch step := step.(type) {
			case time.Duration:
				time.Sleep(step)
			case error:
				return step
			case func():
				step()
			default:
				if err := send(step); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

func TestStream(t *testing.T) {
	const alive, failed = ": keep-alive\n\n", "event: problem\ndata: " + internal + "\n\n"
	const missing = `{"title":"Not Found","status":404,"detail":"\u003cnone\u003e","code":"no_account"}` + "\n"
	for name, tt := range map[string]struct {
		timeout time.Duration
		fn      streamer
		end     string
		body    string
	}{
		"values":  {0, script(1, s, "a\nb"), "success 200", "data: 1\n\n[0s]data: \"a\\nb\"\n\n[1s]"},
		"nothing": {0, script(), "success 200", ""},
		"messages": {0, script(asynchttp.Message{ID: "7", Name: "tick", Data: 1}, &asynchttp.Message{}), "success 200",
			"id: 7\nevent: tick\ndata: 1\n\n[0s]data: null\n\n[0s]"},
		"silence":          {0, script(1, 10*s, 2, 40*s), "success 200", "data: 1\n\n[0s]data: 2\n\n[10s]" + alive + "[25s]" + alive + "[40s]"},
		"a short timeout":  {4 * s, script(20*s, 1), "success 200", alive + "[2s]" + alive + "[17s]data: 1\n\n[20s]"},
		"a long timeout":   {time.Hour, script(16 * s), "success 200", alive + "[15s]"},
		"no timeout":       {-1, script(16 * s), "success 200", alive + "[15s]"},
		"an early error":   {0, script(14*s, errNotFound), "error 404", missing},
		"a late error":     {0, script(1, errNotFound), "error 200", "data: 1\n\n[0s]event: problem\ndata: " + missing + "\n"},
		"after a comment":  {0, script(16*s, errSecret), "error 200", alive + "[15s]" + failed},
		"unencodable":      {0, script(math.NaN()), "error 500", internal + "\n"},
		"unencodable, too": {0, script(1, math.NaN()), "error 200", "data: 1\n\n[0s]" + failed},
		"a panic":          {0, script(1, func() { panic("secret") }), "error 200", "data: 1\n\n[0s]" + failed},
		"Goexit":           {0, script(1, runtime.Goexit), "error 200", "data: 1\n\n[0s]" + failed},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cfg := asynchttp.Config{Timeout: tt.timeout, Admission: admission.New(admission.Config{})}
				seen := watch(&cfg)
				w := stream(cfg, httptest.NewRequest(http.MethodGet, "/", nil), tt.fn)
				e := <-seen.ends
				assert.Equal(t, tt.end, fmt.Sprint(e.Outcome, " ", e.Status))
				assert.Equal(t, e.Status, w.Code)
				assert.Equal(t, w.Code == 200, w.Header().Get("Content-Type") == "text/event-stream")
				time.Sleep(time.Hour) // nothing is written after the end
				assert.Equal(t, tt.body, w.Body.String())
				assert.Zero(t, cfg.Admission.Stats().InFlight)
				assert.Empty(t, seen.lates)
			})
		})
	}
}

func FuzzNoTextLeavesItsField(f *testing.F) {
	f.Add("1\n\ndata: forged", "a\revent: b", "c\r\n\r\nid: 9")
	f.Add("\x00", " ", "\u2028")
	f.Fuzz(func(t *testing.T, id, name, data string) {
		w := httptest.NewRecorder()
		asynchttp.Stream(asynchttp.Config{}, script(asynchttp.Message{ID: "i" + id, Name: "n" + name, Data: data})).
			ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		assert.Regexp(t, `^id: i[^\r\n\x00]*\nevent: n[^\r\n]*\ndata: "[^\r\n]*"\n\n$`, w.Body.String())
	})
}

func TestAStreamIsAdmittedAndHoldsItsTicket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := asynchttp.Config{Admission: admission.New(admission.Config{FixedLimit: 1, MaxQueue: -1})}
		go stream(cfg, httptest.NewRequest(http.MethodGet, "/", nil), script(1, time.Hour))
		time.Sleep(time.Minute)
		assert.Equal(t, 503, stream(cfg, httptest.NewRequest(http.MethodGet, "/", nil), script(1)).Code)
		time.Sleep(time.Hour)
		assert.Equal(t, 200, stream(cfg, httptest.NewRequest(http.MethodGet, "/", nil), script(1)).Code)
	})
}

func TestSendFromManyGoroutinesAndAfterTheEnd(t *testing.T) {
	var kept sender
	w := httptest.NewRecorder()
	asynchttp.Stream(asynchttp.Config{}, func(_ *http.Request, send sender) error {
		kept = send
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { assert.NoError(t, send(1)) })
		}
		wg.Wait()
		return nil
	}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.ErrorIs(t, kept(2), context.Canceled)
	assert.Equal(t, strings.Repeat("data: 1\n\n", 100), w.Body.String())
}

func TestAStreamAndItsRequestsBody(t *testing.T) {
	reads := func(first ...any) streamer {
		return func(r *http.Request, send sender) error {
			_ = script(first...)(r, send)
			text, err := io.ReadAll(r.Body)
			return errors.Join(err, send(len(text)))
		}
	}
	upload := func(takes time.Duration) io.Reader {
		pr, pw := io.Pipe()
		time.AfterFunc(takes, func() { _, _ = io.WriteString(pw, "text"); _ = pw.Close() })
		return pr
	}
	synctest.Test(t, func(t *testing.T) {
		post := func(body io.Reader, fn streamer) string {
			return stream(asynchttp.Config{}, httptest.NewRequest(http.MethodPost, "/", body), fn).Body.String()
		}
		assert.Equal(t, "data: 0\n\n[0s]data: 4\n\n[0s]", post(strings.NewReader("text"), reads(0)), "a small body outlasts the headers")
		assert.Contains(t, post(io.LimitReader(endless{}, 1<<20), reads(0)), "event: problem")
		assert.Equal(t, "data: 1048576\n\n[0s]", post(io.LimitReader(endless{}, 1<<20), reads()))
		assert.Equal(t, "data: 4\n\n[20.1s]", post(upload(20100*time.Millisecond), reads()), "the headers wait for an upload")
		assert.Contains(t, post(upload(time.Minute), reads()), `"status":504`)
		time.Sleep(time.Minute)
	})
}

func TestAStreamThatCannotFlushFailsLoudly(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	http.TimeoutHandler(asynchttp.Stream(asynchttp.Config{}, script(1)), time.Minute, "").
		ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Contains(t, logs.String(), "needs a ResponseWriter that can flush")
}

// eachStreamSite runs test over HTTP/1.1 and HTTP/2.
func eachStreamSite(t *testing.T, cfg asynchttp.Config, test func(t *testing.T, s *site, open func(method string, fn streamer) *http.Response)) {
	for _, major := range []int{1, 2} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) {
			t.Parallel()
			cfg := cfg
			s := &site{Server: httptest.NewUnstartedServer(nil), watcher: watch(&cfg), t: t, major: major}
			test(t, s, func(method string, fn streamer) *http.Response {
				s.start(asynchttp.Stream(cfg, fn))
				r, err := http.NewRequestWithContext(t.Context(), method, s.URL, nil)
				require.NoError(t, err)
				resp, err := s.Client().Do(r)
				require.NoError(t, err)
				return resp
			})
		})
	}
}

func TestAStreamEndsWhenItsClientLeaves(t *testing.T) {
	eachStreamSite(t, asynchttp.Config{}, func(t *testing.T, s *site, open func(string, streamer) *http.Response) {
		failed := make(chan error)
		resp := open(http.MethodGet, func(r *http.Request, send sender) error {
			assert.NoError(t, send(1))
			<-r.Context().Done()
			failed <- send(2)
			return nil
		})
		line, err := bufio.NewReader(resp.Body).ReadString('\n')
		require.NoError(t, err)
		assert.Equal(t, "data: 1\n", line)
		assert.Equal(t, "no-cache", resp.Header.Get("Cache-Control"))
		require.NoError(t, resp.Body.Close())
		assert.ErrorIs(t, <-failed, context.Canceled)
		e := <-s.ends
		assert.Equal(t, "cancelled 200", fmt.Sprint(e.Outcome, " ", e.Status))
	})
}

func TestAStreamEndsWhenItsClientStopsReading(t *testing.T) {
	eachStreamSite(t, asynchttp.Config{Timeout: time.Second}, func(t *testing.T, s *site, open func(string, streamer) *http.Response) {
		resp := open(http.MethodGet, func(_ *http.Request, send sender) (err error) {
			for text := strings.Repeat("x", 100<<10); err == nil; {
				err = send(text)
			}
			return err
		})
		defer resp.Body.Close()
		assert.Equal(t, asynchttp.Canceled, (<-s.ends).Outcome)
	})
}

func TestAStreamOutlastsItsTimeoutAndTheServers(t *testing.T) {
	eachStreamSite(t, asynchttp.Config{Timeout: time.Second}, func(t *testing.T, s *site, open func(string, streamer) *http.Response) {
		s.Config.WriteTimeout, s.Config.ReadTimeout = time.Second, time.Second
		resp := open(http.MethodGet, script(1, 1200*time.Millisecond, 2))
		defer resp.Body.Close()
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Contains(t, string(text), "data: 2\n\n")
	})
}

func TestHeadEndsAStream(t *testing.T) {
	eachStreamSite(t, asynchttp.Config{}, func(t *testing.T, s *site, open func(string, streamer) *http.Response) {
		resp := open(http.MethodHead, func(r *http.Request, send sender) error {
			err := send(1)
			<-r.Context().Done()
			return err
		})
		defer resp.Body.Close()
		assert.Equal(t, "text/event-stream", resp.Header.Get("Content-Type"))
		assert.Equal(t, http.StatusOK, (<-s.ends).Status)
	})
}
