package dependency_test

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/mdc"
)

const stubURL = "http://ledger.test/"

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type reader func([]byte) (int, error)

func (f reader) Read(p []byte) (int, error) { return f(p) }

// A watched body counts its first Close.
type watched struct {
	io.ReadCloser
	closes *atomic.Int32
	once   sync.Once
}

func (w *watched) Close() error {
	w.once.Do(func() { w.closes.Add(1) })
	return w.ReadCloser.Close()
}

// A stub is a transport that needs no network, for tests in virtual time.
type stub struct {
	respond             func(n int, r *http.Request) (*http.Response, error)
	calls, open, closed atomic.Int32
}

func (s *stub) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		defer r.Body.Close()
	}
	resp, err := s.respond(int(s.calls.Add(1)), r)
	if err == nil {
		s.open.Add(1)
		resp.Body = &watched{ReadCloser: resp.Body, closes: &s.closed}
	}
	return resp, err
}

func response(status int, body io.Reader) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: io.NopCloser(body)}
}

// always answers with the attempt's number as the body, or fails with err.
func always(status int, err error) *stub {
	return &stub{respond: func(n int, _ *http.Request) (*http.Response, error) {
		if err != nil {
			return nil, err
		}
		return response(status, strings.NewReader(fmt.Sprint(n))), nil
	}}
}

func through(d *dependency.Dependency, next http.RoundTripper) *http.Client {
	return &http.Client{Transport: d.Transport(next)}
}

func get(ctx context.Context) *http.Request { return request(ctx, http.MethodGet, stubURL, nil) }

// trickle gives n bytes, each after that gap.
func trickle(ctx context.Context, n int, gap time.Duration) io.Reader {
	return reader(func(p []byte) (int, error) {
		if n--; n < 0 {
			return 0, io.EOF
		}
		if err := sleep(ctx, gap); err != nil {
			return 0, err
		}
		return copy(p, "x"), nil
	})
}

func TestStatuses(t *testing.T) {
	for status, failure := range map[int]bool{
		200: false, 400: false, 404: false, 409: false, 501: false, 505: false, 600: false,
		408: true, 429: true, 500: true, 502: true, 503: true, 504: true, 599: true,
	} {
		bubble(t, fmt.Sprint(status), func(t *testing.T) {
			d, s := dependency.New(config{}), always(status, nil)
			got, body := fetch(t, through(d, s), get(t.Context()))
			assert.Equal(t, status, got)
			assert.Equal(t, map[bool][2]int{false: {1, 0}, true: {3, 3}}[failure], counted(d))
			assert.Equal(t, fmt.Sprint(s.calls.Load()), body, "the last attempt's")
			assert.Equal(t, s.open.Load(), s.closed.Load())
		})
	}
	bubble(t, "that IsFailure declines", func(t *testing.T) {
		d := dependency.New(config{Breaker: breaker.Config{IsFailure: func(err error) bool {
			assert.EqualError(t, err, "dependency: status 429 Too Many Requests")
			status, ok := errors.AsType[*dependency.StatusError](err)
			return !ok || status.Code != http.StatusTooManyRequests
		}}})
		_, body := fetch(t, through(d, hinting("1", "")), get(t.Context()))
		assert.Equal(t, "1", body)
		assert.Equal(t, [2]int{1, 0}, counted(d))
	})
	for ctxName, want := range map[string]int{"a client's, nearly spent": 0, "a client's, with time left": 3, "our own": 3} {
		bubble(t, "504 under a deadline that is "+ctxName, func(t *testing.T) {
			ctx := map[string]context.Context{
				"a client's, nearly spent":   deadline.FromClient(timeout(t, 900*ms)),
				"a client's, with time left": deadline.FromClient(timeout(t, time.Minute)),
				"our own":                    timeout(t, 900*ms),
			}[ctxName]
			d := dependency.New(config{})
			fetch(t, through(d, always(http.StatusGatewayTimeout, nil)), get(ctx))
			assert.Equal(t, [2]int{want, want}, counted(d))
		})
	}
}

func TestWhatIsRepeated(t *testing.T) {
	dial, reset := &net.OpError{Op: "dial", Err: errDown}, &net.OpError{Op: "read", Err: errDown}
	for _, c := range []struct {
		method, key string
		stream      bool
		err         error
		calls       int32
	}{
		{http.MethodGet, "", false, reset, 3},
		{http.MethodPut, "", false, reset, 3},
		{http.MethodDelete, "", false, reset, 3},
		{http.MethodPost, "", false, reset, 1},
		{http.MethodPatch, "", false, reset, 1},
		{http.MethodPost, " ", false, reset, 1},
		{http.MethodPost, "7", false, reset, 3},
		{http.MethodPost, "", false, dial, 3},
		{http.MethodPost, "7", true, dial, 1},
		{http.MethodGet, "", true, reset, 1},
		{http.MethodGet, "", false, x509.UnknownAuthorityError{}, 1},
		{http.MethodGet, "", false, &net.OpError{Op: "remote error", Err: errors.New("tls: certificate required")}, 1},
	} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			r := request(t.Context(), c.method, stubURL, strings.NewReader("pay"))
			r.Header.Set("Idempotency-Key", c.key)
			if c.stream {
				r.GetBody = nil
			}
			s := &stub{respond: func(_ int, r *http.Request) (*http.Response, error) {
				body, _ := io.ReadAll(r.Body)
				assert.Equal(t, "pay", string(body))
				return nil, c.err
			}}
			_, err := through(dependency.New(config{}), s).Do(r) //nolint:bodyclose // it fails
			assert.ErrorIs(t, err, c.err)
			assert.Equal(t, c.calls, s.calls.Load())
		})
	}
}

// hinting answers 429 with those headers, and then 200.
func hinting(retryAfter, date string) *stub {
	return &stub{respond: func(n int, _ *http.Request) (*http.Response, error) {
		resp := response(http.StatusOK, strings.NewReader(fmt.Sprint(n)))
		if n == 1 {
			resp.StatusCode, resp.Header = http.StatusTooManyRequests, http.Header{"Retry-After": {retryAfter}, "Date": {date}}
		}
		return resp, nil
	}}
}

func TestRetryAfter(t *testing.T) {
	const never = -1
	for _, c := range []struct {
		value, date string
		wait        time.Duration
	}{
		{"5", "", 5 * time.Second},
		{` "5" `, "", 5 * time.Second},
		{"Sat, 01 Jan 2000 00:00:05 GMT", "", 5 * time.Second}, // a bubble's clock starts at midnight
		{"Sat, 01 Jan 2000 07:00:05 GMT", "Sat, 01 Jan 2000 07:00:00 GMT", 5 * time.Second},
		{"Fri, 31 Dec 1999 00:00:00 GMT", "", 0},
		{"-5", "", 0},
		{"soon", "", 0},
		{"61", "", never},
		{"99999999999999999999999", "", never},
	} {
		bubble(t, c.value, func(t *testing.T) {
			d, start := dependency.New(config{Retry: retry.Policy{Base: -1}}), time.Now()
			status, _ := fetch(t, through(d, hinting(c.value, c.date)), get(t.Context()))
			assert.Equal(t, c.wait == never, status == http.StatusTooManyRequests)
			wait := max(c.wait, 0)
			assert.WithinRange(t, time.Now(), start.Add(wait), start.Add(wait+wait/5))
		})
	}
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("5", "")
	f.Add("Sat, 01 Jan 2000 07:00:05 GMT", "Mon, 01 Jan 0001 07:00:00 GMT")
	f.Fuzz(func(t *testing.T, value, date string) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			fetch(t, through(dependency.New(config{}), hinting(value, date)), get(t.Context()))
			assert.LessOrEqual(t, time.Since(start), 72*time.Second)
		})
	})
}

func TestDuringABackoff(t *testing.T) {
	bubble(t, "nothing is held, and the caller can leave", func(t *testing.T) {
		d, s := dependency.New(config{}), hinting("5", "")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, func() {
			assert.Zero(t, d.Stats().Bulkhead.InUse)
			assert.EqualValues(t, 1, s.closed.Load())
			cancel()
		})
		_, err := through(d, s).Do(get(ctx)) //nolint:bodyclose // it fails
		assert.ErrorIs(t, err, context.Canceled)
	})
	bubble(t, "a stalled body holds no permit", func(t *testing.T) {
		d := dependency.New(config{Retry: retry.Policy{Attempts: 2}})
		s := &stub{respond: func(n int, r *http.Request) (*http.Response, error) {
			return response(http.StatusBadGateway, trickle(r.Context(), 2-n, time.Hour)), nil
		}}
		time.AfterFunc(ms, func() { assert.Zero(t, d.Stats().Bulkhead.InUse) })
		start := time.Now()
		fetch(t, through(d, s), get(t.Context()))
		assert.Equal(t, 100*ms, time.Since(start))
	})
	for name, page := range map[string]struct {
		size int
		gap  time.Duration // before each byte
	}{"short": {32 << 10, 0}, "long": {1 << 20, 0}, "slow": {5, time.Second}} {
		respond := func(_ int, r *http.Request) (*http.Response, error) {
			if page.gap > 0 {
				return response(http.StatusBadGateway, trickle(r.Context(), page.size, page.gap)), nil
			}
			return response(http.StatusBadGateway, strings.NewReader(strings.Repeat("x", page.size))), nil
		}
		bubble(t, "the breaker opens, and the caller gets all of a "+name+" body", func(t *testing.T) {
			d, s := dependency.New(config{Breaker: breaker.Config{Window: 1}}), &stub{respond: respond}
			status, body := fetch(t, through(d, s), get(t.Context()))
			assert.Equal(t, http.StatusBadGateway, status)
			assert.Equal(t, page.size, len(body))
			assert.EqualValues(t, 1, s.closed.Load())
		})
		bubble(t, "a "+name+" body is closed before the retry is sent", func(t *testing.T) {
			s := new(stub)
			s.respond = func(n int, r *http.Request) (*http.Response, error) {
				assert.EqualValues(t, n-1, s.closed.Load())
				return respond(n, r)
			}
			fetch(t, through(dependency.New(config{}), s), get(t.Context()))
			assert.EqualValues(t, 3, s.calls.Load())
		})
		bubble(t, "a "+name+" body is closed if GetBody panics", func(t *testing.T) {
			s, r := &stub{respond: respond}, request(t.Context(), http.MethodPut, stubURL, strings.NewReader("pay"))
			r.GetBody = func() (io.ReadCloser, error) { panic("no body") }
			assert.Panics(t, func() { fetch(t, through(dependency.New(config{}), s), r) })
			assert.EqualValues(t, 1, s.closed.Load())
		})
		bubble(t, "a "+name+" body holds no permit, and is closed if the caller leaves", func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var d *dependency.Dependency
			s := &stub{respond: respond}
			d = dependency.New(config{Retry: retry.Policy{OnRetry: func(context.Context, int, error, time.Duration) {
				assert.Zero(t, d.Stats().Bulkhead.InUse)
				assert.Equal(t, name == "short", s.closed.Load() == 1)
				cancel()
			}}})
			_, err := through(d, s).Do(get(ctx)) //nolint:bodyclose // there is none
			require.ErrorIs(t, err, context.Canceled)
			assert.EqualValues(t, 1, s.closed.Load())
		})
	}
	bubble(t, "the breaker opens, after a body that ended because we hung up", func(t *testing.T) {
		s := &stub{respond: func(_ int, r *http.Request) (*http.Response, error) {
			return response(http.StatusBadGateway, reader(func([]byte) (int, error) {
				<-r.Context().Done()
				return 0, io.EOF
			})), nil
		}}
		resp, err := through(dependency.New(config{Breaker: breaker.Config{Window: 1}}), s).Do(get(t.Context()))
		require.NoError(t, err)
		defer resp.Body.Close()
		_, err = io.ReadAll(resp.Body)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
	bubble(t, "GetBody breaks", func(t *testing.T) {
		d, r := dependency.New(config{}), request(t.Context(), http.MethodPut, stubURL, strings.NewReader("pay"))
		r.GetBody = func() (io.ReadCloser, error) { return nil, errDown }
		_, body := fetch(t, through(d, always(http.StatusBadGateway, nil)), r)
		assert.Equal(t, "1", body)
		assert.Equal(t, [2]int{1, 1}, counted(d))
	})
}

func TestTheCallersRequest(t *testing.T) {
	bubble(t, "is unchanged, and its id and time are forwarded", func(t *testing.T) {
		var sent []string
		s := &stub{respond: func(_ int, r *http.Request) (*http.Response, error) {
			sent = append(sent, r.Header.Get("X-Request-Id")+" "+r.Header.Get("Grpc-Timeout"))
			time.Sleep(time.Second)
			return response(http.StatusBadGateway, http.NoBody), nil
		}}
		transport := dependency.New(config{Retry: retry.Policy{Attempts: 2, Base: -1}}).Transport(s)
		for _, ctx := range []context.Context{mdc.WithRequestID(timeout(t, time.Minute), "r-1"), t.Context()} {
			r := request(ctx, http.MethodPut, stubURL, strings.NewReader("pay"))
			body := r.Body
			resp, err := transport.RoundTrip(r)
			require.NoError(t, err)
			assert.NoError(t, resp.Body.Close())
			assert.Same(t, r, resp.Request)
			assert.Empty(t, r.Header)
			assert.Equal(t, body, r.Body)
		}
		assert.Equal(t, []string{"r-1 60000000u", "r-1 59000000u", " ", " "}, sent)
	})
	for _, name := range []string{"sent", "refused", "too late"} {
		bubble(t, "has its body closed when "+name, func(t *testing.T) {
			d, ctx := dependency.New(config{}), t.Context()
			switch name {
			case "refused":
				d.Breaker().ForceOpen()
			case "too late":
				ctx = timeout(t, 0)
			}
			var closes atomic.Int32
			r := request(ctx, http.MethodPut, stubURL, &watched{ReadCloser: io.NopCloser(strings.NewReader("pay")), closes: &closes})
			_, err := d.Transport(always(0, errDown)).RoundTrip(r) //nolint:bodyclose // it fails
			assert.Error(t, err)
			assert.EqualValues(t, 1, closes.Load())
		})
	}
}

func BenchmarkTransport(b *testing.B) {
	body := io.NopCloser(reader(func([]byte) (int, error) { return 0, io.EOF }))
	transport := dependency.New(config{}).Transport(roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
	}))
	r := get(context.Background())
	for b.Loop() {
		resp, _ := transport.RoundTrip(r)
		_ = resp.Body.Close()
	}
}
