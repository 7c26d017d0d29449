package future_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/testkit"
)

// Each way to leave a stage behind, and what its sources are then told.
var abandonments = []struct {
	name    string
	abandon func(intFuture)
	want    error
}{
	{"Cancel", func(f intFuture) { f.Cancel() }, future.ErrCanceled},
	{"OrTimeout", func(f intFuture) { f.OrTimeout(time.Second) }, future.ErrTimeout},
	{"CompleteOnTimeout", func(f intFuture) { f.CompleteOnTimeout(1, time.Second) }, future.ErrTimeout},
	{"a lost Race", func(f intFuture) { future.Race(f, future.Completed(1)) }, future.ErrCanceled},
	{"a lost Any", func(f intFuture) { future.Any(f, future.Go(context.Background(), one)) }, future.ErrCanceled},
	{"a failed sibling", func(f intFuture) { future.All(future.Failed[int](errBoom), f) }, future.ErrCanceled},
	{"a sibling's timeout", func(f intFuture) {
		future.WhenAll(f, future.NewPromise[string]().Future().OrTimeout(time.Second))
	}, future.ErrCanceled},
	{"a sibling's timeout in Combine", func(f intFuture) {
		future.Combine(f, future.NewPromise[int]().Future().OrTimeout(time.Second), add)
	}, future.ErrCanceled},
}

func TestCancellationReachesTheWork(t *testing.T) {
	for _, op := range operators {
		for _, way := range abandonments {
			bubble(t, op.name+"/"+way.name, func(t *testing.T) {
				fn, cause := hang()
				work := future.Go(t.Context(), fn)
				calls := 0
				stage := op.apply(work, func() { calls++ })
				synctest.Wait()
				way.abandon(stage)
				pass(time.Second)

				wantErr(t, way.want, stage)
				assert.Equal(t, times(op.name == "WhenComplete"), calls)
				if op.name == "Shield" {
					wantErr(t, future.ErrPending, work)
					return
				}
				wantErr(t, way.want, work)
				assert.Same(t, way.want, *cause)
			})
		}
	}
}

func TestClaims(t *testing.T) {
	for name, c := range map[string]struct {
		take  func(context.Context, intPromise)
		holds bool
	}{
		"a stage":          {func(_ context.Context, p intPromise) { future.Then(p.Future(), inc) }, true},
		"a Shield":         {func(_ context.Context, p intPromise) { p.Future().Shield() }, true},
		"a blocked Await":  {func(ctx context.Context, p intPromise) { go func() { _, _ = p.Future().Await(ctx) }() }, true},
		"Future.Done":      {func(_ context.Context, p intPromise) { p.Future().Done(); p.Done() }, true},
		"Promise.Done":     {func(_ context.Context, p intPromise) { p.Done() }, false},
		"Result":           {func(_ context.Context, p intPromise) { _ = errOf(p.Future()) }, false},
		"a dropped Shield": {func(_ context.Context, p intPromise) { p.Future().Shield().Cancel() }, false},
		"an Await that left": {func(ctx context.Context, p intPromise) {
			ctx, cancel := context.WithTimeout(ctx, 1)
			defer cancel()
			_, _ = p.Future().Await(ctx)
		}, false},
	} {
		bubble(t, name, func(t *testing.T) {
			p, f := pending()
			c.take(t.Context(), p)
			synctest.Wait()
			cancelled := p.Done()
			f.OrTimeout(0)
			if c.holds {
				wantErr(t, future.ErrPending, f)
				assert.True(t, f.Cancel(), "whatever the claims")
			} else {
				wantErr(t, future.ErrTimeout, f)
			}
			<-cancelled
			assert.False(t, p.Complete(1))
		})
	}
}

func TestLastClaimDecides(t *testing.T) {
	_, f := pending()
	first, second := future.Then(f, inc), future.Then(f, inc)
	first.Cancel()
	wantErr(t, future.ErrPending, f)
	second.OrTimeout(0)
	wantErr(t, future.ErrTimeout, f)
}

func TestDecidedJoinClaimsAllInputsBeforeItDropsAny(t *testing.T) {
	_, f := pending()
	ran := false
	stage := f.Recover(func(error) (int, error) { ran = true; return 0, nil })
	future.All(future.Failed[int](errBoom), f, stage, f)
	wantErr(t, future.ErrCanceled, f)
	wantErr(t, future.ErrCanceled, stage)
	assert.False(t, ran)
}

func TestStageCancelledWhileDue(t *testing.T) {
	for _, op := range operators {
		t.Run(op.name, func(t *testing.T) {
			for _, settle := range []func(intPromise){func(p intPromise) { p.Complete(1) }, func(p intPromise) { p.Fail(errBoom) }} {
				p, f := pending()
				var stage intFuture
				f.WhenComplete(func(int, error) { stage.Cancel() })
				calls := 0
				stage = op.apply(f, func() { calls++ })
				settle(p)
				wantErr(t, future.ErrCanceled, stage)
				assert.Equal(t, times(op.name == "WhenComplete"), calls)
			}
		})
	}
}

func TestWhenComplete(t *testing.T) {
	t.Run("cancelled stages clean up from the source down, once", func(t *testing.T) {
		p, f := pending()
		f.Done()
		var got []any
		f.WhenComplete(func(_ int, err error) { got = append(got, "first", err) }).
			WhenComplete(func(_ int, err error) { got = append(got, "second", err) }).
			OrTimeout(0)
		assert.True(t, p.Complete(1))
		assert.Equal(t, []any{"first", future.ErrTimeout, "second", future.ErrTimeout}, got)
	})
	t.Run("a value that came first reaches the action", func(t *testing.T) {
		p, f := pending()
		var stage intFuture
		got := 0
		f.WhenComplete(func(int, error) { stage.Cancel() })
		stage = f.WhenComplete(func(v int, _ error) { got = v })
		p.Complete(7)
		assert.Equal(t, 7, got)
	})
	bubble(t, "a slow action delays neither the timeout nor the work's end", func(t *testing.T) {
		fn, cause := hang()
		stage := future.Go(t.Context(), fn).WhenComplete(func(int, error) { time.Sleep(time.Hour) }).OrTimeout(time.Second)
		start := time.Now()
		<-stage.Done()
		synctest.Wait()
		assert.Equal(t, time.Second, time.Since(start))
		assert.Same(t, future.ErrTimeout, *cause)
		pass(time.Hour)
	})
}

func TestComposeCancelsItsSecondSource(t *testing.T) {
	for name, during := range map[string]bool{"while fn runs": true, "after fn": false} {
		t.Run(name, func(t *testing.T) {
			p, f := pending()
			_, inner := pending()
			var stage intFuture
			stage = future.Compose(f, func(int) intFuture {
				if during {
					stage.OrTimeout(0)
				}
				return inner
			})
			p.Complete(1)
			stage.OrTimeout(0)
			wantErr(t, future.ErrTimeout, stage)
			wantErr(t, future.ErrTimeout, inner)
		})
	}
}

func TestSourcesAreCancelledBeforeWaitersWake(t *testing.T) {
	_, source := pending()
	last := source
	for range 50_000 { // long enough for a waiter to overtake the walk
		last = future.Then(last, inc)
	}
	done := last.Done()
	testkit.Race(func() { last.Cancel() }, func() {
		for {
			select {
			case <-done:
				wantErr(t, future.ErrCanceled, source)
				return
			default:
				runtime.Gosched()
			}
		}
	})
}
