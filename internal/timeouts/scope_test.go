package timeouts_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestScope(t *testing.T) {
	limit, other := fault.Timeout("limit"), fault.Timeout("other")
	for cause, want := range map[error]bool{limit: true, other: false, context.DeadlineExceeded: false, context.Canceled: false} {
		outer := &timeouts.Scope{Context: t.Context()}
		inner := &timeouts.Scope{Context: outer}
		layer, cancel := context.WithCancelCause(inner)
		done := timeouts.Retrying(layer)
		assert.False(t, outer.Interrupted(limit), "the layer is still at work")
		cancel(cause)
		assert.Equal(t, want, outer.Interrupted(fmt.Errorf("step: %w", limit)), cause)
		done()
		assert.Equal(t, want, inner.Interrupted(limit), cause)
		assert.Equal(t, "asynckit step context", fmt.Sprint(inner))
	}
}
