package otelasync_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/future/parallel"
	"github.com/asynckit/asynckit/keyed/coalesce"
)

func TestOnlyNamedRoutesAreLabels(t *testing.T) {
	r := newRig(t)
	otelasync.Observe(r.tel, fixed[admission.Stats]{admission.Stats{Name: "api", Routes: []admission.RouteStats{
		{InFlight: 1},
		{Name: "GET /users/ada", FromPath: true, InFlight: 2, Limited: true, Rejected: 9},
		{Name: "search", InFlight: 4, Latency: 2 * time.Second, Baseline: time.Second, Rejected: 5, Limited: true},
	}}})
	r.has(series{
		"admission_route_active{name=api}": 3, "admission_route_limited{name=api}": 1,
		"admission_route_active{name=api,route=search}": 4, "admission_route_limited{name=api,route=search}": 1,
		"admission_route_latency_seconds{name=api,route=search}": 2, "admission_route_baseline_seconds{name=api,route=search}": 1,
		"admission_route_rejected_total{name=api,route=search}": 5,
	})
	for name := range r.scrape() {
		assert.NotContains(t, name, "ada")
	}
}

func TestADependencyIsItsThreeParts(t *testing.T) {
	bubble(t, func(r *rig) {
		d := dependency.New(dependency.Config{Name: "bank", Limit: 7})
		otelasync.Observe(r.tel, d)
		_, err := dependency.Query(background, d, func(context.Context) (int, error) { return 0, errBoom })
		require.Error(r, err)
		r.has(series{"bulkhead_limit{name=bank}": 7, "breaker_window_failed{name=bank}": 3, "retry_allowed_total{name=bank}": 2})
	})
}

func TestAClashOfOnePartTakesNoOtherName(t *testing.T) {
	r := newRig(t)
	otelasync.Observe(r.tel, breaker.New(breaker.Config{Name: "bank"}))
	assert.Panics(t, func() { otelasync.Observe(r.tel, dependency.New(dependency.Config{Name: "bank"})) })
	assert.NotPanics(t, func() { otelasync.Observe(r.tel, bulkhead.New(bulkhead.Config{Name: "bank", Limit: 1})) })
}

func TestFlightsAndLoaders(t *testing.T) {
	r := newRig(t)
	otelasync.Observe(r.tel, fixed[coalesce.FlightStats]{coalesce.FlightStats{
		Name: "a", InFlight: 1, Waiting: 2, Calls: 3, Shared: 4, Failed: 5, TimedOut: 6, Abandoned: 7, Rejected: 8,
	}})
	otelasync.Observe(r.tel, fixed[coalesce.LoaderStats]{coalesce.LoaderStats{
		Name: "a", InFlight: 1, MaxInFlight: 2, Waiting: 3, Batches: 4, Keys: 5, Shared: 6, Failed: 7, TimedOut: 8, Abandoned: 9, Rejected: 10,
	}})
	want := series{}
	for name, value := range (series{
		"flight_active": 1, "flight_waiting": 2, "flight_calls_total": 3, "flight_shared_total": 4, "flight_failed_total": 5,
		"flight_timed_out_total": 6, "flight_abandoned_total": 7, "flight_rejected_total": 8,

		"loader_active": 1, "loader_limit": 2, "loader_waiting": 3, "loader_batches_total": 4, "loader_keys_total": 5, "loader_shared_total": 6,
		"loader_failed_total": 7, "loader_timed_out_total": 8, "loader_abandoned_total": 9, "loader_rejected_total": 10,
	}) {
		want[name+"{name=a}"] = value
	}
	assert.Equal(t, want, r.scrape())
}

func TestFuncTimesEachItem(t *testing.T) {
	bubble(t, func(r *rig) {
		enrich := otelasync.Func(r.tel, "enrich", func(_ context.Context, n int) (int, error) {
			time.Sleep(time.Duration(n) * time.Second)
			r.has(series{"call_pending{name=enrich}": 1})
			switch n {
			case 0:
				panic("boom")
			case 3:
				return 0, errBoom
			}
			return n, nil
		})
		_, err := parallel.Map(background, 1, []int{1, 2, 3}, enrich)
		require.ErrorIs(r, err, errBoom)
		assert.Panics(r, func() { _, _ = enrich(background, 0) })
		r.has(series{
			"call_pending{name=enrich}":                              0,
			"call_duration_seconds_sum{name=enrich,outcome=success}": 3,
			"call_duration_seconds_count{name=enrich,outcome=error}": 2,
		})
	})
}

func TestSharedJobsAreCountedOnce(t *testing.T) {
	r := newRig(t)
	otelasync.Observe(r.tel, fixed[job.Stats]{job.Stats{Name: "pod1", Stored: 10, Queued: 4}})
	for _, pod := range []string{"pod2", "pod3"} {
		otelasync.Observe(r.tel, fixed[job.Stats]{job.Stats{Name: pod, Stored: 10, StoredElsewhere: 10, Queued: 4, QueuedElsewhere: 4}})
	}
	assert.Equal(t, 10.0, r.sum("job_stored"))
	assert.Equal(t, 4.0, r.sum("job_queued"))
}
