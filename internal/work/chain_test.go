package work

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// A counting context counts the questions that reach it.
type counting struct {
	context.Context
	asked atomic.Int64
}

func (c *counting) Value(key any) any           { c.asked.Add(1); return c.Context.Value(key) }
func (c *counting) Err() error                  { c.asked.Add(1); return c.Context.Err() }
func (c *counting) Deadline() (time.Time, bool) { c.asked.Add(1); return c.Context.Deadline() }

// A passing executor runs each task at once, under a context made from the submitter's.
type passing func(context.Context) context.Context

func (p passing) Submit(ctx context.Context, task func(context.Context)) error {
	task(p(ctx))
	return nil
}

type ignoring struct{}

func (ignoring) Returned(context.Context, int, error) {}
func (ignoring) Skipped(error)                        {}

func TestAChainOfCallsIsLinear(t *testing.T) {
	const depth = 20
	for name, ex := range map[string]passing{
		"values only":      context.WithoutCancel,
		"the same context": func(ctx context.Context) context.Context { return ctx },
		"one more value":   func(ctx context.Context) context.Context { return context.WithValue(ctx, key("own"), 1) },
		"nothing":          func(context.Context) context.Context { return context.Background() },
	} {
		t.Run(name, func(t *testing.T) {
			live, cancel := context.WithCancelCause(context.WithValue(t.Context(), key("root"), 1))
			root, reached := &counting{Context: live}, false
			var link func(ctx context.Context, n int)
			link = func(ctx context.Context, n int) {
				if n < depth {
					NewCall(ctx, "link", func(ctx context.Context) (int, error) { link(ctx, n+1); return 0, nil }, ignoring{}).Submit(ctx, ex)
					return
				}
				reached = true
				for question, ask := range map[string]func(){
					"absent":   func() { assert.Nil(t, ctx.Value(key("absent"))) },
					"present":  func() { assert.Equal(t, 1, ctx.Value(key("root"))) },
					"Err":      func() { assert.NoError(t, ctx.Err()) },
					"Deadline": func() { ctx.Deadline() },
				} {
					root.asked.Store(0)
					ask()
					assert.LessOrEqual(t, root.asked.Load(), int64(2), question)
				}
				cancel(errParent)
				assert.ErrorIs(t, context.Cause(ctx), errParent)
			}
			link(root, 0)
			assert.True(t, reached)
			assert.Less(t, root.asked.Load(), int64(depth*depth), "ending the chain")
		})
	}
}

func TestASiblingsTimeoutIsNotMarked(t *testing.T) {
	c := &Context{parent: t.Context()}
	c.CancelForSibling(context.DeadlineExceeded)
	assert.ErrorIs(t, context.Cause(c), context.DeadlineExceeded)
	assert.Nil(t, c.Value(timeouts.TimedOutKey{}))
}

func TestScopeWaitsForStoppedWorkOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, s := time.Now(), NewScope(t.Context(), nil)
		ctx, cancel := context.WithCancel(s)
		sleep := func(ctx context.Context, d time.Duration) {
			go NewCall(ctx, "sleep", func(context.Context) (int, error) { time.Sleep(d); return 0, nil }, ignoring{}).Run()
		}
		sleep(ctx, 2*time.Second)
		sleep(context.WithoutCancel(ctx), time.Hour)
		s.Begin()
		time.AfterFunc(time.Second, s.End)
		synctest.Wait()
		cancel()
		assert.True(t, s.Close())
		sleep(context.WithoutCancel(ctx), time.Hour)
		idle := make(chan time.Duration)
		s.WhenIdle(func() { idle <- time.Since(start) })
		assert.Equal(t, 2*time.Second, <-idle)
		time.Sleep(time.Hour)
	})
}

func TestAnExpectedPanicIsNotLogged(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	for _, value := range []any{http.ErrAbortHandler, []int{1}} {
		NewCall(NewScope(t.Context(), http.ErrAbortHandler), "call", func(context.Context) (int, error) { panic(value) }, ignoring{}).Run()
	}
	assert.Equal(t, 1, logs.Panics())
}
