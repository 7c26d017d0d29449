package recipes_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
)

// Cached loads a value once for everybody, and again after a failure.
type Cached[T any] struct {
	Load func(context.Context) (T, error)

	mu sync.Mutex
	f  *future.Future[T]
}

func (c *Cached[T]) Get(ctx context.Context) *future.Future[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.f == nil || failed(c.f) {
		c.f = future.Go(context.WithoutCancel(ctx), c.Load).OrTimeout(5 * time.Second)
	}
	return c.f.Shield()
}

func failed[T any](f *future.Future[T]) bool {
	_, err := f.Result()
	return err != nil && !errors.Is(err, future.ErrPending)
}

func TestCached(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		takes := make(chan time.Duration, 2)
		takes <- time.Hour
		takes <- 2 * time.Second
		rates := Cached[string]{Load: func(ctx context.Context) (string, error) {
			select {
			case <-time.After(<-takes):
				return "1.08", nil
			case <-ctx.Done():
				return "", ctx.Err()
			}
		}}
		_, err := rates.Get(t.Context()).Await(t.Context())
		assert.ErrorIs(t, err, future.ErrTimeout)

		start := time.Now()
		_, err = rates.Get(t.Context()).OrTimeout(time.Second).Await(t.Context())
		assert.ErrorIs(t, err, future.ErrTimeout)
		for range 2 {
			rate, _ := rates.Get(t.Context()).Await(t.Context())
			assert.Equal(t, "1.08", rate)
			assert.Equal(t, 2*time.Second, time.Since(start), "the impatient caller did not stop the load")
		}
	})
}
