package future_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
)

func TestSentinels(t *testing.T) {
	assert.ErrorIs(t, future.ErrTimeout, context.DeadlineExceeded)
	assert.NotErrorIs(t, future.ErrTimeout, context.Canceled)
	assert.ErrorIs(t, future.ErrCanceled, context.Canceled)
	assert.NotErrorIs(t, future.ErrCanceled, context.DeadlineExceeded)
}

func TestPromiseSettlesOnce(t *testing.T) {
	p, f := pending()
	done, producerDone := f.Done(), p.Done()
	wantErr(t, future.ErrPending, f)

	assert.True(t, p.Complete(1))
	assert.False(t, p.Complete(2))
	assert.False(t, p.Fail(errBoom))
	assert.False(t, f.Cancel())
	wantValue(t, 1, p.Future())
	<-done
	<-producerDone
	<-f.Done()
}

func TestOperatorsPassResultsOn(t *testing.T) {
	endings := map[string]struct {
		settle func(intPromise)
		err    error
	}{
		"value":     {func(p intPromise) { p.Complete(7) }, nil},
		"error":     {func(p intPromise) { p.Fail(errBoom) }, errBoom},
		"cancelled": {func(p intPromise) { p.Future().Cancel() }, future.ErrCanceled},
	}
	for _, op := range operators {
		for name, end := range endings {
			for when, early := range map[string]bool{"before": true, "after": false} {
				t.Run(op.name+"/"+name+"/"+when, func(t *testing.T) {
					p, f := pending()
					if early {
						end.settle(p)
					}
					calls := 0
					stage := op.apply(f, func() { calls++ })
					assert.NotSame(t, f, stage)
					if !early {
						wantErr(t, future.ErrPending, stage)
						end.settle(p)
					}
					if end.err == nil {
						wantValue(t, 7, stage)
						assert.Equal(t, times(op.onValue), calls)
					} else {
						wantErr(t, end.err, stage)
						assert.Equal(t, times(op.onFailure), calls)
					}
				})
			}
		}
	}
}

func TestStagesHaveTheirOwnResults(t *testing.T) {
	p, f := pending()
	recovered := f.Recover(func(error) (int, error) { return 1, nil })
	replaced := f.RecoverWith(func(error) intFuture { return future.Completed(2) })
	handled := future.Handle(f, func(_ int, err error) (string, error) { return err.Error(), nil })
	failed := future.Then(recovered, func(int) (int, error) { return 9, errOther })
	p.Fail(errBoom)

	wantValue(t, 1, recovered)
	wantValue(t, 2, replaced)
	wantValue(t, "boom", handled)
	wantErr(t, errOther, failed)
	wantErr(t, errBoom, f)
}

func TestStagesRunInOrder(t *testing.T) {
	p, f := pending()
	var got, want []string
	for _, op := range operators[:7] {
		op.apply(f, func() { got = append(got, op.name) })
		future.Then(f, inc).Cancel() // leaves a gap in the list
		if op.onValue {
			want = append(want, op.name)
		}
	}
	p.Complete(1)
	assert.Equal(t, want, got)
}

func TestStageMayUseItsSource(t *testing.T) {
	p, f := pending()
	stage := future.Then(f, func(int) (int, error) {
		assert.False(t, p.Complete(5))
		return future.Then(f, inc).Await(context.Background())
	})
	p.Complete(1)
	wantValue(t, 2, stage)
}

func TestComposeFollowsItsSecondSource(t *testing.T) {
	p, f := pending()
	q, inner := pending()
	stage := future.Compose(f, func(int) intFuture { return inner })
	p.Complete(1)
	wantErr(t, future.ErrPending, stage)
	q.Fail(errBoom)
	wantErr(t, errBoom, stage)
}

func TestAwait(t *testing.T) {
	bubble(t, "its context ends only the wait", func(t *testing.T) {
		p, f := pending()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Await(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.True(t, p.Complete(1))

		v, err := f.Await(ctx)
		assert.NoError(t, err, "a result beats a dead context")
		assert.Equal(t, 1, v)
	})
	bubble(t, "one that leaves strands nobody else", func(t *testing.T) {
		for _, stay := range []func(intPromise){
			func(p intPromise) { <-p.Done() },
			func(p intPromise) { _, _ = p.Future().Await(context.Background()) },
		} {
			p, f := pending()
			woken := false
			go func() { stay(p); woken = true }()
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			_, _ = f.Await(ctx)
			cancel()
			p.Complete(1)
			synctest.Wait()
			assert.True(t, woken)
		}
	})
	bubble(t, "tells the cause", func(t *testing.T) {
		_, f := pending()
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(errBoom)
		_, err := f.Await(ctx)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorIs(t, err, context.Canceled)
	})
	bubble(t, "does not wait for a slow stage", func(t *testing.T) {
		p, f := pending()
		f.WhenComplete(func(int, error) { time.Sleep(time.Hour) })
		time.AfterFunc(time.Second, func() { p.Complete(1) })
		start := time.Now()
		_, err := f.Await(context.Background())
		assert.NoError(t, err)
		assert.Equal(t, time.Second, time.Since(start))
		pass(time.Hour)
	})
}

func TestTimeouts(t *testing.T) {
	bubble(t, "on time", func(t *testing.T) {
		p, f := pending()
		strict, lenient, endless := f.OrTimeout(time.Second), f.CompleteOnTimeout(-1, time.Second), f.OrTimeout(math.MaxInt64)
		pass(time.Second - 1)
		wantErr(t, future.ErrPending, strict)
		pass(1)
		wantErr(t, future.ErrTimeout, strict)
		wantValue(t, -1, lenient)
		p.Complete(1)
		wantValue(t, 1, endless)
	})
	t.Run("expired", func(t *testing.T) {
		for _, d := range []time.Duration{0, -1, math.MinInt64} {
			_, f := pending()
			wantErr(t, future.ErrTimeout, f.OrTimeout(d))
			wantErr(t, future.ErrTimeout, f)
			wantValue(t, 1, future.Completed(1).OrTimeout(d))
			wantErr(t, errBoom, future.Failed[int](errBoom).CompleteOnTimeout(1, d))
		}
	})
	bubble(t, "a result in time wins from behind a slow stage", func(t *testing.T) {
		p, f := pending()
		f.WhenComplete(func(int, error) { time.Sleep(time.Hour) })
		stage := f.OrTimeout(time.Second)
		go p.Complete(1)
		pass(time.Second)
		wantValue(t, 1, stage)
		pass(time.Hour)
	})
}

func TestJoins(t *testing.T) {
	t.Run("results are in input order", func(t *testing.T) {
		p, a := pending()
		q, b := pending()
		inputs := []intFuture{a, future.Completed(2), b}
		all, settled := future.All(inputs...), future.AllSettled(a, future.Failed[int](errBoom), b)
		mixed := future.WhenAll(a, future.Completed("text"), b)
		pair := future.Combine(a, b, func(a, b int) ([2]int, error) { return [2]int{a, b}, nil })
		clear(inputs) // the caller's slice is the caller's again

		q.Complete(3)
		for _, err := range []error{errOf(all), errOf(settled), errOf(mixed), errOf(pair)} {
			assert.Equal(t, future.ErrPending, err)
		}
		p.Complete(1)
		wantValue(t, []int{1, 2, 3}, all)
		wantValue(t, []future.Result[int]{{Value: 1}, {Err: errBoom}, {Value: 3}}, settled)
		wantValue(t, struct{}{}, mixed)
		wantValue(t, [2]int{1, 3}, pair)
	})
	t.Run("argument order decides among settled inputs", func(t *testing.T) {
		boom, other := future.Failed[int](errBoom), future.Failed[int](errOther)
		wantErr(t, errBoom, future.All(future.Completed(1), boom, other))
		wantErr(t, errBoom, future.WhenAll(boom, other))
		wantErr(t, errBoom, future.Combine(boom, other, add))
		wantErr(t, errBoom, future.Race(boom, future.Completed(1)))
		wantValue(t, 1, future.Any(boom, future.Completed(1), future.Completed(2)))
	})
	t.Run("a source beats its own stage", func(t *testing.T) {
		p, f := pending()
		first := future.Race(future.Then(f, inc), f)
		p.Complete(1)
		wantValue(t, 1, first)
	})
	t.Run("Any joins the errors", func(t *testing.T) {
		p, f := pending()
		first := future.Any(f, future.Failed[int](errOther))
		p.Fail(errBoom)
		assert.Equal(t, errors.Join(errBoom, errOther), errOf(first))
	})
	t.Run("no inputs", func(t *testing.T) {
		wantValue(t, []int{}, future.All[int]())
		wantValue(t, struct{}{}, future.WhenAll())
		wantValue(t, []future.Result[int]{}, future.AllSettled[int]())
		assert.EqualError(t, errOf(future.Any[int]()), "future: Any: no inputs")
		assert.EqualError(t, errOf(future.Race[int]()), "future: Race: no inputs")
	})
}

func TestNilArgumentsPanic(t *testing.T) {
	ctx, inline := t.Context(), future.Inline{}
	p, f := pending()
	var none intFuture
	var noCtx context.Context
	for want, call := range map[string]func(){
		"Failed: err":          func() { future.Failed[int](nil) },
		"Promise.Fail: err":    func() { p.Fail(nil) },
		"Go: fn":               func() { future.Go[int](ctx, nil) },
		"GoOn: ex":             func() { future.GoOn(ctx, nil, one) },
		"GoOn: fn":             func() { future.GoOn[int](ctx, inline, nil) },
		"Inline.Submit: task":  func() { _ = inline.Submit(ctx, nil) },
		"Then: f":              func() { future.Then(none, inc) },
		"Then: fn":             func() { future.Then[int, int](f, nil) },
		"ThenOn: ctx":          func() { future.ThenOn(noCtx, inline, f, incCtx) },
		"ThenOn: ex":           func() { future.ThenOn(ctx, nil, f, incCtx) },
		"ThenOn: fn":           func() { future.ThenOn[int, int](ctx, inline, f, nil) },
		"Compose: fn":          func() { future.Compose[int, int](f, nil) },
		"Handle: fn":           func() { future.Handle[int, int](f, nil) },
		"Recover: fn":          func() { f.Recover(nil) },
		"RecoverWith: fn":      func() { f.RecoverWith(nil) },
		"WhenComplete: action": func() { f.WhenComplete(nil) },
		"OrTimeout: f":         func() { none.OrTimeout(1) },
		"Combine: a":           func() { future.Combine(none, f, add) },
		"Combine: b":           func() { future.Combine(f, none, add) },
		"Combine: fn":          func() { future.Combine[int, int, int](f, f, nil) },
		"All: an input":        func() { future.All(f, nil, f) },
		"WhenAll: an input":    func() { future.WhenAll(f, nil) },
	} {
		assert.PanicsWithValue(t, "future: "+want+" is nil", call)
	}
	f.OrTimeout(0)
	wantErr(t, future.ErrTimeout, f) // none of those calls left a claim
}

// A future that outlives one bubble must keep no channel from it.
func TestUsableAcrossBubbles(t *testing.T) {
	p, f := pending()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := f.Await(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
	})
	synctest.Test(t, func(*testing.T) {
		go p.Complete(1)
		<-f.Done()
	})
	<-f.Done()
}
