package dependency_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
)

// The service can answer 500 calls a second and is offered 1,000. The callers'
// deadlines are far shorter than the default Wait.
func TestPermitsGoToCallersWhoHaveTimeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dependency.New(dependency.Config{Limit: 10})
		var wg sync.WaitGroup
		var succeeded atomic.Int64
		for range 1000 {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
				defer cancel()
				ran := false
				_, err := dependency.Query(ctx, d, func(ctx context.Context) (int, error) {
					ran = true
					select {
					case <-time.After(20 * time.Millisecond):
						return 1, nil
					case <-ctx.Done():
						return 0, ctx.Err()
					}
				})
				if err == nil {
					succeeded.Add(1)
				}
				assert.False(t, ran && errors.Is(err, bulkhead.ErrFull), "a refusal means that nothing ran")
			})
			time.Sleep(time.Millisecond)
		}
		wg.Wait()
		assert.GreaterOrEqual(t, succeeded.Load(), int64(490))
		assert.Equal(t, breaker.Closed, d.Breaker().State())
		assert.Zero(t, d.Stats().Bulkhead.InUse)
	})
}

func TestTheLastWaiterMayTryWithLittleTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := dependency.New(dependency.Config{Limit: 1, Wait: time.Hour})
		var wg sync.WaitGroup
		for _, takes := range []time.Duration{time.Second, time.Second, 0} {
			wg.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), 2100*time.Millisecond)
				defer cancel()
				_, err := dependency.Query(ctx, d, func(context.Context) (int, error) { time.Sleep(takes); return 1, nil })
				assert.NoError(t, err)
			})
			synctest.Wait()
		}
		wg.Wait()
	})
}
