package executortest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
)

type key struct{}

func contextKeepsOnlyValues(t *testing.T, newExecutor Maker) {
	e, gone := newExecutor(1, 0, false), errors.New("client gone")
	request, cancel := context.WithCancelCause(context.WithValue(after(t, time.Second), key{}, "ada"))
	ctx, finish := e.hold(t, request)
	child, cancelChild := context.WithCancel(ctx)
	defer cancelChild()
	cancel(gone)
	time.Sleep(time.Minute)

	for _, ctx := range []context.Context{ctx, child} {
		assert.Equal(t, "ada", ctx.Value(key{}))
		assert.NoError(t, ctx.Err())
		assert.NoError(t, context.Cause(ctx))
		_, limited := ctx.Deadline()
		assert.False(t, limited)
	}
	assert.Equal(t, fmt.Sprintf(`task of %s "mail"`, e.Kind), fmt.Sprint(ctx))

	require.Error(t, e.Close(after(t, time.Second)))
	for _, ctx := range []context.Context{ctx, child} {
		<-ctx.Done()
		assert.Equal(t, context.Canceled, ctx.Err())
		assert.ErrorIs(t, context.Cause(ctx), context.Canceled)
		assert.ErrorContains(t, context.Cause(ctx), `"mail": close gave up`)
		assert.NotErrorIs(t, context.Cause(ctx), gone)
		assert.NotErrorIs(t, context.Cause(ctx), context.DeadlineExceeded)
	}
	finish()
}

func derivingFromAContextCostsNoGoroutine(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 0, false)
	ctx, finish := e.hold(t, t.Context())
	child, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	called := make(chan struct{})
	context.AfterFunc(ctx, func() { close(called) })
	synctest.Wait()
	assert.False(t, strings.Contains(syncutil.Dump(), "propagateCancel"))

	require.Error(t, e.Close(dead()))
	assert.Error(t, child.Err())
	<-called
	finish()
}

func contextOutlivesItsTask(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 0, false)
	old, finish := e.hold(t, bg)
	done := old.Done()
	finish()
	_, finish = e.hold(t, bg)
	require.Error(t, e.Close(dead()))
	finish()

	assert.Equal(t, done, old.Done())
	assert.NoError(t, old.Err(), "Done is open, so Err must be nil")
}

func idleExecutorMovesBetweenBubbles(t *testing.T, newExecutor Maker) {
	e := newExecutor(2, 100, true)
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			unasked, finish := e.hold(t, bg)
			finish()
			for range 300 {
				require.NoError(t, e.Submit(bg, func(ctx context.Context) {
					select {
					case <-ctx.Done():
					case <-time.After(time.Microsecond):
					}
				}))
			}
			time.Sleep(time.Second)
			assert.Nil(t, unasked.Done())
		})
	}
	assert.NoError(t, e.Close(bg))
}

func ownContextNeverWaits(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 0, true)
	own, finish := e.hold(t, bg)
	derived, cancel := context.WithCancel(context.WithoutCancel(own))
	defer cancel()
	assert.ErrorIs(t, e.Submit(own, nothing), e.ErrFull)
	assert.ErrorIs(t, e.Submit(derived, nothing), e.ErrFull)
	assert.EqualValues(t, 2, e.Stats().Rejected)
	finish()

	_, finish = e.hold(t, bg)
	stale := start(func() error { return e.Submit(own, nothing) })
	assert.Empty(t, stale, "a finished task's context is anybody's")
	finish()
	assert.NoError(t, <-stale)
	assert.NoError(t, e.Close(own))
	assert.ErrorIs(t, e.Submit(own, nothing), e.ErrClosed)
}

func ownContextIsAcceptedDuringADrain(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 1, true)
	own, finish := e.hold(t, bg)
	closed := start(func() error { return e.Close(bg) })
	ran := false
	assert.NoError(t, e.Submit(own, func(context.Context) { time.Sleep(time.Second); ran = true }))
	assert.ErrorIs(t, e.Submit(own, nothing), e.ErrFull)
	assert.ErrorIs(t, e.Submit(bg, nothing), e.ErrClosed)
	finish()
	assert.NoError(t, <-closed)
	assert.True(t, ran)
}

func closeWithOwnContext(t *testing.T, newExecutor Maker) {
	e := newExecutor(1, 1, true)
	own, finish := e.hold(t, bg)
	assert.ErrorContains(t, e.Close(own), "cannot wait for the task that called it")
	assert.NoError(t, own.Err())
	assert.ErrorIs(t, e.Submit(bg, nothing), e.ErrClosed)
	finish()
}

func onlyTheNearestTaskCounts(t *testing.T, newExecutor Maker) {
	a, b := newExecutor(1, 0, true), newExecutor(1, 0, true)
	onA, finishA := a.hold(t, bg)
	onB, finishB := b.hold(t, context.WithValue(onA, key{}, "ada"))

	back := make(chan context.Context)
	hop := start(func() error { return a.Submit(onB, func(ctx context.Context) { back <- ctx; <-back }) })
	assert.Empty(t, hop, "a task of b waits for room on a")
	assert.ErrorIs(t, b.Submit(onB, nothing), b.ErrFull)
	finishA()
	require.NoError(t, <-hop)
	onA = <-back
	assert.Equal(t, "ada", onA.Value(key{}))
	assert.ErrorIs(t, a.Submit(onA, nothing), a.ErrFull)

	require.Error(t, b.Close(dead()))
	assert.NoError(t, onA.Err(), "b's forced close is not a's")
	close(back)
	finishB()
}

func finishedTasksAreNotKept(t *testing.T, newExecutor Maker) {
	e := newExecutor(3, 10, true)
	_, finish := e.hold(t, bg) // the executor stays busy
	defer finish()
	var kept context.Context
	var values, captures []weak.Pointer[[64]byte]
	for range 5 {
		value, captured := new([64]byte), new([64]byte)
		values, captures = append(values, weak.Make(value)), append(captures, weak.Make(captured))
		require.NoError(t, e.Submit(context.WithValue(bg, key{}, value), func(context.Context) { captured[0]++ }))
	}
	captured := new([64]byte)
	captures = append(captures, weak.Make(captured))
	require.NoError(t, e.Submit(bg, func(ctx context.Context) { kept = ctx; captured[0]++ }))
	synctest.Wait()
	for _, p := range append(values, captures...) {
		assert.True(t, testkit.Collected(p))
	}
	assert.NoError(t, kept.Err())
}

func resubmittingKeepsNoChain(t *testing.T, newExecutor Maker) {
	e, left, gate := newExecutor(1, 1, true), 20_000, make(chan struct{})
	var again func(context.Context)
	again = func(ctx context.Context) {
		if left--; left > 0 {
			assert.NoError(t, e.Submit(ctx, again))
			return
		}
		<-gate
		assert.Equal(t, "ada", ctx.Value(key{}))
	}
	before := testkit.Heap()
	require.NoError(t, e.Submit(context.WithValue(bg, key{}, "ada"), again))
	synctest.Wait()
	assert.Less(t, testkit.Heap()-before, int64(200<<10))
	close(gate)
}
