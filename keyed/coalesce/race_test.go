package coalesce_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed/coalesce"
)

// A newcomer either joins in time to keep the call alive, or starts its own.
func TestJoinRacesTheLastCallerLeaving(t *testing.T) {
	for range testkit.Rounds {
		synctest.Test(t, func(t *testing.T) {
			f := coalesce.NewFlight[int, int](coalesce.FlightConfig{})
			fn := func(ctx context.Context) (int, error) { time.Sleep(time.Second); return 1, ctx.Err() }
			ctx, leave := context.WithCancel(bg)
			start(ctx, func(ctx context.Context) (int, error) { return f.Do(ctx, 1, fn) })
			testkit.Race(leave, func() {
				_, err := f.Do(bg, 1, fn)
				assert.NoError(t, err)
			})
			require.NoError(t, f.Close(bg))
		})
	}
}

// Close must notice that its last batch was dropped on the way to being sent.
func TestCloseRacesTheLastCallerLeaving(t *testing.T) {
	for range 5 * testkit.Rounds {
		synctest.Test(t, func(t *testing.T) {
			l := coalesce.NewLoader(coalesce.LoaderConfig{Linger: time.Hour}, identity[int])
			ctx, leave := context.WithCancel(bg)
			start(ctx, func(ctx context.Context) (int, error) { return l.Load(ctx, 1) })
			testkit.Race(leave, func() { assert.NoError(t, l.Close(bg)) })
		})
	}
}

// A lateContext ends just as its caller begins to wait, by when the call has ended too.
type lateContext struct {
	context.Context
	cancel func()
}

func (c lateContext) Done() <-chan struct{} {
	synctest.Wait()
	c.cancel()
	return c.Context.Done()
}

func TestResultInHandBeatsTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := coalesce.NewFlight[int, int](coalesce.FlightConfig{})
		for range testkit.Rounds {
			ctx, cancel := context.WithCancel(bg)
			_, err := f.Do(lateContext{ctx, cancel}, 1, one)
			require.NoError(t, err)
		}
	})
}

// Callers write, then look up, with random patience. All times are whole
// milliseconds, so that leaving, timing out, sending and returning often coincide.
func TestModel(t *testing.T) {
	seeds := testkit.Rand(t)
	for range testkit.Rounds / 2 {
		synctest.Test(t, func(t *testing.T) {
			ms := func(n int) time.Duration { return time.Duration(n) * time.Millisecond }
			cfg := coalesce.LoaderConfig{
				MaxBatch: 1 + seeds.IntN(6), InFlight: 1 + seeds.IntN(3), MaxKeys: 4 + seeds.IntN(12),
				Linger: ms(seeds.IntN(3)), Timeout: ms(2 + seeds.IntN(8)),
			}
			var version, fetching atomic.Int64
			read := func(ctx context.Context) (int64, error) {
				v := version.Load()
				time.Sleep(ms(int(v % 4)))
				return v, ctx.Err()
			}
			f := coalesce.NewFlight[int, int64](coalesce.FlightConfig{Timeout: cfg.Timeout})
			l := coalesce.NewLoader(cfg, func(ctx context.Context, keys []int) (map[int]int64, error) {
				assert.LessOrEqual(t, int(fetching.Add(1)), cfg.InFlight)
				defer fetching.Add(-1)
				v, err := read(ctx)
				values := map[int]int64{}
				for _, key := range keys {
					values[key] = v
				}
				assert.Len(t, values, len(keys))
				assert.True(t, len(keys) >= 1 && len(keys) <= cfg.MaxBatch)
				return values, err
			})

			var wg sync.WaitGroup
			for range 8 {
				r := rand.New(rand.NewPCG(seeds.Uint64(), 0))
				wg.Go(func() {
					for range 20 {
						ctx, cancel := context.WithTimeout(bg, ms(1+r.IntN(12)))
						keys, written := []int{r.IntN(16), r.IntN(16), r.IntN(16)}[:1+r.IntN(3)], version.Add(1)
						found, err := map[int]int64{}, error(nil)
						if r.IntN(4) == 0 {
							keys = []int{keys[0] % 2}
							f.Forget(keys[0])
							found[keys[0]], err = f.Do(ctx, keys[0], read)
						} else {
							found, err = l.LoadMany(ctx, keys)
						}
						cancel()
						assert.LessOrEqual(t, l.Stats().Waiting, cfg.MaxKeys)
						assert.NotErrorIs(t, err, context.Canceled, "another caller's leaving reached this one")
						if err == nil {
							assert.False(t, slices.ContainsFunc(keys, func(key int) bool { return found[key] < written }), "a stale read")
						}
					}
				})
			}
			wg.Wait()
			assert.Zero(t, l.Stats().Waiting+f.Stats().Waiting)
			require.NoError(t, l.Close(bg))
			require.NoError(t, f.Close(bg))
			assert.Zero(t, fetching.Load())
		})
	}
}

func TestMemoryOfABurstIsReturned(t *testing.T) {
	keys := make([]int, 60_000)
	for i := range keys {
		keys[i] = i
	}
	l := coalesce.NewLoader(coalesce.LoaderConfig{}, identity[int])
	before := testkit.Heap()
	found, err := l.LoadMany(bg, keys)
	require.NoError(t, err)
	require.Len(t, found, len(keys))
	assert.Less(t, testkit.Heap()-before, int64(256<<10))
	require.Len(t, keys, int(l.Stats().Keys))
}

func TestAllocations(t *testing.T) {
	f, l := coalesce.NewFlight[int, int](coalesce.FlightConfig{}), coalesce.NewLoader(coalesce.LoaderConfig{}, identity[int])
	testkit.Allocs(t, 6, func() { _, _ = f.Do(bg, 1, one) })
	testkit.Allocs(t, 10, func() { _, _ = l.Load(bg, 1) })
}

func BenchmarkFlight(b *testing.B) {
	f := coalesce.NewFlight[int, int](coalesce.FlightConfig{})
	for b.Loop() {
		_, _ = f.Do(bg, 1, one)
	}
}

func BenchmarkLoad(b *testing.B) {
	l := coalesce.NewLoader(coalesce.LoaderConfig{}, identity[int])
	for b.Loop() {
		_, _ = l.Load(bg, 1)
	}
}
