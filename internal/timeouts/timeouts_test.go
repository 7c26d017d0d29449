package timeouts_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestIsCallResult(t *testing.T) {
	assert.True(t, timeouts.IsCallResult(fmt.Errorf("loading: %w", fault.Timeout("too slow"))))
	assert.False(t, timeouts.IsCallResult(fault.Canceled("unwanted")))
	assert.False(t, timeouts.IsCallResult(context.DeadlineExceeded))
}
