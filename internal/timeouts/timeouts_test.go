package timeouts_test

import (
	"context"
	"fmt"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTimedOut(t *testing.T) {
	assert.True(t, timeouts.TimedOut(fmt.Errorf("loading: %w", fault.Timeout("too slow"))))
	assert.True(t, timeouts.TimedOut(&net.OpError{Err: os.ErrDeadlineExceeded}))
	assert.False(t, timeouts.TimedOut(context.Canceled))
}

func TestIsAnswer(t *testing.T) {
	assert.True(t, timeouts.IsAnswer(retry.Permanent(os.ErrNotExist)))
	assert.False(t, timeouts.IsAnswer(retry.Permanent(context.DeadlineExceeded)))
	assert.False(t, timeouts.IsAnswer(os.ErrNotExist))
}
