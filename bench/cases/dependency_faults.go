package cases

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
)

// These cases run in virtual time, so they measure the policy and not the processor.

func init() {
	add(Case{
		Name: "dependency/outage", What: "Calls that reach a service in a total outage, for each request, with no breaker.",
		Target: 1, N: 5000, Metric: "x-ideal",
		Ours: outage(func(next http.RoundTripper) http.RoundTripper {
			return dependency.New(dependency.Config{Breaker: breaker.Config{MinCalls: math.MaxInt}}).Transport(next)
		}),
		Peers: []Peer{
			{"failsafe-go", outage(func(next http.RoundTripper) http.RoundTripper {
				tenth := budget.NewBuilder().WithMaxRate(0.1).Build()
				return failsafehttp.NewRoundTripper(next, failsafehttp.NewRetryPolicyBuilder().WithBudget(tenth).Build()) //nolint:bodyclose // not a response
			})},
			{"retryablehttp", outage(retryableTransport)},
		},
	})

	ours := heavyTail(func() hedger {
		d := dependency.New(dependency.Config{Hedge: true})
		return func(fn query) (int, error) { return dependency.Query(context.Background(), d, fn) }
	})
	none := Peer{"no hedge", heavyTail(func() hedger {
		return func(fn query) (int, error) { return fn(context.Background()) }
	})}
	told := Peer{"failsafe-go", heavyTail(func() hedger {
		executor := failsafe.With(hedgepolicy.NewWithDelay[int](tailLatency(0.05)))
		return func(fn query) (int, error) {
			return executor.GetWithExecution(func(e failsafe.Execution[int]) (int, error) { return fn(e.Context()) })
		}
	})}
	const queries = 10_000
	add(
		Case{Name: "dependency/hedge", What: "One query with a heavy tail, hedged with no tuning.", Target: 2.7, N: queries, Metric: "p99-ns", Ours: ours, Peers: []Peer{none}},
		Case{Name: "dependency/hedge-tuned", What: "The same, beside a hedge that is told the true 95th percentile.", Target: 1, N: queries, Metric: "p99-ns", Ours: ours, Peers: []Peer{told}},
		Case{Name: "dependency/hedge-tuned/calls", What: "The calls made for each hedged query.", Varied: true, N: queries, Metric: "x-ideal", Ours: ours, Peers: []Peer{told}},
	)
}

// A downService counts its calls, and answers each with 503 after 10 ms.
type downService struct{ calls atomic.Int64 }

func (s *downService) RoundTrip(r *http.Request) (*http.Response, error) {
	s.calls.Add(1)
	time.Sleep(10 * time.Millisecond)
	return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody, Request: r}, nil
}

// outage sends 1000 requests a second to a service that is down.
func outage(wrap func(http.RoundTripper) http.RoundTripper) func(*testing.B) {
	return func(b *testing.B) {
		var service downService
		synctest.Test(new(testing.T), func(*testing.T) {
			client := &http.Client{Transport: wrap(&service)}
			var wg sync.WaitGroup
			for range b.N {
				wg.Go(func() {
					if resp, err := client.Get("http://ledger.test/"); err == nil {
						check(resp.Body.Close())
					}
				})
				time.Sleep(time.Millisecond)
			}
			wg.Wait()
		})
		b.ReportMetric(float64(service.calls.Load())/float64(b.N), "x-ideal")
	}
}

type (
	query  = func(context.Context) (int, error)
	hedger = func(query) (int, error)
)

// tailLatency returns the time that this share of calls exceed. It is a Pareto
// distribution of shape 1, from 1 ms and cut off at 5 s.
func tailLatency(share float64) time.Duration {
	return time.Duration(float64(time.Millisecond) / max(share, 1.0/5000))
}

// heavyTail makes queries one after another. Every contender meets the same latencies.
func heavyTail(newHedger func() hedger) func(*testing.B) {
	return func(b *testing.B) {
		var calls atomic.Int64
		samples := make([]time.Duration, b.N)
		synctest.Test(new(testing.T), func(*testing.T) {
			hedge, rng := newHedger(), rand.New(rand.NewPCG(1, 2))
			for i := range samples {
				latencies, before := [2]time.Duration{tailLatency(rng.Float64()), tailLatency(rng.Float64())}, calls.Load()
				start := time.Now()
				_, err := hedge(func(ctx context.Context) (int, error) {
					select {
					case <-time.After(latencies[calls.Add(1)-before-1]):
						return 1, nil
					case <-ctx.Done():
						return 0, ctx.Err()
					}
				})
				check(err)
				samples[i] = time.Since(start)
				synctest.Wait()
			}
			time.Sleep(time.Minute) // lets the timers of a peer run out
		})
		reportP99(b, samples)
		b.ReportMetric(float64(calls.Load())/float64(b.N), "x-ideal")
	}
}
