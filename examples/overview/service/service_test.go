package service_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/examples/overview/service"
	"github.com/asynckit/asynckit/examples/overview/standin"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

type rig struct {
	*service.Service
	bank    *standin.Bank
	handler http.Handler
}

func bubble(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		bank := standin.New()
		s := service.New(bank)
		test(t, &rig{s, bank, s.Handler(http.NotFoundHandler())})
		time.Sleep(time.Minute) // for abandoned calls and jobs
	})
}

func (r *rig) do(ctx context.Context, method, path, body string) *httptest.ResponseRecorder {
	return r.doAs(ctx, "acme", method, path, body)
}

func (r *rig) doAs(ctx context.Context, tenant, method, path, body string) *httptest.ResponseRecorder {
	w, req := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, method, path, strings.NewReader(body))
	req.SetBasicAuth(tenant, "")
	r.handler.ServeHTTP(w, req)
	return w
}

// TestTheManualsRequests makes the requests of docs/demo.md.
func TestTheManualsRequests(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		ctx := t.Context()
		assert.Equal(t, 200, r.do(ctx, "GET", "/accounts/1/overview", "").Code)
		assert.Equal(t, 404, r.do(ctx, "GET", "/accounts/none/overview", "").Code)
		assert.Equal(t, 504, r.do(ctx, "GET", "/accounts/stuck/overview", "").Code)
		assert.Equal(t, 400, r.do(ctx, "POST", "/accounts/1/deposits", `{"cents": -1}`).Code)
		assert.Equal(t, 201, r.do(ctx, "POST", "/accounts/1/deposits", `{"cents": 250}`).Code)
		assert.JSONEq(t, `{"number":1,"cents":250,"balance":250}`, r.do(ctx, "GET", "/accounts/1/balance", "").Body.String())
		assert.Contains(t, r.do(ctx, "GET", "/stats", "").Body.String(), `"Ended":6`)

		var codes []int
		var location string
		for range 5 {
			w := r.do(ctx, "POST", "/reports", `{"account": "1"}`)
			codes, location = append(codes, w.Code), max(location, w.Header().Get("Location"))
		}
		assert.Equal(t, []int{202, 202, 202, 202, 503}, codes)
		time.Sleep(3 * time.Second)
		assert.Contains(t, r.do(ctx, "GET", location, "").Body.String(), `"result":{"account":"1","cents":5500}`)
	})
}

func TestSlowRewardsOnlyDegrade(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		r.bank.SlowRewards.Store(true)
		for range 50 {
			start := time.Now()
			require.Contains(t, r.do(t.Context(), "GET", "/accounts/1/overview", "").Body.String(), `"missing":["rewards"]`)
			require.LessOrEqual(t, time.Since(start), 150*time.Millisecond)
		}
		assert.Positive(t, r.Stats().Rewards.Breaker.Opened)
	})
}

func TestDepositOutlivesItsClient(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		ctx, disconnect := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, disconnect)
		var wg sync.WaitGroup
		for range 10 {
			wg.Go(func() { assert.Empty(t, r.do(ctx, "POST", "/accounts/1/deposits", `{"cents": 1}`).Body.String()) })
		}
		wg.Wait()
		time.Sleep(time.Second)
		assert.Contains(t, r.do(t.Context(), "GET", "/accounts/1/balance", "").Body.String(), `"balance":10`)
	})
}

func TestTenTimesCapacity(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		const rate, seconds = 10 * standin.Capacity, 8
		var wg sync.WaitGroup
		var critical, ordinary atomic.Int64
		var pending int64
		for i := range rate * seconds {
			path, served := "/accounts/1/overview", &ordinary
			if i%20 == 0 {
				path, served = "/accounts/1/balance", &critical
			}
			wg.Go(func() {
				if r.do(t.Context(), "GET", path, "").Code == http.StatusOK {
					served.Add(1)
				}
			})
			time.Sleep(time.Second / time.Duration(rate))
			if i > rate*seconds/2 { // the start of an overload is waited out, as a burst would be
				pending = max(pending, r.Stats().Pending)
			}
		}
		wg.Wait()
		assert.Less(t, pending, int64(rate/10))
		assert.GreaterOrEqual(t, critical.Load(), int64(rate*seconds/20*95/100))
		assert.GreaterOrEqual(t, critical.Load()+ordinary.Load(), int64(standin.Capacity*seconds*95/100))
		assert.EqualValues(t, rate*seconds, r.Stats().Ended)
		assert.Zero(t, r.Stats().Admission.InFlight)
	})
}

func TestConcurrentRequestsShareAProfileCall(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		var wg sync.WaitGroup
		for range 5 {
			wg.Go(func() { assert.Equal(t, 200, r.do(t.Context(), "GET", "/accounts/slow/overview", "").Code) })
		}
		wg.Wait()
		assert.EqualValues(t, 1, r.Stats().Profiles.Calls)
	})
}

func TestANoisyTenantStarvesNobody(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		const rate, seconds = 5 * standin.Capacity, 8
		var wg sync.WaitGroup
		var served atomic.Int64
		for i := range rate * seconds {
			wg.Go(func() {
				if i%20 > 0 {
					r.doAs(t.Context(), "noisy", "GET", "/accounts/1/overview", "")
				} else if r.doAs(t.Context(), "quiet", "GET", "/accounts/2/overview", "").Code == http.StatusOK {
					served.Add(1)
				}
			})
			time.Sleep(time.Second / time.Duration(rate))
		}
		wg.Wait()
		assert.GreaterOrEqual(t, served.Load(), int64(rate*seconds/20*95/100))
	})
}

// The critical route is first seen in the overload, so its baseline has the other's queue in it.
func TestARouteThatIsNewInAnOverload(t *testing.T) {
	bubble(t, func(t *testing.T, r *rig) {
		const rate, seconds = 10 * standin.Capacity, 4
		for range 50 {
			r.do(t.Context(), "GET", "/accounts/1/overview", "")
		}
		time.Sleep(time.Second)
		var wg sync.WaitGroup
		var critical atomic.Int64
		for i := range rate * seconds {
			wg.Go(func() {
				if i%20 > 0 {
					r.do(t.Context(), "GET", fmt.Sprintf("/accounts/%d/overview", 1+i%1000), "")
				} else if r.do(t.Context(), "GET", "/accounts/1/balance", "").Code == http.StatusOK {
					critical.Add(1)
				}
			})
			time.Sleep(time.Second / time.Duration(rate))
		}
		assert.Less(t, r.Stats().Admission.InFlight, 50, "the queue in the database has gone")
		wg.Wait()
		assert.GreaterOrEqual(t, critical.Load(), int64(rate*seconds/20*99/100))
	})
}
