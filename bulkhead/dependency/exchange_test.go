package dependency_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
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
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestSilence(t *testing.T) {
	const short, long = 9 * time.Second, 11 * time.Second
	for _, c := range []struct {
		name                               string
		source, sink, headers, body, think time.Duration // the gaps on each side
		contentType                        string
		timesOut                           bool
	}{
		{name: "steady in every part", source: short, sink: short, headers: 0, body: short},
		{name: "our own upload is slow", source: long},
		{name: "the caller reads slowly", think: long},
		{name: "an event stream", body: time.Hour, contentType: "Text/Event-Stream ; charset=utf-8"},
		{name: "in the upload", sink: long, timesOut: true},
		{name: "before the headers", headers: long, contentType: "text/event-stream", timesOut: true},
		{name: "in the body", body: long, timesOut: true},
	} {
		bubble(t, c.name, func(t *testing.T) {
			d := dependency.New(config{})
			s := &stub{respond: func(_ int, r *http.Request) (*http.Response, error) {
				for {
					if _, err := r.Body.Read(make([]byte, 1)); err != nil {
						break
					}
					_ = sleep(r.Context(), c.sink)
				}
				resp := response(http.StatusOK, trickle(r.Context(), 3, c.body))
				resp.Header.Set("Content-Type", c.contentType)
				if _ = sleep(r.Context(), c.headers); r.Context().Err() != nil {
					return nil, r.Context().Err()
				}
				return resp, nil
			}}
			resp, err := through(d, s).Do(request(t.Context(), http.MethodPost, stubURL, trickle(t.Context(), 3, c.source)))
			if err == nil {
				defer resp.Body.Close()
				for err == nil {
					time.Sleep(c.think)
					_, err = resp.Body.Read(make([]byte, 1))
				}
			}
			assert.Equal(t, c.timesOut, os.IsTimeout(err), err)
			assert.Equal(t, c.timesOut, !errors.Is(err, io.EOF), err)
			assert.Zero(t, d.Stats().Bulkhead.InUse)
			assert.Equal(t, c.sink == long || c.headers == long, d.Stats().Breaker.Failures == 1, "judged at the headers")
		})
	}
}

func TestAResponseThatEndsBecauseWeHungUpIsATimeout(t *testing.T) {
	for _, part := range []string{"headers", "body"} {
		bubble(t, part, func(t *testing.T) {
			s := &stub{respond: func(_ int, r *http.Request) (*http.Response, error) {
				if part == "headers" {
					<-r.Context().Done()
				}
				return response(http.StatusOK, reader(func([]byte) (int, error) {
					<-r.Context().Done()
					return 0, io.EOF
				})), nil
			}}
			resp, err := through(dependency.New(config{}), s).Do(get(t.Context()))
			if part == "body" {
				require.NoError(t, err)
				_, err = io.ReadAll(resp.Body)
				_ = resp.Body.Close()
			}
			assert.True(t, os.IsTimeout(err), err)
			assert.Equal(t, s.open.Load(), s.closed.Load())
		})
	}
}

func TestAnUploadCutOffByTheServiceCounts(t *testing.T) {
	d := dependency.New(config{})
	body, _ := io.Pipe()
	_, err := through(d, roundTripper(func(r *http.Request) (*http.Response, error) {
		_ = r.Body.Close()
		_, _ = r.Body.Read(make([]byte, 1))
		return nil, errDown
	})).Do(request(t.Context(), http.MethodPut, stubURL, body)) //nolint:bodyclose // it fails
	assert.ErrorIs(t, err, errDown)
	assert.Equal(t, [2]int{1, 1}, counted(d))
}

func TestALoserDoesNotShareTheCallersRequest(t *testing.T) {
	bubble(t, "which the caller may use again", func(t *testing.T) {
		s := &stub{respond: func(n int, r *http.Request) (*http.Response, error) {
			if n == 1 {
				time.Sleep(5 * time.Second)
			}
			assert.Empty(t, r.Header)
			return response(http.StatusOK, http.NoBody), nil
		}}
		r := get(t.Context())
		fetch(t, through(dependency.New(hedging()), s), r)
		r.Header.Set("Page", "2")
	})
}

func TestAResponseHoldsItsPermit(t *testing.T) {
	for name, end := range map[string]func(io.ReadCloser, context.CancelFunc){
		"its body ends":    func(body io.ReadCloser, _ context.CancelFunc) { _, _ = io.ReadAll(body) },
		"it is closed":     func(body io.ReadCloser, _ context.CancelFunc) { _ = body.Close() },
		"its context ends": func(_ io.ReadCloser, cancel context.CancelFunc) { cancel() },
	} {
		bubble(t, "until "+name, func(t *testing.T) {
			var attempt context.Context
			d := dependency.New(hedging())
			s := &stub{respond: func(_ int, r *http.Request) (*http.Response, error) {
				attempt = r.Context()
				return response(http.StatusOK, strings.NewReader("ok")), nil
			}}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			resp, err := through(d, s).Do(get(ctx))
			require.NoError(t, err)
			defer resp.Body.Close()
			time.Sleep(time.Hour)
			assert.NoError(t, attempt.Err())
			assert.Equal(t, 1, d.Stats().Bulkhead.InUse)
			end(resp.Body, cancel)
			synctest.Wait()
			assert.Error(t, attempt.Err())
			assert.Zero(t, d.Stats().Bulkhead.InUse)
		})
	}
}

func TestPanicsLeaveNothingOpen(t *testing.T) {
	testkit.CaptureLogs(t)
	d, s := dependency.New(config{Retry: retry.Policy{RetryIf: func(error) bool { panic("boom") }}}), always(http.StatusBadGateway, nil)
	_, err := d.Transport(s).RoundTrip(get(t.Context())) //nolint:bodyclose // it fails
	assert.IsType(t, &retry.PanicError{}, err)
	assert.EqualValues(t, 1, s.closed.Load())
	assert.Panics(t, func() {
		_, _ = d.Transport(roundTripper(func(*http.Request) (*http.Response, error) { panic("boom") })).RoundTrip(get(t.Context())) //nolint:bodyclose // it panics
	})
	assert.Zero(t, d.Stats().Bulkhead.InUse)
}

// Whatever the server and the callers do, each response is closed, each permit comes
// back, the limit holds, and no request is sent more often than it may be.
func TestTransportModel(t *testing.T) {
	rng := testkit.Rand(t)
	bubble(t, "random traffic", func(t *testing.T) {
		cfg := config{Limit: 8, Timeout: 30 * ms, Wait: 5 * ms, Hedge: true, HedgeAfter: 5 * ms}
		cfg.Retry = retry.Policy{Base: 4 * ms, Budget: retry.NewBudget(retry.BudgetConfig{Ratio: 0.8})}
		cfg.Breaker = breaker.Config{Window: 10, FailureRate: 0.7, OpenFor: 10 * ms, IsFailure: func(err error) bool {
			status, ok := errors.AsType[*dependency.StatusError](err)
			return !ok || status.Code != http.StatusTooManyRequests
		}}
		d := dependency.New(cfg)
		var wg sync.WaitGroup
		var running atomic.Int32
		for range 2000 {
			var steps [4][2]int // of each attempt: milliseconds and status
			for i := range steps {
				steps[i] = [2]int{rng.IntN(35), []int{200, 200, 429, 503, 0}[rng.IntN(5)]}
			}
			deaf, post, patience := rng.IntN(2) == 0, rng.IntN(4) == 0, time.Duration(1+rng.IntN(100))*ms
			s := &stub{respond: func(n int, r *http.Request) (*http.Response, error) {
				defer running.Add(-1)
				assert.LessOrEqual(t, running.Add(1), int32(cfg.Limit))
				takes, status := time.Duration(steps[n-1][0])*ms, steps[n-1][1]
				if deaf {
					time.Sleep(takes)
				} else if err := sleep(r.Context(), takes); err != nil {
					return nil, err
				}
				if status == 0 {
					return nil, errDown
				}
				return response(status, strings.NewReader("body")), nil
			}}
			wg.Go(func() {
				r := get(timeout(t, patience))
				if post {
					r.Method = http.MethodPost
				}
				resp, err := d.Transport(s).RoundTrip(r)
				if err == nil {
					body, _ := io.ReadAll(resp.Body)
					assert.Equal(t, "body", string(body))
					_ = resp.Body.Close()
				}
				time.Sleep(time.Second)
				assert.Equal(t, s.open.Load(), s.closed.Load())
				assert.False(t, post && s.calls.Load() > 1)
				assert.False(t, s.calls.Load() > 0 && errors.Is(err, breaker.ErrOpen))
			})
			time.Sleep(time.Duration(rng.IntN(8)) * ms)
		}
		wg.Wait()
		stats := d.Stats()
		assert.Zero(t, stats.Bulkhead.InUse)
		assert.Positive(t, stats.Breaker.Opened)
		assert.Positive(t, stats.Bulkhead.Waits)
	})
}
