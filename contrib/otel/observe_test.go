package otelasync_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/metric/noop"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

type fixed[S any] struct{ stats S }

func (f fixed[S]) Stats() S { return f.stats }

func TestEveryFigureHasItsSeries(t *testing.T) {
	const s = time.Second
	r := newRig(t)
	otelasync.Observe(r.tel, fixed[bulkhead.Stats]{bulkhead.Stats{Name: "a", Limit: 1, InUse: 2, Waiting: 3, OldestWait: 4 * s, Rejected: 5, Waits: 6, WaitTime: s / 2}})
	otelasync.Observe(r.tel, fixed[bulkhead.PoolStats]{bulkhead.PoolStats{Name: "a", Workers: 1, Running: 2, Inline: 3, Queued: 4, Waiting: 5, Rejected: 6, OldestWait: s / 4}})
	otelasync.Observe(r.tel, fixed[keyed.Stats]{keyed.Stats{Name: "a", Keys: 1, Running: 2, Queued: 3, Waiting: 4, Rejected: 5, OldestWait: 6 * s}})
	otelasync.Observe(r.tel, fixed[admission.Stats]{admission.Stats{Name: "a", Limit: 1, InFlight: 2, Waiting: 3, OldestWait: 4 * s, Latency: 5 * s, Rejected: 6, Waits: 7, WaitTime: 8 * s}})
	otelasync.Observe(r.tel, fixed[breaker.Stats]{breaker.Stats{Name: "a", State: breaker.Open, Calls: 3, Failures: 4, Slow: 5, Opened: 6, Rejected: 7}})
	otelasync.Observe(r.tel, fixed[retry.Stats]{retry.Stats{Name: "a", Available: 1, Retries: 2, Rejected: 3}})
	otelasync.Observe(r.tel, fixed[job.Stats]{job.Stats{Name: "a", Waiting: 1, Queued: 2, Running: 3, Stored: 4, OldestWait: 5 * s, Rejected: 6, Completed: 7, Failed: 8, Canceled: 9}})

	want := series{}
	for name, value := range (series{
		"bulkhead_limit": 1, "bulkhead_active": 2, "bulkhead_waiting": 3, "bulkhead_oldest_wait_seconds": 4,
		"bulkhead_rejected_total": 5, "bulkhead_waits_total": 6, "bulkhead_wait_time_seconds_total": 0.5,

		"pool_limit": 1, "pool_active": 2, "pool_inline": 3, "pool_queued": 4, "pool_waiting": 5,
		"pool_rejected_total": 6, "pool_oldest_wait_seconds": 0.25,

		"keyed_key_count": 1, "keyed_active": 2, "keyed_queued": 3, "keyed_waiting": 4,
		"keyed_rejected_total": 5, "keyed_oldest_wait_seconds": 6,

		"admission_limit": 1, "admission_active": 2, "admission_waiting": 3, "admission_oldest_wait_seconds": 4, "admission_latency_seconds": 5,
		"admission_rejected_total": 6, "admission_waits_total": 7, "admission_wait_time_seconds_total": 8,

		"breaker_state": 2, "breaker_window_size": 3, "breaker_window_failed": 4, "breaker_window_slow": 5,
		"breaker_opened_total": 6, "breaker_rejected_total": 7,

		"retry_available": 1, "retry_allowed_total": 2, "retry_rejected_total": 3,

		"job_waiting": 1, "job_queued": 2, "job_active": 3, "job_stored": 4, "job_oldest_wait_seconds": 5,
		"job_rejected_total": 6, "job_completed_total": 7, "job_failed_total": 8, "job_cancelled_total": 9,
	}) {
		want[name+"{name=a}"] = value
	}
	assert.Equal(t, want, r.scrape())
}

// Prometheus shows both as gauges, but other backends add up sums across pods.
func TestOnlyWhatAddsUpIsASum(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	tel := otelasync.New(otelasync.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))})
	otelasync.Observe(tel, admission.New(admission.Config{}))
	otelasync.Observe(tel, breaker.New(breaker.Config{}))
	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(background, &collected))

	var gauges []string
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if _, sum := m.Data.(metricdata.Sum[float64]); !sum {
			gauges = append(gauges, m.Name)
		}
	}
	assert.ElementsMatch(t, []string{"asynckit.admission.latency", "asynckit.admission.oldest_wait", "asynckit.breaker.state"}, gauges)
}

func TestObserveTakesEveryPrimitive(t *testing.T) {
	r := newRig(t)
	var backend job.Backend = job.NewMemory(job.MemoryConfig{Name: "reports"})
	otelasync.Observe(r.tel, backend)
	otelasync.Observe(r.tel, bulkhead.New(bulkhead.Config{Name: "db", Limit: 3}))
	otelasync.Observe(r.tel, bulkhead.New(bulkhead.Config{Name: "cache", Limit: 4}))
	otelasync.Observe(r.tel, keyed.New[int](keyed.Config{Name: "accounts"}))
	otelasync.Observe(r.tel, admission.New(admission.Config{Name: "api", FixedLimit: 5}))
	otelasync.Observe(r.tel, retry.NewBudget(retry.BudgetConfig{Name: "bank", Burst: 6}))
	r.has(series{
		"job_stored{name=reports}": 0, "bulkhead_limit{name=db}": 3, "bulkhead_limit{name=cache}": 4,
		"keyed_key_count{name=accounts}": 0, "admission_limit{name=api}": 5, "retry_available{name=bank}": 6,
	})
}

func TestObserveFollowsAPool(t *testing.T) {
	bubble(t, func(r *rig) {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Name: "mail", Workers: 1, Queue: 2})
		otelasync.Observe(r.tel, pool)
		for range 7 {
			_ = pool.Submit(background, func(context.Context) { time.Sleep(time.Minute) })
		}
		time.Sleep(5 * time.Second)
		r.has(series{"pool_active{name=mail}": 1, "pool_queued{name=mail}": 2, "pool_rejected_total{name=mail}": 4, "pool_oldest_wait_seconds{name=mail}": 5})
		require.NoError(r, pool.Close(background))
		r.has(series{"pool_active{name=mail}": 0, "pool_queued{name=mail}": 0, "pool_rejected_total{name=mail}": 4, "pool_oldest_wait_seconds{name=mail}": 0})
	})
}

func TestObserveFollowsABreaker(t *testing.T) {
	bubble(t, func(r *rig) {
		b := breaker.New(breaker.Config{Name: "bank", Window: 1})
		otelasync.Observe(r.tel, b)
		r.has(series{"breaker_state{name=bank}": 0})
		_, _ = breaker.Do(background, b, func(context.Context) (int, error) { return 0, errBoom })
		r.has(series{"breaker_state{name=bank}": 2})
		time.Sleep(time.Minute)
		r.has(series{"breaker_state{name=bank}": 1})
	})
}

func TestObserveAbandoned(t *testing.T) {
	bubble(t, func(r *rig) {
		otelasync.ObserveAbandoned(r.tel)
		before := r.scrape()["deadline_abandoned_total"]
		_, _ = deadline.Call(background, "deaf", time.Second, func(context.Context) (int, error) {
			time.Sleep(time.Minute)
			return 0, nil
		})
		r.has(series{"deadline_abandoned_total": before + 1, "deadline_lingering": 1})
		time.Sleep(time.Minute)
		synctest.Wait()
		r.has(series{"deadline_abandoned_total": before + 1, "deadline_lingering": 0})
	})
}

func TestANameIsTakenUntilStop(t *testing.T) {
	r := newRig(t)
	first, second := bulkhead.New(bulkhead.Config{Name: "db", Limit: 1}), bulkhead.New(bulkhead.Config{Name: "db", Limit: 2})
	stop := otelasync.Observe(r.tel, first)
	again := func() { otelasync.Observe(r.tel, second) }
	assert.PanicsWithValue(t, `otelasync: bulkhead "db" is observed already: each needs a Name of its own`, again)
	r.has(series{"bulkhead_limit{name=db}": 1})

	stop()
	assert.Empty(t, r.scrape())
	again()
	stop() // must not free the second's name
	assert.Panics(t, again)
	r.has(series{"bulkhead_limit{name=db}": 2})
}

func TestStopLetsGoOfThePrimitive(t *testing.T) {
	r := newRig(t)
	b := bulkhead.New(bulkhead.Config{Limit: 1})
	ref, stop := weak.Make(b), otelasync.Observe(r.tel, b)
	r.scrape()
	stop()
	assert.True(t, testkit.Collected(ref))
	stop()
}

// refusing is a provider that fails to register callbacks, and to unregister them.
type (
	refusing             struct{ noop.MeterProvider }
	refusingMeter        struct{ noop.Meter }
	refusingRegistration struct{ noop.Registration }
)

func (refusing) Meter(string, ...metric.MeterOption) metric.Meter { return refusingMeter{} }
func (refusingRegistration) Unregister() error                    { return errBoom }

func (refusingMeter) RegisterCallback(metric.Callback, ...metric.Observable) (metric.Registration, error) {
	return refusingRegistration{}, errBoom
}

func TestAProvidersErrorsAreHandled(t *testing.T) {
	var errs []error
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { errs = append(errs, err) }))
	otelasync.ObserveAbandoned(otelasync.New(otelasync.Config{MeterProvider: refusing{}}))()
	assert.Equal(t, []error{errBoom, errBoom}, errs)
}
