package recipes_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/guard"
)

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
		synctest.Wait()                                     // until the work has ended too

		assert.ErrorIs(t, err, future.ErrTimeout)
		assert.ErrorIs(t, cause, context.DeadlineExceeded)
	})
}

func TestWithoutGoroutines(t *testing.T) {
	f := future.GoOn(t.Context(), future.Inline{}, func(context.Context) (int, error) { return 42, nil })
	got, err := f.Result() // settled already

	assert.NoError(t, err)
	assert.Equal(t, 42, got)
}

func TestOneWinner(t *testing.T) {
	for range 200 {
		g := guard.New[int](t.Context(), nil)
		var wins atomic.Int32
		var wg sync.WaitGroup
		gate := make(chan struct{})
		for _, finish := range []func() bool{g.Cancel, func() bool { return g.Resume(1) }} {
			wg.Go(func() {
				<-gate
				if finish() {
					wins.Add(1)
				}
			})
		}
		close(gate)
		wg.Wait()
		assert.EqualValues(t, 1, wins.Load())
	}
}
