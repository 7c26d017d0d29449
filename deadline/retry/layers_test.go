package retry_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/testkit"
)

type layer = func(task) task

// nest wraps fn in the layers, innermost first.
func nest(fn task, layers ...layer) task {
	for _, wrap := range layers {
		fn = wrap(fn)
	}
	return fn
}

func retrying(p retry.Policy) layer {
	return func(fn task) task {
		return func(ctx context.Context) (int, error) { return retry.Do(ctx, p, fn) }
	}
}

func hedging(p retry.HedgePolicy[int]) layer {
	return func(fn task) task {
		return func(ctx context.Context) (int, error) { return retry.Hedge(ctx, p, fn) }
	}
}

func calling(limit time.Duration) layer {
	return func(fn task) task {
		return func(ctx context.Context) (int, error) { return deadline.Call(ctx, "step", limit, fn) }
	}
}

func breaking(b *breaker.Breaker) layer {
	return func(fn task) task {
		return func(ctx context.Context) (int, error) { return breaker.Do(ctx, b, fn) }
	}
}

// flatten wraps an error with %v, which keeps only its text.
func flatten(fn task) task {
	return func(ctx context.Context) (int, error) {
		v, err := fn(ctx)
		if err != nil {
			err = errors.New("loading: " + err.Error())
		}
		return v, err
	}
}

func isDown(err error) bool { return errors.Is(err, errDown) }

var noWait = retrying(retry.Policy{Base: -1})

func TestLayersThatCannotSeeEachOthersErrors(t *testing.T) {
	const limit = 2500 * ms // passes during the third call
	timeoutOf := func(fn task) task {
		return func(ctx context.Context) (int, error) {
			ctx, cancel := context.WithTimeout(ctx, limit)
			defer cancel()
			return fn(ctx)
		}
	}
	part := func(fn task) task {
		return func(ctx context.Context) (int, error) {
			f := deadline.NewFanOut(ctx, deadline.Budget{})
			deadline.Required(f, "part", limit, fn)
			_, err := f.Wait()
			return 0, err
		}
	}
	orTimeout := func(fn task) task {
		return func(ctx context.Context) (int, error) { return future.Go(ctx, fn).OrTimeout(limit).Await(ctx) }
	}
	for _, c := range []struct {
		name   string
		layers []layer
		want   int
	}{
		{"Call", []layer{noWait, calling(limit), noWait}, 3},
		{"Call, in time", []layer{noWait, calling(time.Hour), noWait}, 3},
		{"Call, before any retry", []layer{noWait, calling(ms), noWait}, 3},
		{"Call in Call", []layer{noWait, calling(time.Hour), calling(limit), noWait}, 3},
		{"Call under a plain timeout", []layer{noWait, calling(0), timeoutOf, noWait}, 3},
		{"Call around Hedge", []layer{hedging(retry.HedgePolicy[int]{Delay: ms}), calling(2 * ms), noWait}, 2},
		{"a fan-out", []layer{noWait, part, noWait}, 3},
		{"a future's timeout", []layer{noWait, orTimeout, noWait}, 3 + 3},
		{"%v", []layer{noWait, flatten, noWait, flatten, noWait}, 3},
		{"%v around Call", []layer{noWait, calling(limit), flatten, noWait}, 3},
		{"%v around a timeout", []layer{noWait, timeoutOf, flatten, noWait}, 3},
		{"%v around a wait that is too long", []layer{retrying(retry.Policy{Base: 1 << 62, Max: 1 << 62}), timeoutOf, flatten, noWait}, 1},
	} {
		bubble(t, c.name, func(t *testing.T) {
			d := replying(reply{time.Second, errDown})
			_, err := nest(d.call, c.layers...)(t.Context())
			assert.Error(t, err)
			time.Sleep(time.Hour)
			assert.Equal(t, c.want, d.calls())
		})
	}
}

func TestAnInnerLayerThatDidNotFailTheCallCostsNoRetries(t *testing.T) {
	for name, last := range map[string]reply{"succeeded": {}, "gave up": {0, errOther}, "timed out": {time.Minute, errOther}} {
		for ending, then := range map[string]reply{"fails": {0, errDown}, "times out": {time.Hour, nil}} {
			bubble(t, name+", then the call "+ending, func(t *testing.T) {
				outer, inner := replying(then), new(atomic.Int32)
				_, err := nest(func(ctx context.Context) (int, error) {
					d := replying(reply{0, errOther}, reply{0, errOther}, last)
					limited, cancel := context.WithTimeout(ctx, time.Second)
					defer cancel()
					_, _ = noWait(d.call)(limited)
					inner.Add(d.n.Load())
					return outer.call(ctx)
				}, calling(10*time.Minute), noWait)(t.Context())
				assert.ErrorIs(t, err, retry.ErrExhausted)
				assert.Equal(t, 3, outer.calls())
				assert.EqualValues(t, 9, inner.Load())
			})
		}
	}
}

func TestAnOpenBreakerIsNotWaitedFor(t *testing.T) {
	hedge := hedging(retry.HedgePolicy[int]{})
	for name, c := range map[string]struct {
		layers   []layer
		rejected uint64
	}{
		"Do":               {[]layer{retrying(retry.Policy{})}, 1},
		"Hedge":            {[]layer{hedge}, 1},
		"Hedge around Do":  {[]layer{retrying(retry.Policy{RetryIf: isDown}), hedge}, 1},
		"unless asked for": {[]layer{retrying(retry.Policy{RetryIf: func(error) bool { return true }})}, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			b, start := breaker.New(breaker.Config{Window: 1}), time.Now()
			_, _ = breaker.Do(t.Context(), b, replying(reply{0, errDown}).call)
			_, err := nest(breaking(b)(one), c.layers...)(t.Context())
			assert.Equal(t, c.rejected, b.Stats().Rejected)
			if name == "unless asked for" {
				assert.NoError(t, err)
				return
			}
			assert.IsType(t, &fault.RefusedError{}, err)
			assert.ErrorIs(t, err, breaker.ErrOpen)
			assert.Zero(t, time.Since(start))
		})
	}
}

func TestWhatIsDeclinedIsNotHedged(t *testing.T) {
	picky, hedge := retrying(retry.Policy{RetryIf: isDown}), hedging(retry.HedgePolicy[int]{})
	pickyHedge := hedging(retry.HedgePolicy[int]{RetryIf: isDown})
	for name, layers := range map[string][]layer{
		"by its own RetryIf": {pickyHedge},
		"by a Do inside":     {picky, hedge},
		"by a Hedge inside":  {pickyHedge, hedge},
		"across %v and Call": {picky, flatten, calling(time.Hour), hedge, hedge},
	} {
		bubble(t, name, func(t *testing.T) {
			d := replying(reply{0, errOther})
			_, err := nest(d.call, layers...)(t.Context())
			assert.ErrorContains(t, err, "other")
			assert.NotErrorIs(t, err, retry.ErrExhausted)
			assert.Equal(t, 1, d.calls())
		})
	}
	bubble(t, "but another failure of that attempt is", func(t *testing.T) {
		d := replying(reply{0, errDown})
		_, _ = hedge(func(ctx context.Context) (int, error) {
			_, _ = picky(replying(reply{0, errOther}).call)(ctx)
			return d.call(ctx)
		})(t.Context())
		assert.Equal(t, 2, d.calls())
	})
	bubble(t, "nor is what makes RetryIf panic", func(t *testing.T) {
		testkit.CaptureLogs(t)
		_, err := hedging(retry.HedgePolicy[int]{RetryIf: func(error) bool { panic("boom") }})(replying(reply{0, errDown}).call)(t.Context())
		assert.IsType(t, &retry.PanicError{}, err)
	})
}

func TestALaterRefusalDoesNotPassForNothingRan(t *testing.T) {
	open, full := &fault.RefusedError{Reason: breaker.ErrOpen}, &fault.RefusedError{Reason: errOther}
	hedge := hedging(retry.HedgePolicy[int]{})
	for _, c := range []struct {
		name    string
		layer   layer
		replies []reply
		want    error
	}{
		{"Do, open", noWait, []reply{{0, errDown}, {0, open}}, errDown},
		{"Do, full", noWait, []reply{{0, errDown}, {0, full}}, errDown},
		{"Do, permanent", noWait, []reply{{0, errDown}, {0, retry.Permanent(full)}}, errDown},
		{"Do, refused first", noWait, []reply{{0, full}, {0, errDown}, {0, open}}, errDown},
		{"Hedge, refused last", hedge, []reply{{0, errDown}, {0, open}}, errDown},
		{"Hedge, refused while the first runs", hedge, []reply{{time.Second, errDown}, {0, open}}, errDown},
		{"Hedge, the first still runs", hedge, []reply{{time.Hour, nil}, {0, open}}, context.DeadlineExceeded},
	} {
		bubble(t, c.name, func(t *testing.T) {
			_, err := c.layer(replying(c.replies...).call)(timeout(t, time.Minute))
			assert.ErrorIs(t, err, c.want)
			assert.NotErrorAs(t, err, new(*fault.RefusedError))
			assert.NotErrorIs(t, err, breaker.ErrOpen)
			assert.NotErrorIs(t, err, errOther)
			assert.Equal(t, c.name == "Do, permanent", retry.IsPermanent(err))
		})
	}
	bubble(t, "though the text tells of it", func(t *testing.T) {
		_, err := noWait(replying(reply{0, errDown}, reply{0, open}).call)(t.Context())
		assert.EqualError(t, err, "down; another attempt was refused: breaker: open (retry: tried more than once)")
	})
	bubble(t, "but refusals alone do", func(t *testing.T) {
		_, err := noWait(replying(reply{0, full}).call)(t.Context())
		assert.ErrorAs(t, err, new(*fault.RefusedError))
	})
}

func TestWhatABreakerMakesOfALayerInside(t *testing.T) {
	_, gaveUp := noWait(replying(reply{0, errDown}).call)(t.Context())
	for _, c := range []struct {
		replies  []reply
		failures int
	}{
		{[]reply{{0, retry.Permanent(errOther)}}, 0},
		{[]reply{{0, errDown}, {0, fmt.Errorf("call: %w", retry.Permanent(errOther))}}, 0},
		{[]reply{{0, errDown}}, 1},
		{[]reply{{0, retry.Permanent(gaveUp)}}, 1},
		{[]reply{{0, retry.Permanent(context.DeadlineExceeded)}}, 1},
		{[]reply{{0, retry.Permanent(&retry.PanicError{})}}, 1},
	} {
		b := breaker.New(breaker.Config{})
		_, _ = nest(replying(c.replies...).call, noWait, breaking(b))(t.Context())
		assert.Equal(t, breaker.Stats{Calls: 1, Failures: c.failures}, b.Stats(), c.replies)
	}
}
