package bulkhead_test

import (
	"context"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/testkit"
)

// What a pool shares with a keyed executor is tested in internal/task.

func nothing(context.Context) {}

func TestPoolDefaults(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := bulkhead.NewPool(bulkhead.PoolConfig{Name: "mail", Workers: 2})
		for range 2 + 1024 {
			require.NoError(t, p.Submit(bg, func(context.Context) { time.Sleep(time.Second) }))
		}
		assert.ErrorIs(t, p.Submit(bg, nothing), bulkhead.ErrFull)
		assert.Equal(t, bulkhead.PoolStats{Name: "mail", Workers: 2, Running: 2, Queued: 1024, Rejected: 1}, p.Stats())
		assert.NoError(t, p.Close(bg))
	})
}

func TestPoolHugeBounds(t *testing.T) {
	p := bulkhead.NewPool(bulkhead.PoolConfig{Workers: math.MaxInt, Queue: math.MaxInt})
	assert.NoError(t, p.Submit(bg, nothing))
	assert.NoError(t, p.Close(bg))
}

// A burst starts a timer, which would keep the pool alive if it were left running.
func TestIdlePoolHoldsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1})
		for range 100 {
			require.NoError(t, p.Submit(bg, func(context.Context) { time.Sleep(time.Nanosecond) }))
		}
		time.Sleep(time.Microsecond)
		time.Sleep(time.Microsecond) // starting a timer clears out the stopped ones
		assert.True(t, testkit.Collected(weak.Make(p)))
	})
}

func TestCallerRuns(t *testing.T) {
	type key struct{}
	synctest.Test(t, func(t *testing.T) {
		logs := testkit.CaptureLogs(t)
		p := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: -1, WhenFull: bulkhead.CallerRuns})
		require.NoError(t, p.Submit(bg, func(context.Context) { time.Sleep(time.Second) }))

		assert.NoError(t, p.Submit(bg, func(context.Context) { panic("boom") }))
		go func() { _ = p.Submit(bg, func(context.Context) { runtime.Goexit() }) }()
		synctest.Wait()
		assert.Equal(t, 2, logs.Panics())

		request, cancel := context.WithCancel(context.WithValue(bg, key{}, "ada"))
		closed := make(chan error)
		assert.NoError(t, p.Submit(request, func(ctx context.Context) {
			cancel()
			assert.NoError(t, ctx.Err())
			assert.Equal(t, bulkhead.PoolStats{Workers: 1, Running: 1, Inline: 1}, p.Stats())
			go func() {
				ctx, cancel := context.WithTimeout(bg, time.Minute)
				defer cancel()
				closed <- p.Close(ctx)
			}()
			synctest.Wait()
			assert.ErrorIs(t, p.Submit(bg, nothing), bulkhead.ErrClosed)
			assert.NoError(t, p.Submit(ctx, func(ctx context.Context) { assert.Equal(t, "ada", ctx.Value(key{})) }))
			<-ctx.Done()
			assert.ErrorContains(t, <-closed, "1 unfinished")
		}))
		assert.Equal(t, bulkhead.PoolStats{Workers: 1, Rejected: 1}, p.Stats())
	})
}

// A job is one task of the pool's model.
type job struct {
	since  time.Time
	cancel context.CancelFunc
	result chan error
	exit   chan func()
	calls  atomic.Int32
}

func TestPoolModel(t *testing.T) {
	rng := testkit.Rand(t)
	testkit.CaptureLogs(t)
	exits := []func(){func() {}, func() {}, func() {}, func() { panic("boom") }, runtime.Goexit}
	for range 40 {
		synctest.Test(t, func(t *testing.T) {
			want, queue, policy := bulkhead.PoolStats{Workers: 1 + rng.IntN(3)}, rng.IntN(5), bulkhead.Policy(rng.IntN(3))
			cfg := bulkhead.PoolConfig{Workers: want.Workers, Queue: queue, WhenFull: policy}
			if queue == 0 {
				cfg.Queue = -1
			}
			p, closed := bulkhead.NewPool(cfg), false
			var waiting, queued, running, inline, refused []*job
			full := func() bool { return len(queued)+len(running) >= want.Workers+queue }
			refuse := func(j *job, err error) {
				require.ErrorIs(t, <-j.result, err)
				refused = append(refused, j)
				want.Rejected++
			}

			for step := 0; !closed || len(running)+len(inline) > 0; step++ {
				switch op := rng.IntN(10); {
				case step == 150:
					ctx, cancel := context.WithCancel(bg)
					cancel()
					require.Equal(t, len(running)+len(inline) > 0, p.Close(ctx) != nil)
					for _, j := range waiting {
						refuse(j, bulkhead.ErrClosed)
					}
					closed, waiting = true, nil
				case op < 4:
					ctx, cancel := context.WithCancel(t.Context())
					j := &job{since: time.Now(), cancel: cancel, result: make(chan error, 1), exit: make(chan func())}
					go func() { j.result <- p.Submit(ctx, func(context.Context) { j.calls.Add(1); (<-j.exit)() }) }()
					switch {
					case closed:
						refuse(j, bulkhead.ErrClosed)
					case !full() || policy == bulkhead.Wait:
						waiting = append(waiting, j)
					case policy == bulkhead.Reject:
						refuse(j, bulkhead.ErrFull)
					default:
						inline = append(inline, j)
					}
				case op < 7 && len(running) > 0:
					remove(rng, &running).exit <- exits[rng.IntN(len(exits))]
				case op == 7 && len(inline) > 0:
					remove(rng, &inline).exit <- exits[rng.IntN(len(exits))]
				case op == 7 && len(waiting) > 0:
					j := remove(rng, &waiting)
					j.cancel()
					refuse(j, context.Canceled)
					want.Rejected--
				case op == 8:
					want.Workers = 1 + rng.IntN(4)
					p.SetWorkers(want.Workers)
				default:
					time.Sleep(time.Second)
				}

				for ; len(waiting) > 0 && !full(); waiting = waiting[1:] {
					require.NoError(t, <-waiting[0].result)
					waiting[0].since = time.Now()
					queued = append(queued, waiting[0])
				}
				for ; len(queued) > 0 && len(running) < want.Workers; queued = queued[1:] {
					running = append(running, queued[0])
				}
				synctest.Wait()
				want.Running, want.Inline, want.Queued, want.Waiting = len(running), len(inline), len(queued), len(waiting)
				want.OldestWait = 0
				for _, j := range slices.Concat(waiting, queued) {
					want.OldestWait = max(want.OldestWait, time.Since(j.since))
				}
				require.Equal(t, want, p.Stats())
				for _, j := range slices.Concat(running, inline) {
					require.EqualValues(t, 1, j.calls.Load())
				}
			}
			for _, j := range refused {
				require.Zero(t, j.calls.Load())
			}
		})
	}
}

func BenchmarkPool(b *testing.B) {
	p := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 8, WhenFull: bulkhead.Wait})
	for range b.N {
		_ = p.Submit(bg, nothing)
	}
	require.NoError(b, p.Close(bg))
}
