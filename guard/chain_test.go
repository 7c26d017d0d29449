package guard_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/timeouts"
)

type absentKey struct{}

// A countingRoot counts the lookups of absentKey that reach it.
type countingRoot struct {
	context.Context
	visits atomic.Int64
}

func (c *countingRoot) Value(key any) any {
	if key == (absentKey{}) {
		c.visits.Add(1)
	}
	return c.Context.Value(key)
}

func TestALookupThroughAChainVisitsTheRootOnce(t *testing.T) {
	const depth = 22
	pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: depth})
	type step = func(context.Context) (any, error)
	for name, start := range map[string]func(context.Context, step) (any, error){
		"Guard.Go": func(ctx context.Context, fn step) (any, error) {
			g := guard.New[any](ctx, nil)
			g.Go(pool, fn)
			return g.Wait()
		},
		"GoOn": func(ctx context.Context, fn step) (any, error) { return future.GoOn(ctx, pool, fn).Await(ctx) },
	} {
		var link func(int) step
		link = func(n int) step {
			return func(ctx context.Context) (any, error) {
				if n == depth {
					return ctx.Value(absentKey{}), nil
				}
				return start(ctx, link(n+1))
			}
		}
		root := &countingRoot{Context: t.Context()}
		_, err := link(0)(root)
		require.NoError(t, err)
		assert.EqualValues(t, 1, root.visits.Load(), name)
	}
	require.NoError(t, pool.Close(t.Context()))
}

func TestOnlyTheGuardsOwnTimeoutMarksItsWorkAsSlow(t *testing.T) {
	own, sibling := guard.New[int](t.Context(), nil), guard.New[int](t.Context(), nil)
	own.SetTimeout(0)
	sibling.Fail(context.DeadlineExceeded)
	assert.NotNil(t, own.Context().Value(timeouts.TimedOutKey{}))
	assert.Nil(t, sibling.Context().Value(timeouts.TimedOutKey{}))
	assert.ErrorIs(t, context.Cause(sibling.Context()), guard.ErrTimeout)
}

func TestOutcomeAsJSON(t *testing.T) {
	all := []guard.Outcome{guard.Pending, guard.Succeeded, guard.Failed, guard.TimedOut, guard.Canceled}
	text, err := json.Marshal(all)
	require.NoError(t, err)
	assert.JSONEq(t, `["pending","success","error","timeout","cancelled"]`, string(text))
	var back []guard.Outcome
	require.NoError(t, json.Unmarshal(text, &back))
	assert.Equal(t, all, back)
	assert.ErrorContains(t, json.Unmarshal([]byte(`["won"]`), &back), `unknown outcome "won"`)
}
