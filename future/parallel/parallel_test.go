package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/parallel"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	bg      = context.Background()
	errBoom = errors.New("boom")
)

type itemFunc = func(context.Context, int) (int, error)

func same(_ context.Context, i int) (int, error) { return i, nil }

func upTo(n int) []int {
	items := make([]int, n)
	for i := range items {
		items[i] = i
	}
	return items
}

func counting(n int) parallel.Source[int] { return parallel.Values(slices.Values(upTo(n))) }

// A runner calls fn for the items 0 to n-1 through one of the package's functions.
type runner func(t *testing.T, ctx context.Context, limit, n int, fn itemFunc) error

// everyWay runs a test, in a bubble, of a rule that Map, Each and Stream share.
func everyWay(t *testing.T, test func(t *testing.T, run func(ctx context.Context, limit, n int, fn itemFunc) error)) {
	stream := func(unordered bool) runner {
		return func(t *testing.T, ctx context.Context, limit, n int, fn itemFunc) error {
			_, err := drain(t, parallel.Stream(ctx, parallel.Config{Limit: limit, Unordered: unordered}, counting(n), fn))
			return err
		}
	}
	for name, run := range map[string]runner{
		"Map": func(t *testing.T, ctx context.Context, limit, n int, fn itemFunc) error {
			out, err := parallel.Map(ctx, limit, upTo(n), fn)
			if err != nil {
				assert.Nil(t, out)
			} else {
				assert.Equal(t, upTo(n), out)
			}
			return err
		},
		"Each": func(_ *testing.T, ctx context.Context, limit, n int, fn itemFunc) error {
			return parallel.Each(ctx, limit, upTo(n), func(ctx context.Context, i int) error {
				_, err := fn(ctx, i)
				return err
			})
		},
		"Stream":    stream(false),
		"Unordered": stream(true),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, func(ctx context.Context, limit, n int, fn itemFunc) error { return run(t, ctx, limit, n, fn) })
			})
		})
	}
}

func TestItemsStartInOrderUpToTheLimit(t *testing.T) {
	everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
		for limit, want := range map[int]int{0: runtime.GOMAXPROCS(0), 1: 1, 20: 20, math.MaxInt: 10_000} {
			start := time.Now()
			require.NoError(t, run(bg, limit, min(10_000, 5*want), func(_ context.Context, i int) (int, error) {
				assert.Equal(t, time.Duration(i/want)*time.Second, time.Since(start))
				time.Sleep(time.Second)
				return i, nil
			}))
		}
	})
}

func TestOneSlowItemIdlesNoWorker(t *testing.T) {
	everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
		start := time.Now()
		require.NoError(t, run(bg, 4, 151, func(_ context.Context, i int) (int, error) {
			if i == 0 {
				time.Sleep(49 * time.Second)
			}
			time.Sleep(time.Second)
			return i, nil
		}))
		assert.Equal(t, 50*time.Second, time.Since(start))
	})
}

func TestFirstFailureStopsEverything(t *testing.T) {
	for _, failure := range []error{errBoom, &fault.RefusedError{Name: "db"}, fault.Timeout("slow"), context.Canceled} {
		everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
			var started, returned atomic.Int64
			err := run(bg, 20, 10_000, func(ctx context.Context, i int) (int, error) {
				started.Add(1)
				defer returned.Add(1)
				if i == 5 {
					time.Sleep(time.Second)
					return 0, failure
				}
				<-ctx.Done()
				cause := context.Cause(ctx)
				assert.ErrorIs(t, cause, context.Canceled)
				assert.NotEqual(t, failure, cause, "a sibling's failure is only a cancellation")
				time.Sleep(time.Second)
				if i%2 == 0 {
					return i, nil
				}
				return 0, fmt.Errorf("item %d: %w", i, ctx.Err())
			})
			assert.Equal(t, failure, err)
			assert.EqualValues(t, 20, started.Load())
			assert.EqualValues(t, 20, returned.Load())
		})
	}
}

func TestPanicAndGoexit(t *testing.T) {
	for _, exit := range []func(){func() { panic("bug") }, runtime.Goexit} {
		everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
			logs := testkit.CaptureLogs(t)
			err := run(bg, 2, 100, func(ctx context.Context, i int) (int, error) {
				if i == 1 {
					exit()
				}
				<-ctx.Done()
				return 0, ctx.Err()
			})
			assert.ErrorAs(t, err, new(*parallel.PanicError))
			assert.Equal(t, 1, logs.Panics())
		})
	}
}

func TestEndOfContextIsNeverASuccess(t *testing.T) {
	everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
		for _, reply := range []error{nil, errors.New("driver: statement aborted")} {
			ctx, cancel := context.WithTimeout(bg, time.Second)
			var started atomic.Int64
			err := run(ctx, 3, 1000, func(ctx context.Context, i int) (int, error) {
				started.Add(1)
				<-ctx.Done()
				return i, reply
			})
			cancel()
			assert.Equal(t, context.DeadlineExceeded, err)
			assert.EqualValues(t, 3, started.Load())
		}
	})
}

func TestErrorKeepsTheContextsCause(t *testing.T) {
	everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
		ctx, cancel := context.WithCancelCause(bg)
		timeout := fault.Timeout("out of time")
		assert.Equal(t, timeout, run(ctx, 1, 5, func(ctx context.Context, _ int) (int, error) {
			cancel(timeout)
			return 0, ctx.Err()
		}))
	})
}

func TestFinishedRunSucceedsThoughContextEnded(t *testing.T) {
	everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		assert.NoError(t, run(ctx, 3, 3, func(ctx context.Context, i int) (int, error) {
			<-ctx.Done()
			return i, nil
		}))
		never := func(context.Context, int) (int, error) { return 0, errBoom }
		assert.NoError(t, run(ctx, 3, 0, never))
		assert.Equal(t, context.DeadlineExceeded, run(ctx, 3, 1, never))
	})
}

func TestContextHasValuesAndEndsWithTheRun(t *testing.T) {
	type key struct{}
	everyWay(t, func(t *testing.T, run func(context.Context, int, int, itemFunc) error) {
		var seen context.Context
		require.NoError(t, run(context.WithValue(bg, key{}, 7), 1, 1, func(ctx context.Context, i int) (int, error) {
			seen = ctx
			return i, nil
		}))
		assert.Equal(t, 7, seen.Value(key{}))
		assert.Error(t, seen.Err())
	})
}

func TestMisusePanicsAtOnce(t *testing.T) {
	for text, call := range map[string]func(){
		"Map: fn is nil":                            func() { _, _ = parallel.Map[int, int](bg, 1, nil, nil) },
		"Each: fn is nil":                           func() { _ = parallel.Each[int](bg, 1, nil, nil) },
		"Map: limit must not be negative, got -1":   func() { _, _ = parallel.Map(bg, -1, nil, same) },
		"Values: seq is nil":                        func() { parallel.Values[int](nil) },
		"Stream: in is nil":                         func() { parallel.Stream(bg, parallel.Config{}, nil, same) },
		"Stream: fn is nil":                         func() { parallel.Stream[int, int](bg, parallel.Config{}, counting(1), nil) },
		"Config.Limit must not be negative, got -2": func() { parallel.Stream(bg, parallel.Config{Limit: -2}, counting(1), same) },
	} {
		assert.PanicsWithValue(t, "parallel: "+text, call)
	}
}

func TestNoAllocationPerItem(t *testing.T) {
	items := upTo(1000)
	testkit.Allocs(t, 16, func() { _, _ = parallel.Map(bg, 2, items, same) })
	results := parallel.Stream(bg, parallel.Config{Limit: 2}, counting(1000), same)
	testkit.Allocs(t, 50, func() {
		for _, err := range results {
			if err != nil {
				t.Error(err)
			}
		}
	})
}

func BenchmarkMap(b *testing.B) {
	items := upTo(b.N)
	b.ResetTimer()
	_, err := parallel.Map(bg, 0, items, same)
	require.NoError(b, err)
}

func BenchmarkStream(b *testing.B) {
	results := parallel.Stream(bg, parallel.Config{}, counting(b.N), same)
	b.ResetTimer()
	for _, err := range results {
		if err != nil {
			b.Fatal(err)
		}
	}
}
