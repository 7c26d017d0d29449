package deadline_test

import (
	"context"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestCall(t *testing.T) {
	bubble(t, "passes the result on", func(t *testing.T) {
		var inner context.Context
		v, err := deadline.Call(t.Context(), "s", 0, func(ctx context.Context) (int, error) {
			inner = ctx
			time.Sleep(time.Hour)
			return 7, errDown
		})
		assert.Equal(t, 7, v)
		assert.Same(t, errDown, err)
		assert.Equal(t, context.Canceled, inner.Err())
	})
	for name, fn := range map[string]task{"stops": hang, "ignores its context": after(time.Hour, 7, nil)} {
		bubble(t, "times out a function that "+name, func(t *testing.T) {
			start := time.Now()
			v, err := deadline.Call(t.Context(), "ledger", 80*ms, fn)
			assert.Equal(t, 80*ms, time.Since(start))
			assert.Zero(t, v)
			assert.EqualError(t, err, `deadline: "ledger" exceeded its limit of 80ms`)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.NotErrorIs(t, err, context.Canceled)
			assert.True(t, os.IsTimeout(err))
		})
	}
	bubble(t, "names itself under an outer limit", func(t *testing.T) {
		ctx, cancel := deadline.Within(t.Context(), "outer", ms)
		defer cancel()
		_, err := deadline.Call(ctx, "inner", time.Second, hang)
		assert.EqualError(t, err, `deadline: "inner": deadline: "outer" exceeded its limit of 1ms`)
	})
	bubble(t, "inherits the caller's cause", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(ms, func() { cancel(errDown) })
		_, err := deadline.Call(ctx, "s", time.Second, after(time.Hour, 7, nil))
		assert.ErrorIs(t, err, errDown)
		assert.ErrorIs(t, err, context.Canceled)
		assert.False(t, os.IsTimeout(err))
	})
	bubble(t, "skips a function that has no time", func(t *testing.T) {
		_, err := deadline.Call(timeout(t, 0), "s", time.Second, never(t))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = deadline.Call(t.Context(), "s", -1, never(t))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
	bubble(t, "drops a result that follows the end of the context", func(t *testing.T) {
		for range testkit.Rounds {
			ctx, cancel := context.WithCancel(t.Context())
			v, err := deadline.Call(ctx, "s", 0, func(context.Context) (int, error) {
				cancel()
				return 7, nil
			})
			require.ErrorIs(t, err, context.Canceled)
			require.Zero(t, v)
		}
	})
}

func TestPanicsAreContained(t *testing.T) {
	for name, exit := range map[string]func(){"panic": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		bubble(t, name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			fn := func(context.Context) (int, error) {
				time.Sleep(time.Second)
				exit()
				return 7, nil
			}
			var panicked *deadline.PanicError
			_, err := deadline.Call(t.Context(), "s", 0, fn)
			assert.ErrorAs(t, err, &panicked)

			f := deadline.NewFanOut(t.Context(), deadline.Budget{})
			optional := deadline.Optional(f, "s", 0, -1, fn)
			warnings, err := f.Wait()
			require.NoError(t, err)
			assert.ErrorAs(t, warnings[0].Err, &panicked)
			assert.Equal(t, -1, optional.Value())

			_, err = deadline.Call(t.Context(), "late", ms, fn)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			time.Sleep(time.Minute)
			assert.Equal(t, 3, logs.Panics())
		})
	}
}

// abandonedSince returns a function that gives Abandoned's counts from now on.
func abandonedSince() func() [2]int {
	total0, running0 := deadline.Abandoned()
	return func() [2]int {
		synctest.Wait()
		total, running := deadline.Abandoned()
		return [2]int{int(total - total0), running - running0}
	}
}

func TestAbandoned(t *testing.T) {
	bubble(t, "counts", func(t *testing.T) {
		counts := abandonedSince()
		_, _ = deadline.Call(t.Context(), "in time", ms, one)
		_, _ = deadline.Call(t.Context(), "skipped", -1, one)
		assert.Equal(t, [2]int{0, 0}, counts())

		_, _ = deadline.Call(t.Context(), "stops", ms, hang)
		assert.Equal(t, [2]int{1, 0}, counts())

		_, _ = deadline.Call(t.Context(), "runs on", ms, after(time.Hour, 0, nil))
		assert.Equal(t, [2]int{2, 1}, counts())

		f := deadline.NewFanOut(t.Context(), deadline.Budget{})
		deadline.Required(f, "times out", ms, after(time.Hour, 0, nil))
		deadline.Required(f, "is cancelled", 0, after(time.Hour, 0, nil))
		_, _ = f.Wait()
		assert.Equal(t, [2]int{3, 3}, counts())

		time.Sleep(2 * time.Hour)
		assert.Equal(t, [2]int{3, 0}, counts())
	})
}

// Timers that are due at one instant fire in random order.
func TestCallResultRacesLimit(t *testing.T) {
	bubble(t, "one wins whole", func(t *testing.T) {
		counts, timeouts := abandonedSince(), 0
		for range testkit.Rounds {
			v, err := deadline.Call(t.Context(), "s", ms, after(ms, 7, nil))
			if err != nil {
				timeouts++
				require.True(t, fault.IsTimeout(err))
			}
			require.Equal(t, err == nil, v == 7)
		}
		assert.Equal(t, [2]int{timeouts, 0}, counts())
	})
}
