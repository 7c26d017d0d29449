package keyed_test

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
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

// What an executor shares with a pool is tested in internal/task.

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var bg = context.Background()

func nothing(context.Context) {}

func sleep(d time.Duration) func(context.Context) { return func(context.Context) { time.Sleep(d) } }

func TestImpossibleSettingsPanic(t *testing.T) {
	for want, cfg := range map[string]keyed.Config{
		"Workers must not be negative, got -1":   {Workers: -1},
		"Capacity must not be negative, got -2":  {Capacity: -2},
		"PerKey must not be negative, got -3":    {PerKey: -3},
		"WhenFull must be Wait or Reject, got 2": {WhenFull: 2},
	} {
		assert.PanicsWithValue(t, "keyed: Config."+want, func() { keyed.New[int](cfg) })
	}
}

func TestBadSubmitsLeaveTheExecutorUsable(t *testing.T) {
	e := keyed.New[any](keyed.Config{})
	assert.PanicsWithValue(t, "keyed: Submit: task is nil", func() { _ = e.Submit(bg, 1, nil) })
	for _, key := range []any{math.NaN(), [1]float64{math.NaN()}, []int{1}, struct{ f any }{nothing}} {
		assert.Panics(t, func() { _ = e.Submit(bg, key, nothing) })
	}
	assert.Zero(t, e.Stats())
	assert.NoError(t, e.Lane(nil).Submit(bg, nothing))
	assert.NoError(t, e.Close(bg))
}

func TestEqualKeysShareALane(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := keyed.New[any](keyed.Config{})
		for _, key := range []any{0.0, math.Copysign(0, -1), "ab", string([]byte("ab")), 0} {
			require.NoError(t, e.Submit(bg, key, sleep(time.Second)))
		}
		assert.Equal(t, keyed.Stats{Keys: 3, Running: 3, Queued: 2}, e.Stats())
		assert.NoError(t, e.Close(bg))
	})
}

func TestBounds(t *testing.T) {
	for _, c := range []struct {
		cfg                       keyed.Config
		perKey, capacity, running int
	}{
		{keyed.Config{}, 1024, 4096, 64},
		{keyed.Config{Capacity: 3}, 1, 3, 3},
		{keyed.Config{Workers: 500, Capacity: 500, PerKey: 100}, 100, 500, 401},
		{keyed.Config{Workers: 2, Capacity: 50, PerKey: math.MaxInt}, 50, 50, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.cfg.WhenFull = keyed.Reject
			e := keyed.New[int](c.cfg)
			for range c.perKey {
				require.NoError(t, e.Submit(bg, -1, sleep(time.Second)))
			}
			assert.ErrorIs(t, e.Submit(bg, -1, nothing), keyed.ErrFull)
			for key := range c.capacity - c.perKey {
				require.NoError(t, e.Submit(bg, key, sleep(time.Second)))
				require.ErrorIs(t, e.Submit(bg, -1, nothing), keyed.ErrFull)
			}
			assert.ErrorIs(t, e.Submit(bg, -2, nothing), keyed.ErrFull)
			assert.Equal(t, c.running, e.Stats().Running)
			assert.NoError(t, e.Close(bg))
		})
	}
}

func TestBusyKeysTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := keyed.New[string](keyed.Config{Workers: 1})
		require.NoError(t, e.Submit(bg, "first", sleep(time.Second)))
		order := ""
		for _, key := range []string{"a", "a", "a", "a", "b", "b", "c"} {
			require.NoError(t, e.Submit(bg, key, func(context.Context) { order += key }))
		}
		require.NoError(t, e.Flush(bg))
		assert.Equal(t, "abcabaa", order)
	})
}

// With one core, no new goroutine runs while a worker is busy with quick tasks.
func TestNewKeyGetsItsTurnBesideQuickTasks(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	synctest.Test(t, func(t *testing.T) {
		e, gate := keyed.New[int](keyed.Config{Workers: 2}), make(chan struct{})
		var before atomic.Int64
		require.NoError(t, e.Submit(bg, 0, func(context.Context) {
			<-gate
			for range 500 {
				assert.NoError(t, e.Submit(bg, 1, func(context.Context) { before.Add(1) }))
			}
			e.Stats()
			assert.NoError(t, e.Submit(bg, 2, func(context.Context) { assert.LessOrEqual(t, before.Load(), int64(256)) }))
		}))
		for range 500 {
			require.NoError(t, e.Submit(bg, 0, nothing))
		}
		close(gate)
		synctest.Wait()
	})
}

func TestSlowTasksCostLittleTime(t *testing.T) {
	rng := testkit.Rand(t)
	synctest.Test(t, func(t *testing.T) {
		e, begin := keyed.New[int](keyed.Config{Workers: 8}), time.Now()
		var total time.Duration
		for i := range 20_000 {
			d := time.Millisecond
			if i%100 == 0 {
				d *= 100
			}
			total += d
			require.NoError(t, e.Submit(bg, rng.IntN(5000), sleep(d)))
		}
		require.NoError(t, e.Close(bg))
		assert.Less(t, time.Since(begin), total/8*110/100)
	})
}

// Lanes keep emptying while their next task arrives. The race detector checks
// that each task sees the writes of the one before.
func TestOrderHoldsUnderLoad(t *testing.T) {
	const keys, rounds = 4, 1500
	for _, cfg := range []keyed.Config{{}, {Workers: 2, Capacity: 5, PerKey: 2}, {Workers: 3, Capacity: 64}} {
		e := keyed.New[int](cfg)
		var next [keys][3]int
		produce := func(id int) func() {
			return func() {
				for i := range rounds * keys {
					key := i % keys
					assert.NoError(t, e.Submit(bg, key, func(context.Context) {
						if seen := next[key]; seen[id] != i/keys {
							t.Errorf("key %d: task %d ran after %d", key, i/keys, seen[id])
						}
						next[key][id]++
					}))
					if i%500 == 499 {
						assert.NoError(t, e.Flush(bg))
					}
				}
				for key := range keys {
					assert.Equal(t, rounds, next[key][id])
				}
			}
		}
		testkit.Race(produce(0), produce(1), produce(2))
		assert.Zero(t, e.Stats())
	}
}

func TestMemoryFollowsLiveKeys(t *testing.T) {
	const keys = 100_000
	synctest.Test(t, func(t *testing.T) {
		e := keyed.New[int](keyed.Config{Workers: 2, Capacity: keys + 2})
		before := testkit.Heap()
		require.NoError(t, e.Submit(bg, -1, sleep(time.Hour)))
		require.NoError(t, e.Submit(bg, -2, sleep(time.Second)))
		for key := range keys {
			if err := e.Submit(bg, key, nothing); err != nil {
				t.Fatal(err)
			}
		}
		time.Sleep(time.Minute)
		assert.Less(t, testkit.Heap()-before, int64(512<<10), "with one key left")
		require.NoError(t, e.Flush(bg))
		assert.Less(t, testkit.Heap()-before, int64(128<<10), "with none")
		runtime.KeepAlive(e)
	})
}

func TestKeysAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := keyed.New[*[64]byte](keyed.Config{Capacity: 2})
		require.NoError(t, e.Submit(bg, nil, sleep(time.Hour)))
		var keys []weak.Pointer[[64]byte]
		for range 3 {
			ran, gaveUp := new([64]byte), new([64]byte)
			keys = append(keys, weak.Make(ran), weak.Make(gaveUp))
			require.NoError(t, e.Submit(bg, ran, sleep(time.Minute)))
			ctx, cancel := context.WithTimeout(bg, time.Second)
			require.Error(t, e.Submit(ctx, gaveUp, nothing))
			cancel()
		}
		time.Sleep(time.Minute)
		assert.False(t, slices.ContainsFunc(keys, func(p weak.Pointer[[64]byte]) bool { return !testkit.Collected(p) }))
		assert.NoError(t, e.Close(bg))
	})
}

func BenchmarkSubmit(b *testing.B) {
	for name, keys := range map[string]int{"hot": 8, "new": math.MaxInt} {
		b.Run(name, func(b *testing.B) {
			e := keyed.New[int](keyed.Config{})
			for i := range b.N {
				_ = e.Submit(bg, i%keys, nothing)
			}
			require.NoError(b, e.Close(bg))
		})
	}
}
