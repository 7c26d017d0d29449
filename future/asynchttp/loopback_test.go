package asynchttp_test

import (
	"context"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future/asynchttp"
)

// A site is a real server, with the one handler under test.
type site struct {
	*httptest.Server
	*watcher
	t     *testing.T
	major int
	serve style
}

// eachSite runs test for each style over HTTP/1.1 and HTTP/2.
func eachSite(t *testing.T, test func(*testing.T, *site)) {
	for major, proto := range map[int]string{1: "HTTP1", 2: "HTTP2"} {
		for name, serve := range styles {
			t.Run(proto+"/"+name, func(t *testing.T) {
				t.Parallel()
				test(t, &site{Server: httptest.NewUnstartedServer(nil), t: t, major: major, serve: serve})
			})
		}
	}
}

func (s *site) handler(cfg asynchttp.Config, fn work) http.Handler {
	s.watcher = watch(&cfg)
	return s.serve(cfg, fn)
}

func (s *site) start(h http.Handler) {
	var protocols http.Protocols
	protocols.SetHTTP1(s.major == 1)
	protocols.SetUnencryptedHTTP2(s.major == 2)
	s.Config.Handler, s.Config.Protocols = h, &protocols
	s.Start()
	s.Client().Transport.(*http.Transport).Protocols = &protocols
	s.t.Cleanup(s.Close)
}

type answer struct {
	status int
	body   string
	closes bool
}

func (s *site) post(ctx context.Context, body io.Reader, header ...string) (answer, error) {
	r, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL, body)
	require.NoError(s.t, err)
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	resp, err := s.Client().Do(r)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	assert.Equal(s.t, s.major, resp.ProtoMajor)
	text, err := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, string(text), resp.Close}, err
}

func (s *site) mustPost(body io.Reader, header ...string) answer {
	a, err := s.post(s.t.Context(), body, header...)
	require.NoError(s.t, err)
	return a
}

// stalled returns an upload that sends a few bytes and then nothing.
func stalled(t *testing.T) io.Reader {
	r, w := io.Pipe()
	context.AfterFunc(t.Context(), func() { _ = w.Close() })
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(strings.NewReader("start"), r), r}
}

func echo(r *http.Request) (any, error) {
	text, err := io.ReadAll(r.Body)
	return string(text), err
}

func TestResultRacingTimeout(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.start(s.handler(asynchttp.Config{Timeout: 2 * time.Millisecond}, after(1900*time.Microsecond, echo)))
		for range 40 {
			a := s.mustPost(strings.NewReader("hello"))
			assert.Equal(t, map[int]string{200: `"hello"`, 504: `{"title":"Gateway Timeout","status":504,"code":"timeout"}`}[a.status]+"\n", a.body)
			assert.Equal(t, a.status, (<-s.ends).Status)
		}
	})
}

func TestDisconnect(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		ctx, disconnect := context.WithCancel(t.Context())
		cause := make(chan error)
		s.start(s.handler(asynchttp.Config{}, func(r *http.Request) (any, error) {
			disconnect()
			<-r.Context().Done()
			cause <- context.Cause(r.Context())
			return 1, nil
		}))
		_, err := s.post(ctx, nil)
		require.ErrorIs(t, err, context.Canceled)
		assert.ErrorIs(t, <-cause, context.Canceled)
		e := <-s.ends
		assert.Equal(t, asynchttp.Canceled, e.Outcome)
		assert.Zero(t, e.Status)
	})
}

func TestCancellingMiddlewareNeverYieldsAnEmpty200(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		h := s.handler(asynchttp.Config{}, echo)
		s.start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Wrap") == "yes" {
				w = struct{ http.ResponseWriter }{w} // without Unwrap
			}
			ctx, cancel := context.WithCancel(r.Context())
			cancel()
			h.ServeHTTP(w, r.WithContext(ctx))
		}))
		for _, wrap := range []string{"no", "yes"} {
			_, err := s.post(t.Context(), nil, "Wrap", wrap)
			assert.Error(t, err, "wrapped: %s", wrap)
		}
	})
}

func TestSaturatedExecutorAndUnencodableValue(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: -1})
		require.NoError(t, pool.Submit(t.Context(), func(context.Context) { <-t.Context().Done() }))
		values := make(chan any, 2)
		values <- 1
		values <- []float64{1, math.Inf(1)}
		s.start(s.handler(asynchttp.Config{Executor: pool}, func(*http.Request) (any, error) { return <-values, nil }))
		assert.Equal(t, answer{200, "1\n", false}, s.mustPost(nil))
		assert.Equal(t, answer{500, internal + "\n", false}, s.mustPost(nil))
	})
}

func TestStalledUploadThatIsBeingRead(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		readErr := make(chan error, 1)
		s.start(s.handler(asynchttp.Config{Timeout: 200 * time.Millisecond}, func(r *http.Request) (any, error) {
			_, err := echo(r)
			readErr <- err
			return nil, err
		}))
		assert.Equal(t, 504, s.mustPost(stalled(t)).status)
		assert.ErrorContains(t, <-readErr, "the request has ended")
	})
}

func TestUnreadBody(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		bodies := make(chan io.ReadCloser, 1)
		s.start(s.handler(asynchttp.Config{}, func(r *http.Request) (any, error) {
			bodies <- r.Body
			return nil, errNotFound
		}))
		for _, tt := range []struct {
			body   io.Reader
			header []string
			closes bool
		}{
			{strings.NewReader("small"), nil, false},
			{stalled(t), nil, true},
			{stalled(t), []string{"Expect", "100-continue"}, true},
			{strings.NewReader("the next request works"), nil, false},
		} {
			a := s.mustPost(tt.body, tt.header...)
			assert.Equal(t, 404, a.status)
			assert.Equal(t, tt.closes && s.major == 1, a.closes)
			<-s.ends
			_, err := (<-bodies).Read(make([]byte, 1))
			assert.ErrorContains(t, err, "the request has ended")
		}
	})
}

func TestClosingAStalledBodyDoesNotBlock(t *testing.T) {
	eachSite(t, func(t *testing.T, s *site) {
		s.start(s.handler(asynchttp.Config{}, func(r *http.Request) (any, error) {
			assert.NoError(t, r.Body.Close())
			_, err := echo(r)
			assert.ErrorIs(t, err, http.ErrBodyReadAfterClose)
			return 1, nil
		}))
		assert.Equal(t, 200, s.mustPost(stalled(t)).status)
	})
}
