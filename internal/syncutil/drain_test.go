package syncutil_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// A primitive has some unfinished work.
type primitive struct {
	mu         sync.Mutex
	closers    syncutil.Closers
	unfinished int
}

func (p *primitive) close(limit time.Duration) (last bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return p.closers.Wait(ctx, &p.mu, "pool", func() int { return p.unfinished })
}

func (p *primitive) set(unfinished int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.unfinished = unfinished
	p.closers.WakeLocked()
}

func TestWaitsUntilNothingIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, start := &primitive{unfinished: 2}, time.Now()
		time.AfterFunc(time.Second, func() { p.set(1) })
		time.AfterFunc(2*time.Second, func() { p.set(0) })
		for _, limit := range []time.Duration{time.Hour, 0} {
			last, err := p.close(limit)
			require.NoError(t, err)
			assert.False(t, last)
			assert.Equal(t, 2*time.Second, time.Since(start))
		}
	})
}

func TestOnlyTheLastToGiveUpIsToldSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &primitive{unfinished: 3}
		go func() {
			last, err := p.close(time.Second)
			assert.False(t, last)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}()
		last, err := p.close(time.Minute)
		assert.True(t, last)
		require.EqualError(t, err, "pool: close gave up with 3 unfinished: context deadline exceeded")
		assert.Zero(t, p.closers, "it keeps no channel")
	})
}

func TestErrorMatchesTheContextWhateverItsCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(context.DeadlineExceeded)
	_, err := new(syncutil.Closers).Wait(ctx, new(sync.Mutex), "pool", func() int { return 1 })
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
