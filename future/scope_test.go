package future_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
	internalwork "github.com/asynckit/asynckit/internal/work"
)

func TestScopeIsGivenOnlyLateValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var dropped []any
		scope := internalwork.NewScope(t.Context(), nil)
		scope.OnDrop = func(_ context.Context, v any) { dropped = append(dropped, v) }
		late := func(v int, err error) {
			f := future.Go(scope, func(ctx context.Context) (int, error) { <-ctx.Done(); return v, err })
			synctest.Wait()
			f.Cancel()
			synctest.Wait()
		}
		inTime := future.Go(scope, one)
		late(2, nil)
		late(3, errBoom)
		wantValue(t, 1, inTime)
		assert.Equal(t, []any{2}, dropped)
	})
}
