package executor_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/executor"
	"github.com/asynckit/asynckit/internal/executor/executortest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	errFull   = &fault.RefusedError{Name: "mail", Reason: errors.New("full")}
	errClosed = &fault.RefusedError{Name: "mail", Reason: errors.New("closed")}
)

// A fifo is the least that an executor adds to a Group: a bound and an order.
type fifo struct {
	executor.Group
	inbox    executor.Inbox[*executor.Task]
	queue    executor.FIFO
	capacity int
	wait     bool
}

func newFIFO(workers, queue int, wait bool) *fifo {
	f := &fifo{capacity: workers + queue, wait: wait}
	f.inbox.Room, f.inbox.Accept = f.room, f.accept
	f.Init(executor.Config{
		Kind: "fifo", Name: "mail", Workers: workers, ErrFull: errFull, ErrClosed: errClosed, Inbox: &f.inbox,
		Take: func() (*executor.Task, any) { return f.queue.Pop(), nil },
		Finish: func(any) {
			for f.room() > 0 && f.FirstWaiterLocked() != nil {
				first := f.FirstWaiterLocked()
				if !first.Gone() {
					f.accept(first.Task)
				}
				f.WakeLocked(first)
			}
		},
	})
	return f
}

func (f *fifo) room() int { return f.capacity - f.LenLocked() }

func (f *fifo) accept(t *executor.Task) {
	f.AcceptLocked(t)
	f.queue.Push(t)
	f.ReadyLocked()
}

func (f *fifo) submit(ctx context.Context, fn func(context.Context)) error {
	if err := fault.ContextErr(ctx); err != nil {
		return err
	}
	t := executor.New(ctx, fn)
	if f.inbox.Put(t) {
		return nil
	}
	call := f.Inspect(ctx)
	f.Lock()
	full := f.room() == 0
	err := f.CheckLocked(call, full, f.wait)
	if err == nil && full {
		return f.WaitAndUnlock(call, &executor.Waiter{Task: t})
	}
	defer f.Unlock()
	if err == nil {
		f.accept(t)
	}
	return err
}

func TestSharedBehaviour(t *testing.T) {
	executortest.Run(t, func(workers, queue int, wait bool) executortest.Executor {
		f := newFIFO(workers, queue, wait)
		return executortest.Executor{
			Kind: "fifo", ErrFull: errFull, ErrClosed: errClosed, Submit: f.submit, Close: f.Close,
			Stats: func() executortest.Stats {
				f.Lock()
				defer f.Unlock()
				s := f.StatsLocked()
				return executortest.Stats{Running: s.Running, Queued: s.Queued, Waiting: s.Waiting, Rejected: s.Rejected, OldestWait: s.OldestWait}
			},
		}
	})
}

func TestFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, begin := newFIFO(2, 0, false), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.NoError(t, f.submit(ctx, func(own context.Context) {
			assert.ErrorContains(t, f.Flush(own), "cannot wait for the task that called it")
			time.Sleep(2 * time.Second)
			assert.NoError(t, f.submit(own, func(context.Context) { time.Sleep(time.Hour) }))
		}))
		assert.ErrorIs(t, f.Flush(ctx), context.DeadlineExceeded)
		assert.NoError(t, f.Flush(t.Context()))
		assert.Equal(t, 2*time.Second, time.Since(begin), "it does not wait for the later task")
		assert.NoError(t, f.Close(t.Context()))
		assert.NoError(t, f.Flush(ctx), "nothing is unfinished")
	})
}

func TestAnInlineTaskActsForItsSubmitter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := newFIFO(1, 0, true), newFIFO(1, 0, true)
		nothing, gate := func(context.Context) {}, make(chan struct{})
		var inline context.Context
		require.NoError(t, a.submit(t.Context(), func(onA context.Context) {
			call := b.Inspect(onA)
			b.Lock()
			b.RunAndUnlock(call, executor.New(onA, func(ctx context.Context) {
				inline = ctx
				assert.ErrorIs(t, a.submit(ctx, nothing), errFull, "waiting would block a's only worker")
			}))
			<-gate
		}))
		synctest.Wait()
		time.AfterFunc(time.Second, func() { close(gate) })
		assert.NoError(t, a.submit(inline, nothing), "once it has returned, its context may wait")
	})
}
