package mdc_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/keyed"
	"github.com/asynckit/asynckit/mdc"
)

func TestFieldsSurviveEveryHopAndStayWithTheirRequest(t *testing.T) {
	pool, lanes := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1}), keyed.New[int](keyed.Config{Workers: 1})
	read := func(ctx context.Context) (string, error) { return show(ctx), nil }
	for want, ctx := range map[string]context.Context{
		"[a=1]": mdc.With(t.Context(), "a", 1), "[b=2]": mdc.With(t.Context(), "b", 2), "[]": t.Context(),
	} {
		got, err := future.All(
			future.Go(ctx, read), future.GoOn(ctx, pool, read), future.GoOn(ctx, lanes.Lane(1), read),
			future.ThenOn(ctx, pool, future.Completed(0), func(ctx context.Context, _ int) (string, error) { return read(ctx) }),
		).Await(ctx)
		require.NoError(t, err)
		g := guard.New[string](ctx, nil)
		g.Go(lanes.Lane(1), read)
		guarded, err := g.Wait()
		require.NoError(t, err)
		assert.Equal(t, []string{want, want, want, want, want}, append(got, guarded))
	}
	require.NoError(t, pool.Close(t.Context()))
	require.NoError(t, lanes.Close(t.Context()))
}
