package timeout_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/future"
)

// TestMain fails the run if a test leaves a goroutine behind.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTimeoutStopsTheWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause error
		f := future.Go(t.Context(), func(ctx context.Context) (int, error) {
			<-ctx.Done()
			cause = context.Cause(ctx)
			return 0, cause
		})

		_, err := f.OrTimeout(time.Hour).Await(t.Context()) // takes no real time
		if !errors.Is(err, future.ErrTimeout) {
			t.Errorf("the caller got %v, want a timeout", err)
		}

		synctest.Wait() // until the work has ended too
		if !errors.Is(cause, context.DeadlineExceeded) {
			t.Errorf("the work saw %v, want a timeout", cause)
		}
	})
}
