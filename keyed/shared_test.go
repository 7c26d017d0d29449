package keyed_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/executor/executortest"
	"github.com/asynckit/asynckit/keyed"
)

func TestSharedBehaviour(t *testing.T) {
	executortest.Run(t, func(workers, queue int, wait bool) executortest.Executor {
		cfg := keyed.Config{Name: "mail", Workers: workers, Capacity: workers + queue, PerKey: workers + queue}
		if !wait {
			cfg.WhenFull = keyed.Reject
		}
		e := keyed.New[int64](cfg)
		var key atomic.Int64
		return executortest.Executor{
			Kind: "keyed", ErrFull: keyed.ErrFull, ErrClosed: keyed.ErrClosed, Close: e.Close,
			Submit: func(ctx context.Context, task func(context.Context)) error { return e.Submit(ctx, key.Add(1), task) },
			Stats: func() executortest.Stats {
				s := e.Stats()
				return executortest.Stats{Running: s.Running, Queued: s.Queued, Waiting: s.Waiting, Rejected: s.Rejected, OldestWait: s.OldestWait}
			},
		}
	})
}

func TestFlushWaitsForEarlierTasksOnly(t *testing.T) {
	sleep := func(d time.Duration) func(context.Context) { return func(context.Context) { time.Sleep(d) } }
	synctest.Test(t, func(t *testing.T) {
		e, begin := keyed.New[string](keyed.Config{}), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, e.Submit(t.Context(), "a", sleep(2*time.Second)))
		require.NoError(t, e.Lane("a").Submit(t.Context(), func(own context.Context) {
			assert.ErrorContains(t, e.Flush(own), "cannot wait for the task that called it")
			assert.NoError(t, e.Submit(own, "b", sleep(time.Hour)))
			time.Sleep(time.Second)
		}))
		assert.ErrorIs(t, e.Flush(ctx), context.DeadlineExceeded)
		assert.NoError(t, e.Flush(t.Context()))
		assert.Equal(t, 3*time.Second, time.Since(begin))
		assert.NoError(t, e.Close(t.Context()))
		assert.NoError(t, e.Flush(ctx), "nothing is unfinished")
	})
}
