package work

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestDropReachesOnlyAScopeThatAsks(t *testing.T) {
	var dropped []any
	scope := NewScope(t.Context(), nil)
	Drop(scope, 1)
	scope.OnDrop = func(_ context.Context, v any) { dropped = append(dropped, v) }
	Drop(t.Context(), 2)
	Drop(context.WithoutCancel(scope), 3)
	assert.Equal(t, []any{3}, dropped)
}
