package otelasync_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

func sleeps(d time.Duration) func(context.Context) { return func(context.Context) { time.Sleep(d) } }

func TestExecutorTimesWaitAndWork(t *testing.T) {
	bubble(t, func(r *rig) {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: 1, WhenFull: bulkhead.Wait})
		ex := otelasync.Executor(r.tel, "mail", pool)
		for _, d := range []time.Duration{2 * time.Second, 20 * time.Millisecond, 20 * time.Second} {
			require.NoError(r, ex.Submit(background, sleeps(d))) // the third waits for room
		}
		require.NoError(r, pool.Close(background))
		require.ErrorIs(r, ex.Submit(background, sleeps(0)), bulkhead.ErrClosed)
		r.has(series{
			"executor_wait_duration_seconds_count{name=mail}":           3,
			"executor_wait_duration_seconds_sum{name=mail}":             0 + 2 + 2.02,
			"executor_work_duration_seconds_sum{name=mail}":             22.02,
			"executor_work_duration_seconds_bucket{name=mail,le=0.01}":  0,
			"executor_work_duration_seconds_bucket{name=mail,le=0.025}": 1,
			"executor_work_duration_seconds_bucket{name=mail,le=2.5}":   2,
			"executor_work_duration_seconds_bucket{name=mail,le=30}":    3,
		})
	})
}

func TestExecutorTimesEveryExit(t *testing.T) {
	logs, r := testkit.CaptureLogs(t), newRig(t)
	pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1})
	ex := otelasync.Executor(r.tel, "mail", pool)
	require.NoError(t, ex.Submit(background, func(context.Context) { panic("boom") }))
	require.NoError(t, ex.Submit(background, func(context.Context) { runtime.Goexit() }))
	require.NoError(t, pool.Close(background))
	r.has(series{"executor_work_duration_seconds_count{name=mail}": 2})
	assert.Equal(t, 2, logs.Panics())
}

func TestATimedTaskKeepsItsOwnContext(t *testing.T) {
	bubble(t, func(r *rig) {
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: -1, WhenFull: bulkhead.Wait})
		ex := otelasync.Executor(r.tel, "mail", pool)
		require.NoError(r, ex.Submit(background, func(ctx context.Context) {
			assert.ErrorIs(r, ex.Submit(ctx, sleeps(0)), bulkhead.ErrFull, "it would wait for itself")
		}))
		require.NoError(r, pool.Close(background))
	})
}

func TestKeyedKeepsKeysApartAndOutOfTheLabels(t *testing.T) {
	bubble(t, func(r *rig) {
		ex := otelasync.Keyed(r.tel, "accounts", keyed.New[string](keyed.Config{Name: "accounts"}))
		otelasync.Observe(r.tel, ex)
		require.NoError(r, ex.Submit(background, "secret-1", sleeps(time.Second)))
		require.NoError(r, ex.Lane("secret-1").Submit(background, sleeps(2*time.Second)))
		require.NoError(r, ex.Lane("secret-2").Submit(background, sleeps(4*time.Second)))
		r.has(series{"keyed_key_count{name=accounts}": 2})
		require.NoError(r, ex.Close(background))
		r.has(series{"executor_wait_duration_seconds_sum{name=accounts}": 1, "executor_work_duration_seconds_sum{name=accounts}": 7})
		assert.NotContains(r, get(r.endpoint, "/").Body.String(), "secret")
	})
}

// direct is an executor that costs nothing.
type direct struct{}

func (direct) Submit(ctx context.Context, task func(context.Context)) error {
	task(ctx)
	return nil
}

func TestExecutorAllocations(t *testing.T) {
	ex := otelasync.Executor(newRig(t).tel, "mail", direct{})
	testkit.Allocs(t, 1, func() { _ = ex.Submit(background, func(context.Context) {}) })
}
