package retry_test

import (
	"context"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestBudgetBoundsAnOutage(t *testing.T) {
	for _, gap := range []time.Duration{0, ms, 100 * ms, time.Second} {
		for _, layers := range []int{1, 3} {
			bubble(t, fmt.Sprintf("a call every %v through %d layers", gap, layers), func(t *testing.T) {
				d, p := replying(reply{0, errDown}), retry.Policy{Base: -1, Budget: new(retry.Budget)}
				for range 1000 {
					_, _ = retry.Do(t.Context(), p, one) // good times save up no more than the burst
				}
				fn := d.call
				for range layers {
					inner := fn
					fn = func(ctx context.Context) (int, error) { return retry.Do(ctx, p, inner) }
				}
				for range 1000 {
					_, err := fn(t.Context())
					require.ErrorIs(t, err, retry.ErrExhausted)
					require.ErrorIs(t, err, errDown)
					time.Sleep(gap)
				}
				assert.InDelta(t, 1000+10+100, d.calls(), 2)
			})
		}
	}
}

func TestBudget(t *testing.T) {
	bubble(t, "lets a quiet service retry", func(t *testing.T) {
		p := retry.Policy{Budget: new(retry.Budget)}
		for range 100 {
			_, err := retry.Do(t.Context(), p, replying(reply{0, errDown}, reply{0, errDown}, reply{}).call)
			require.NoError(t, err)
			time.Sleep(20 * time.Second)
		}
		time.Sleep(time.Hour)
		assert.Equal(t, retry.Stats{Available: 10, Retries: 200}, p.Budget.Stats())
	})
	bubble(t, "takes its settings", func(t *testing.T) {
		p := retry.Policy{Attempts: 9, Budget: retry.NewBudget(retry.BudgetConfig{Name: "db", Ratio: 0.5, Burst: 2})}
		_, err := retry.Do(t.Context(), p, replying(reply{0, errDown}).call)
		assert.EqualError(t, err, "retry: exhausted its budget after attempt 3: down")
		for _, want := range []int{0, 0, 1, 1, 2, 2, 2} {
			assert.Equal(t, retry.Stats{Name: "db", Available: want, Retries: 2, Rejected: 1}, p.Budget.Stats())
			_, _ = retry.Do(t.Context(), p, one)
		}
		assert.Equal(t, math.MaxInt32, retry.NewBudget(retry.BudgetConfig{Burst: math.MaxInt}).Stats().Available)
	})
	bubble(t, "saves no more than its burst", func(t *testing.T) {
		p := retry.Policy{Budget: retry.NewBudget(retry.BudgetConfig{Ratio: 0.9, Burst: 2})}
		_, _ = retry.Do(t.Context(), p, replying(reply{0, errDown}, reply{}).call)
		_, _ = retry.Do(t.Context(), p, one)
		_, _ = retry.Do(t.Context(), p, one) // fills it, with 0.8 to spare
		_, _ = retry.Do(t.Context(), p, replying(reply{0, errDown}).call)
		_, _ = retry.Do(t.Context(), p, one)
		assert.Equal(t, retry.Stats{Retries: 3}, p.Budget.Stats())
	})
	bubble(t, "is never overspent, and loses no earnings", func(t *testing.T) {
		for range testkit.Rounds {
			p := retry.Policy{Base: -1, Attempts: 9, Budget: retry.NewBudget(retry.BudgetConfig{Ratio: 1, Burst: 5})}
			d := replying(reply{0, errDown})
			fail := func() { _, _ = retry.Do(t.Context(), p, d.call) }
			fail() // empties it
			testkit.Race(fail, fail, func() { _, _ = retry.Do(t.Context(), p, one) })
			stats := p.Budget.Stats()
			require.Equal(t, 5+3, int(stats.Retries)+stats.Available)
			require.Equal(t, 3+int(stats.Retries), d.calls())
		}
	})
}
