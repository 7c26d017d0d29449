// These tests hold both executors to the behaviour that they share.
package task_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/keyed"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var bg = context.Background()

type stats struct {
	running, queued, waiting int
	rejected                 uint64
	oldest                   time.Duration
}

// An executor is a pool, or a keyed executor that gives each task a new key.
type executor struct {
	kind               string
	errFull, errClosed error
	submit             func(context.Context, func(context.Context)) error
	close              func(context.Context) error
	stats              func() stats
}

// A maker makes an executor that accepts workers + queue tasks, then waits or refuses.
type maker func(workers, queue int, wait bool) executor

func newPool(workers, queue int, wait bool) executor {
	cfg := bulkhead.PoolConfig{Name: "mail", Workers: workers, Queue: queue}
	if queue == 0 {
		cfg.Queue = -1
	}
	if wait {
		cfg.WhenFull = bulkhead.Wait
	}
	p := bulkhead.NewPool(cfg)
	return executor{"pool", bulkhead.ErrFull, bulkhead.ErrClosed, p.Submit, p.Close, func() stats {
		s := p.Stats()
		return stats{s.Running, s.Queued, s.Waiting, s.Rejected, s.OldestWait}
	}}
}

func newKeyed(workers, queue int, wait bool) executor {
	cfg := keyed.Config{Name: "mail", Workers: workers, Capacity: workers + queue, PerKey: workers + queue}
	if !wait {
		cfg.WhenFull = keyed.Reject
	}
	e := keyed.New[int64](cfg)
	var key atomic.Int64
	submit := func(ctx context.Context, task func(context.Context)) error { return e.Submit(ctx, key.Add(1), task) }
	return executor{"keyed", keyed.ErrFull, keyed.ErrClosed, submit, e.Close, func() stats {
		s := e.Stats()
		return stats{s.Running, s.Queued, s.Waiting, s.Rejected, s.OldestWait}
	}}
}

// each runs test on both executors.
func each(t *testing.T, test func(*testing.T, maker)) {
	t.Run("pool", func(t *testing.T) { test(t, newPool) })
	t.Run("keyed", func(t *testing.T) { test(t, newKeyed) })
}

// bubbled is each, in virtual time.
func bubbled(t *testing.T, test func(*testing.T, maker)) {
	each(t, func(t *testing.T, newExecutor maker) {
		synctest.Test(t, func(t *testing.T) { test(t, newExecutor) })
	})
}

func nothing(context.Context) {}

// hold starts a task, and returns its context and a function that lets it
// finish. It needs a bubble and a free worker.
func (e executor) hold(t *testing.T, ctx context.Context) (context.Context, func()) {
	t.Helper()
	started, gate := make(chan context.Context), make(chan struct{})
	require.NoError(t, e.submit(ctx, func(ctx context.Context) { started <- ctx; <-gate }))
	return <-started, func() { close(gate); synctest.Wait() }
}

// start runs call until it returns or blocks, and gives its result later.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func dead() context.Context {
	ctx, cancel := context.WithCancel(bg)
	cancel()
	return ctx
}

func after(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	t.Cleanup(cancel)
	return ctx
}
