package retry_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/internal/testkit"
)

func tooMany(wait time.Duration) error {
	return &problem.Problem{Status: http.StatusTooManyRequests, RetryAfter: wait}
}

var bothLayers = map[string]layer{"Do": retrying(retry.Policy{}), "Hedge": hedging(retry.HedgePolicy[int]{})}

func TestAHintGetsJitter(t *testing.T) {
	const hint = 10 * time.Second
	for name, layer := range bothLayers {
		for left, most := range map[time.Duration]time.Duration{time.Hour: hint / 5, hint + time.Second: time.Second / 2} {
			bubble(t, name+" with "+left.String()+" left", func(t *testing.T) {
				waits := map[time.Duration]bool{}
				for i := range 200 {
					start, failure := time.Now(), []error{busy(hint), tooMany(hint)}[i%2]
					_, err := layer(replying(reply{0, failure}, reply{}).call)(timeout(t, left))
					require.NoError(t, err)
					require.WithinRange(t, time.Now(), start.Add(hint), start.Add(hint+most))
					waits[time.Since(start).Truncate(most/10)] = true
				}
				assert.GreaterOrEqual(t, len(waits), 9, "tenths of the range that were used")
			})
		}
	}
}

func TestAHintThatIsTooLong(t *testing.T) {
	for name, layer := range bothLayers {
		for _, c := range []struct {
			left, hint time.Duration
			want       error
		}{
			{0, 24 * time.Hour, retry.ErrExhausted},
			{0, math.MaxInt64, retry.ErrExhausted},
			{time.Hour, time.Minute + 1, retry.ErrExhausted},
			{time.Second, 5 * time.Second, context.DeadlineExceeded},
			{time.Second, 24 * time.Hour, context.DeadlineExceeded},
		} {
			bubble(t, name+" "+c.hint.String(), func(t *testing.T) {
				ctx, start := t.Context(), time.Now()
				if c.left > 0 {
					ctx = timeout(t, c.left)
				}
				for _, failure := range []error{busy(c.hint), tooMany(c.hint)} {
					d := replying(reply{0, failure})
					_, err := nest(d.call, layer, noWait)(ctx)
					assert.ErrorIs(t, err, c.want)
					assert.ErrorIs(t, err, failure)
					assert.Equal(t, c.left == time.Second, os.IsTimeout(err))
					assert.Equal(t, 1, d.calls())
					p := problem.From(err)
					assert.Equal(t, http.StatusServiceUnavailable, p.Status)
					assert.Equal(t, c.hint, p.RetryAfter)
				}
				assert.Zero(t, time.Since(start))
			})
		}
	}
	bubble(t, "is not, within Max", func(t *testing.T) {
		_, err := retry.Do(t.Context(), retry.Policy{Max: time.Hour}, replying(reply{0, busy(time.Hour)}, reply{}).call)
		assert.NoError(t, err)
	})
}

func TestNext(t *testing.T) {
	testkit.CaptureLogs(t)
	_, gaveUp := noWait(replying(reply{0, errDown}).call)(t.Context())
	empty := retry.NewBudget(retry.BudgetConfig{Burst: 1})
	require.True(t, empty.Spend())
	const never = -1
	for _, c := range []struct {
		name        string
		policy      retry.Policy
		attempt     int
		err         error
		least, most time.Duration
	}{
		{"success", retry.Policy{}, 1, nil, never, 0},
		{"failure", retry.Policy{}, 2, errDown, 0, 200 * ms},
		{"last attempt", retry.Policy{}, 3, errDown, never, 0},
		{"a late attempt", retry.Policy{Attempts: math.MaxInt}, 1e6, errDown, 0, 10 * time.Second},
		{"permanent", retry.Policy{}, 1, retry.Permanent(errDown), never, 0},
		{"panic", retry.Policy{}, 1, &retry.PanicError{}, never, 0},
		{"declined", retry.Policy{RetryIf: isDown}, 1, errOther, never, 0},
		{"RetryIf panics", retry.Policy{RetryIf: func(error) bool { panic("boom") }}, 1, errDown, never, 0},
		{"given up inside", retry.Policy{RetryIf: isDown}, 1, gaveUp, 0, 100 * ms},
		{"open breaker", retry.Policy{}, 1, &fault.RefusedError{Reason: breaker.ErrOpen, Delay: 5 * time.Second}, 5 * time.Second, 6 * time.Second},
		{"a day's hint", retry.Policy{}, 1, tooMany(24 * time.Hour), time.Minute, 72 * time.Second},
		{"empty budget", retry.Policy{Budget: empty, Max: time.Hour}, 2, errDown, time.Hour, 72 * time.Minute},
	} {
		told := time.Duration(never)
		c.policy.OnRetry = func(_ context.Context, _ int, err error, wait time.Duration) {
			assert.True(t, errors.Is(err, c.err), c.name)
			told = wait
		}
		wait, again := c.policy.Next(t.Context(), c.attempt, c.err)
		assert.Equal(t, c.least != never, again, c.name)
		assert.True(t, c.least <= wait && wait <= c.most, "%s: %v", c.name, wait)
		assert.Equal(t, again, told == wait, c.name)
	}
	assert.False(t, retry.IsPermanent(gaveUp))
	assert.PanicsWithValue(t, "retry: Next: attempt must be at least 1, got 0", func() { retry.Policy{}.Next(t.Context(), 0, nil) })

	bubble(t, "earns for first attempts", func(t *testing.T) {
		p := retry.Policy{Budget: retry.NewBudget(retry.BudgetConfig{Burst: 1, Ratio: 0.5})}
		require.True(t, p.Budget.Spend())
		for _, attempt := range []int{1, 2, 1} {
			assert.Zero(t, p.Budget.Stats().Available)
			p.Next(t.Context(), attempt, nil)
		}
		assert.Equal(t, 1, p.Budget.Stats().Available)
	})
}
