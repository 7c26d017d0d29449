package retry_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errDown, errOther = errors.New("down"), errors.New("other")

type task = func(context.Context) (int, error)

func one(context.Context) (int, error) { return 1, nil }

func busy(d time.Duration) error {
	return fmt.Errorf("call: %w", &fault.RefusedError{Name: "", Reason: errDown, Delay: d})
}

// A reply is how one attempt ends. It ignores its context.
type reply struct {
	takes time.Duration
	err   error
}

// A dependency gives its replies in turn, and then the last for ever.
type dependency struct {
	replies []reply
	n       atomic.Int32
}

func replying(replies ...reply) *dependency { return &dependency{replies: replies} }

func (d *dependency) calls() int { return int(d.n.Load()) }

// call returns the attempt's number.
func (d *dependency) call(context.Context) (int, error) {
	n := int(d.n.Add(1))
	r := d.replies[min(n, len(d.replies))-1]
	time.Sleep(r.takes)
	return n, r.err
}

// bubble runs test in virtual time, and then lets abandoned attempts finish.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			defer time.Sleep(24 * time.Hour)
			test(t)
		})
	})
}

func timeout(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func TestDo(t *testing.T) {
	bubble(t, "reports the last failure", func(t *testing.T) {
		d := replying(reply{0, errOther}, reply{0, errDown})
		v, err := retry.Do(t.Context(), retry.Policy{}, d.call)
		assert.Zero(t, v)
		assert.EqualError(t, err, "retry: exhausted after attempt 3: down")
		assert.ErrorIs(t, err, retry.ErrExhausted)
		assert.ErrorIs(t, err, errDown)
		assert.NotErrorIs(t, err, errOther)
	})
	bubble(t, "skips fn on a dead context", func(t *testing.T) {
		d := replying(reply{})
		_, err := retry.Do(timeout(t, 0), retry.Policy{}, d.call)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		_, err = retry.Hedge(timeout(t, 0), retry.HedgePolicy[int]{}, d.call)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		synctest.Wait()
		assert.Zero(t, d.calls())
	})
	for name, r := range map[string]reply{"an attempt": {time.Second, errDown}, "a wait": {0, busy(time.Minute)}} {
		bubble(t, "is cancelled during "+name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(ms, func() { cancel(errOther) })
			d, budget, start := replying(r), new(retry.Budget), time.Now()
			_, err := retry.Do(ctx, retry.Policy{Budget: budget}, d.call)
			for _, want := range []error{context.Canceled, errOther, errDown} {
				assert.ErrorIs(t, err, want)
			}
			assert.Equal(t, 1, d.calls())
			assert.Equal(t, max(r.takes, ms), time.Since(start))
			assert.Equal(t, r.takes > 0, budget.Stats().Retries == 0)
		})
	}
	bubble(t, "gives up rather than sleep to the deadline", func(t *testing.T) {
		for _, wait := range []time.Duration{time.Second, math.MaxInt64} {
			start := time.Now()
			_, err := retry.Do(timeout(t, time.Second), retry.Policy{}, replying(reply{0, busy(wait)}).call)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, err, errDown)
			assert.NotErrorIs(t, err, retry.ErrExhausted)
			assert.Zero(t, time.Since(start))
		}
	})
	bubble(t, "does not repeat the context's error", func(t *testing.T) {
		_, err := retry.Do(timeout(t, ms), retry.Policy{}, replying(reply{ms * 2, context.DeadlineExceeded}).call)
		assert.Equal(t, context.DeadlineExceeded, err)
	})
	bubble(t, "retries an attempt's own timeout, also around an inner layer", func(t *testing.T) {
		d := replying(reply{time.Second, errDown}, reply{})
		v, err := retry.Do(t.Context(), retry.Policy{}, func(ctx context.Context) (int, error) {
			ctx, cancel := deadline.Within(ctx, "attempt", ms)
			defer cancel()
			return retry.Do(ctx, retry.Policy{}, d.call)
		})
		assert.NoError(t, err)
		assert.Equal(t, 2, v)
	})
	bubble(t, "leaves a failure that RetryIf declines as it is", func(t *testing.T) {
		_, err := retry.Do(t.Context(), retry.Policy{RetryIf: func(error) bool { return false }}, replying(reply{0, errDown}).call)
		assert.Same(t, errDown, err)
	})
	bubble(t, "counts a slow hook as waiting", func(t *testing.T) {
		start := time.Now()
		var waited time.Duration
		p := retry.Policy{OnRetry: func(_ context.Context, _ int, _ error, wait time.Duration) {
			waited = wait
			time.Sleep(time.Second)
		}}
		_, _ = retry.Do(t.Context(), p, replying(reply{0, busy(time.Minute)}, reply{}).call)
		assert.Equal(t, waited, time.Since(start))
	})
}

func TestPermanent(t *testing.T) {
	assert.NoError(t, retry.Permanent(nil))
	assert.EqualError(t, retry.Permanent(errDown), "down")
}

func TestBackoff(t *testing.T) {
	const huge = math.MaxInt64
	for _, c := range []struct {
		base, most time.Duration
		want       map[int]time.Duration // the ceiling after an attempt
	}{
		{0, 0, map[int]time.Duration{1: 100 * ms, 2: 200 * ms, 7: 6400 * ms, 8: 10 * time.Second, 69: 10 * time.Second}},
		{time.Minute, time.Second, map[int]time.Duration{1: time.Second}},
		{1, huge, map[int]time.Duration{10: 512, 63: 1 << 62, 64: huge, 69: huge}},
		{huge, huge, map[int]time.Duration{1: huge, 2: huge}},
		{-1, 0, map[int]time.Duration{1: 0, 69: 0}},
		{0, -1, map[int]time.Duration{1: 0}},
	} {
		for attempt, ceiling := range c.want {
			p := retry.Policy{Base: c.base, Max: c.most}
			var least, most time.Duration = huge, 0
			for range 1000 {
				wait := retry.Backoff(&p, attempt)
				least, most = min(least, wait), max(most, wait)
			}
			assert.True(t, 0 <= least && least <= ceiling/10, "%v, attempt %d: least %v", c, attempt, least)
			assert.True(t, ceiling/10*9 <= most && most <= ceiling, "%v, attempt %d: most %v", c, attempt, most)
		}
	}
}

func TestLayersDoNotMultiply(t *testing.T) {
	type layer = func(task) task
	do := func(p retry.Policy) layer {
		return func(fn task) task {
			return func(ctx context.Context) (int, error) {
				v, err := retry.Do(ctx, p, fn)
				return v, fmt.Errorf("layer: %w", err)
			}
		}
	}
	hedge := func(fn task) task {
		return func(ctx context.Context) (int, error) {
			return retry.Hedge(ctx, retry.HedgePolicy[int]{Attempts: 3, Delay: ms}, fn)
		}
	}
	within := func(fn task) task {
		return func(ctx context.Context) (int, error) {
			ctx, cancel := deadline.Within(ctx, "attempt", 1500*ms)
			defer cancel()
			return fn(ctx)
		}
	}
	plain, picky := do(retry.Policy{}), do(retry.Policy{RetryIf: func(err error) bool { return errors.Is(err, errDown) }})
	slow := []reply{{time.Second, errDown}}
	for _, c := range []struct {
		name    string
		layers  []layer // innermost first
		replies []reply
		want    int
	}{
		{"three of Do", []layer{plain, plain, plain}, slow, 3},
		{"permanent", []layer{plain, hedge, plain}, []reply{{0, retry.Permanent(errDown)}}, 1},
		{"exhausted", []layer{plain}, []reply{{0, retry.ErrExhausted}}, 1},
		{"panic", []layer{plain}, []reply{{0, &retry.PanicError{}}}, 1},
		{"give-up before the deadline", []layer{plain, within, plain}, []reply{{0, busy(time.Hour)}}, 1},
		{"timeout after a retry", []layer{plain, within, plain}, slow, 2},
		{"declined after a retry", []layer{picky, plain}, []reply{{0, errDown}, {0, errOther}}, 2},
		{"declined at once", []layer{picky, plain}, []reply{{0, errOther}}, 3},
		{"Hedge in Do", []layer{hedge, plain}, slow, 3},
		{"Do in Hedge", []layer{plain, hedge}, slow, 3 + 2},
		{"Hedge in Hedge", []layer{hedge, hedge}, slow, 3 + 2},
	} {
		bubble(t, c.name, func(t *testing.T) {
			d := replying(c.replies...)
			fn := d.call
			for _, wrap := range c.layers {
				fn = wrap(fn)
			}
			_, err := fn(t.Context())
			assert.ErrorIs(t, err, c.replies[len(c.replies)-1].err)
			assert.Equal(t, c.want, d.calls())
		})
	}
}

func TestPanics(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	assert.PanicsWithValue(t, "boom", func() {
		_, _ = retry.Do(t.Context(), retry.Policy{}, func(context.Context) (int, error) { panic("boom") })
	})
	assert.Zero(t, logs.Panics())

	p := retry.Policy{Base: -1, OnRetry: func(context.Context, int, error, time.Duration) { panic("boom") }}
	_, err := retry.Do(t.Context(), p, replying(reply{0, errDown}, reply{}).call)
	assert.NoError(t, err)

	var panicked *retry.PanicError
	_, err = retry.Do(t.Context(), retry.Policy{RetryIf: func(error) bool { panic("boom") }}, replying(reply{0, errDown}).call)
	assert.ErrorAs(t, err, &panicked)

	for _, exit := range []func(){func() { panic("boom") }, runtime.Goexit} {
		_, err = retry.Hedge(t.Context(), retry.HedgePolicy[int]{Delay: time.Hour}, func(context.Context) (int, error) {
			exit()
			return 1, nil
		})
		assert.ErrorAs(t, err, &panicked)
	}
	assert.Equal(t, 4, logs.Panics())
}

func TestMisusePanics(t *testing.T) {
	ctx := t.Context()
	for want, misuse := range map[string]func(){
		"Do: fn is nil":    func() { _, _ = retry.Do[int](ctx, retry.Policy{}, nil) },
		"Hedge: fn is nil": func() { _, _ = retry.Hedge(ctx, retry.HedgePolicy[int]{}, nil) },
		"Policy.Attempts must not be negative, got -1":      func() { _, _ = retry.Do(ctx, retry.Policy{Attempts: -1}, one) },
		"HedgePolicy.Attempts must not be negative, got -1": func() { _, _ = retry.Hedge(ctx, retry.HedgePolicy[int]{Attempts: -1}, one) },
		"BudgetConfig.Ratio must be from 0 to 1, got NaN":   func() { retry.NewBudget(retry.BudgetConfig{Ratio: math.NaN()}) },
		"BudgetConfig.Ratio must be from 0 to 1, got 10":    func() { retry.NewBudget(retry.BudgetConfig{Ratio: 10}) },
		"BudgetConfig.Burst must not be negative, got -1":   func() { retry.NewBudget(retry.BudgetConfig{Burst: -1}) },
	} {
		assert.PanicsWithValue(t, "retry: "+want, misuse)
	}
}

// The number of calls, the time taken and the error follow from the replies.
func TestDoModel(t *testing.T) {
	rng := testkit.Rand(t)
	bubble(t, "random replies", func(t *testing.T) {
		for range 1000 {
			kinds := []error{nil, errDown, errDown, errDown, busy(time.Minute), busy(-1), retry.Permanent(errDown)}
			d := new(dependency)
			for range 6 {
				d.replies = append(d.replies, reply{err: kinds[rng.IntN(len(kinds))]})
			}
			var waits []time.Duration
			p := retry.Policy{Attempts: 1 + rng.IntN(6), Budget: retry.NewBudget(retry.BudgetConfig{Burst: 1 + rng.IntN(5)})}
			p.OnRetry = func(_ context.Context, attempt int, err error, wait time.Duration) {
				waits = append(waits, wait)
				require.Len(t, waits, attempt)
				require.Equal(t, d.replies[attempt-1].err, err)
			}
			// The deadline forbids the long wait, and leaves room for all the short ones.
			wantCalls, wantErr, retries := 0, error(nil), p.Budget.Stats().Available
			for stop := false; !stop; retries-- {
				wantErr, stop = d.replies[wantCalls].err, true
				switch wantCalls++; {
				case wantErr == nil || errors.Is(wantErr, kinds[6]):
				case wantCalls == p.Attempts:
					wantErr = retry.ErrExhausted
				case errors.Is(wantErr, kinds[4]):
					wantErr = context.DeadlineExceeded
				case retries == 0:
					wantErr = retry.ErrExhausted
				default:
					stop = false
				}
			}

			end := time.Now()
			_, err := retry.Do(timeout(t, 30*time.Second), p, d.call)
			require.ErrorIs(t, err, wantErr)
			require.ErrorIs(t, err, d.replies[wantCalls-1].err)
			require.Equal(t, wantCalls, d.calls())
			require.Len(t, waits, wantCalls-1)
			for i, wait := range waits {
				require.Less(t, wait, 100*ms<<i)
				end = end.Add(wait)
			}
			require.Zero(t, time.Since(end))
		}
	})
}

func TestAllocations(t *testing.T) {
	ctx, p := context.Background(), retry.Policy{Budget: new(retry.Budget)}
	testkit.Allocs(t, 0, func() {
		n := 0
		_, _ = retry.Do(ctx, p, func(context.Context) (int, error) { return n, nil })
	})
	testkit.Allocs(t, 8, func() { _, _ = retry.Hedge(ctx, retry.HedgePolicy[int]{Delay: time.Hour}, one) })
}

func BenchmarkDo(b *testing.B) {
	for b.Loop() {
		_, _ = retry.Do(b.Context(), retry.Policy{}, one)
	}
}

func BenchmarkHedge(b *testing.B) {
	for b.Loop() {
		_, _ = retry.Hedge(b.Context(), retry.HedgePolicy[int]{}, one)
	}
}
