package parallel_test

import (
	"context"
	"iter"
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

	"github.com/asynckit/asynckit/future/parallel"
	"github.com/asynckit/asynckit/internal/testkit"
)

// drain returns a stream's results, and checks that an error comes last with a zero value.
func drain(t *testing.T, results iter.Seq2[int, error]) (out []int, last error) {
	out = []int{}
	for v, err := range results {
		assert.NoError(t, last, "a pair came after the error")
		if last = err; err != nil {
			assert.Zero(t, v)
		} else {
			out = append(out, v)
		}
	}
	return out, last
}

// endless yields 0, 1, 2 and so on, and counts them.
func endless(taken *atomic.Int64) parallel.Source[int] {
	return func(_ context.Context, yield func(int) bool) error {
		for yield(int(taken.Add(1) - 1)) {
			continue
		}
		return nil
	}
}

func TestStreamIsLazyAndRepeatable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runs := 0
		results := parallel.Stream(bg, parallel.Config{Buffer: math.MaxInt}, func(ctx context.Context, yield func(int) bool) error {
			runs++
			return counting(100)(ctx, yield)
		}, same)
		synctest.Wait()
		for want := range 3 {
			assert.Equal(t, want, runs)
			out, err := drain(t, results)
			require.NoError(t, err)
			assert.Equal(t, upTo(100), out)
		}
	})
}

func TestResultArrivesWhileSourceIsBlocked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		got := make(chan int)
		for v, err := range parallel.Stream(bg, parallel.Config{}, func(_ context.Context, yield func(int) bool) error {
			for i := range 3 {
				yield(i)
				assert.Equal(t, i, <-got)
			}
			return nil
		}, same) {
			require.NoError(t, err)
			got <- v
		}
	})
}

func TestWindowIsLimitPlusBuffer(t *testing.T) {
	for buffer, window := range map[int]int{0: 3 + 3*64, 5: 8, -1: 3} {
		synctest.Test(t, func(t *testing.T) {
			var taken atomic.Int64
			for v, err := range parallel.Stream(bg, parallel.Config{Limit: 3, Buffer: buffer}, endless(&taken), same) {
				require.NoError(t, err)
				synctest.Wait()
				assert.EqualValues(t, v+window, taken.Load())
				if v == 300 {
					break
				}
			}
		})
	}
}

func TestFailureFollowsWhatFinished(t *testing.T) {
	// Item 2 is cancelled, item 3 finishes behind that gap, and item 4 fails.
	fn := func(ctx context.Context, i int) (int, error) {
		time.Sleep([]time.Duration{2, 9, 0, 1, 5}[i])
		switch i {
		case 2:
			<-ctx.Done()
			return i, ctx.Err()
		case 4:
			return i, errBoom
		}
		return i, nil
	}
	for unordered, want := range map[bool][]int{false: {0, 1}, true: {3, 0, 1}} {
		synctest.Test(t, func(t *testing.T) {
			out, err := drain(t, parallel.Stream(bg, parallel.Config{Limit: 5, Unordered: unordered}, counting(5), fn))
			assert.Equal(t, want, out)
			assert.Equal(t, errBoom, err)
		})
	}
}

func TestSourceFailureFollowsItsItems(t *testing.T) {
	testkit.CaptureLogs(t)
	for name, end := range map[string]func() error{
		"error":  func() error { return errBoom },
		"panic":  func() error { panic("bug") },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			out, err := drain(t, parallel.Stream(bg, parallel.Config{Limit: 2}, func(ctx context.Context, yield func(int) bool) error {
				_ = counting(9)(ctx, yield)
				return end()
			}, func(ctx context.Context, i int) (int, error) {
				time.Sleep(time.Second)
				return i, ctx.Err()
			}))
			assert.Equal(t, upTo(9), out, name)
			if name == "error" {
				assert.Equal(t, errBoom, err)
			} else {
				assert.ErrorAs(t, err, new(*parallel.PanicError), name)
			}
		})
	}
}

func TestInterruptedSourceIsNeverASuccess(t *testing.T) {
	for name, source := range map[string]parallel.Source[int]{
		"returns nil on Done": func(ctx context.Context, _ func(int) bool) error { <-ctx.Done(); return nil },
		"returns nil on Err": func(ctx context.Context, _ func(int) bool) error {
			for ctx.Err() == nil {
				time.Sleep(time.Second)
			}
			return nil
		},
		"has its own error": func(ctx context.Context, _ func(int) bool) error { <-ctx.Done(); return errBoom },
		"goes on yielding": func(_ context.Context, yield func(int) bool) error {
			time.Sleep(time.Minute)
			assert.False(t, yield(1) || yield(2))
			return nil
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(bg, time.Second)
			defer cancel()
			for range 2 { // the second time, ctx has ended before the start
				out, err := drain(t, parallel.Stream(ctx, parallel.Config{}, source, same))
				assert.Empty(t, out, name)
				assert.Equal(t, context.DeadlineExceeded, err, name)
			}
		})
	}
}

func TestLeavingTheLoopCancelsAndWaits(t *testing.T) {
	for name, leave := range map[string]func(){"break": func() {}, "panic": func() { panic("body") }, "Goexit": runtime.Goexit} {
		for _, buffer := range []int{0, -1} { // the source blocks in its own code, or in yield
			synctest.Test(t, func(t *testing.T) {
				var returned atomic.Int64
				linger := func(ctx context.Context) {
					<-ctx.Done()
					time.Sleep(time.Second)
					returned.Add(1)
				}
				results := parallel.Stream(bg, parallel.Config{Limit: 3, Buffer: buffer}, func(ctx context.Context, yield func(int) bool) error {
					defer linger(ctx)
					return counting(3)(ctx, yield)
				}, func(ctx context.Context, i int) (int, error) {
					if i > 0 {
						linger(ctx)
					}
					return i, nil
				})
				done := make(chan any)
				go func() {
					defer func() { done <- recover() }()
					for _, err := range results {
						assert.NoError(t, err)
						synctest.Wait()
						leave()
						break
					}
				}()
				assert.Equal(t, name == "panic", <-done == "body")
				assert.EqualValues(t, 3, returned.Load(), name)
			})
		}
	}
}

func TestDeliveredItemsAndResultsAreNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var item, result weak.Pointer[[64]byte]
		source := func(_ context.Context, yield func(*[64]byte) bool) error {
			first := new([64]byte)
			item = weak.Make(first)
			_ = yield(first) && yield(nil) && yield(nil)
			return nil
		}
		n := 0
		for v, err := range parallel.Stream(bg, parallel.Config{}, source, func(context.Context, *[64]byte) (*[64]byte, error) {
			return new([64]byte), nil
		}) {
			require.NoError(t, err)
			synctest.Wait()
			if n++; n == 1 {
				result = weak.Make(v)
			} else if n == 3 {
				assert.True(t, testkit.Collected(item))
				assert.True(t, testkit.Collected(result))
			}
		}
	})
}

// Random settings, and one random way to end, on the real scheduler.
func TestStreamModel(t *testing.T) {
	r := testkit.Rand(t)
	for range 5 * testkit.Rounds {
		cfg := parallel.Config{Limit: 1 + r.IntN(6), Buffer: r.IntN(40) - 8, Unordered: r.IntN(2) == 0}
		window := cfg.Limit + max(cfg.Buffer, 0)
		if cfg.Buffer == 0 {
			window = 65 * cfg.Limit
		}
		n, yieldEvery := 1+r.IntN(200), 1+r.IntN(20)
		ending, at := []string{"none", "fail", "cancel", "break"}[r.IntN(4)], r.IntN(n)

		ctx, cancel := context.WithCancel(bg)
		var running, delivered atomic.Int64
		source := func(_ context.Context, yield func(int) bool) error {
			for i := range n {
				assert.Less(t, i-int(delivered.Load()), window)
				if !yield(i) {
					break
				}
			}
			return nil
		}
		out, last := []int{}, error(nil)
		for v, err := range parallel.Stream(ctx, cfg, source, func(_ context.Context, i int) (int, error) {
			assert.LessOrEqual(t, int(running.Add(1)), cfg.Limit)
			defer running.Add(-1)
			switch {
			case i == at && ending == "fail":
				return 0, errBoom
			case i == at && ending == "cancel":
				cancel()
			case i%yieldEvery == 0:
				runtime.Gosched()
			}
			return i, nil
		}) {
			if last = err; err != nil || ending == "break" && len(out) == at {
				break
			}
			out = append(out, v)
			delivered.Add(1)
		}
		cancel()

		require.Zero(t, running.Load())
		if cfg.Unordered {
			slices.Sort(out)
			require.Len(t, slices.Compact(slices.Clone(out)), len(out))
		} else {
			require.Equal(t, upTo(len(out)), out)
		}
		switch {
		case ending == "fail":
			require.Equal(t, errBoom, last)
			require.NotContains(t, out, at)
			require.Equal(t, upTo(at), out[:at])
		case ending == "break":
			require.Len(t, out, at)
		case last != nil:
			require.Equal(t, "cancel", ending)
			require.Equal(t, context.Canceled, last)
		default:
			require.Equal(t, upTo(n), out)
		}
	}
}

// Every item that was taken has succeeded, and the source returns nil without having
// looked at its context. A slice at its end looks just the same, so neither can pass as whole.
func TestAProducerThatStopsWhileTheLoopIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		source := parallel.Values(func(yield func(int) bool) {
			for ctx.Err() == nil && yield(1) {
			}
		})
		var last error
		for _, last = range parallel.Stream(ctx, parallel.Config{}, source, func(_ context.Context, n int) (int, error) { return n, nil }) {
			time.Sleep(time.Minute)
		}
		assert.ErrorIs(t, last, context.DeadlineExceeded)
	})
}
