package deadline_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestFromClient(t *testing.T) {
	assert.Equal(t, context.Background(), deadline.FromClient(context.Background()))

	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	reserved, cancel := deadline.Reserve(deadline.FromClient(ctx), 2*time.Hour)
	defer cancel()
	assert.ErrorIs(t, context.Cause(reserved), timeouts.ErrClientDeadline)
}
