package dependency_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var errDown, errNoAccount = errors.New("down"), errors.New("no such account")

type config = dependency.Config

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

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A reply is how one attempt ends.
type reply struct {
	takes time.Duration
	err   error
}

// A service gives its replies in turn, and then the last for ever.
type service struct {
	replies []reply
	deaf    bool // it ignores its context
	n       atomic.Int32
}

func replying(replies ...reply) *service { return &service{replies: replies} }

func (s *service) calls() int { return int(s.n.Load()) }

// call returns the attempt's number.
func (s *service) call(ctx context.Context) (int, error) {
	n := int(s.n.Add(1))
	r := s.replies[min(n, len(s.replies))-1]
	if s.deaf {
		time.Sleep(r.takes)
	} else if err := sleep(ctx, r.takes); err != nil {
		return 0, err
	}
	return n, r.err
}

func one(context.Context) (int, error) { return 1, nil }

// occupy holds one of d's permits for that long.
func occupy(t *testing.T, d *dependency.Dependency, takes time.Duration) {
	go dependency.Command(t.Context(), d, replying(reply{takes, nil}).call) //nolint:errcheck // only its permit matters
	synctest.Wait()
}

// counted returns the calls and the failures in the breaker's window.
func counted(d *dependency.Dependency) [2]int {
	s := d.Stats().Breaker
	return [2]int{s.Calls, s.Failures}
}

func notNoAccount(err error) bool { return !errors.Is(err, errNoAccount) }

func TestQuery(t *testing.T) {
	picky := config{Breaker: breaker.Config{IsFailure: notNoAccount}}
	lenient := config{Breaker: breaker.Config{IsFailure: func(error) bool { return false }}}
	strict := config{Breaker: breaker.Config{IsFailure: func(error) bool { return true }}}
	inner := &fault.RefusedError{Reason: bulkhead.ErrFull}
	for _, c := range []struct {
		name    string
		cfg     config
		replies []reply
		calls   int
		counted [2]int
		err     error
	}{
		{"success", config{}, []reply{{}}, 1, [2]int{1, 0}, nil},
		{"retried", config{}, []reply{{0, errDown}, {}}, 2, [2]int{2, 1}, nil},
		{"exhausted", config{}, []reply{{0, errDown}}, 3, [2]int{3, 3}, errDown},
		{"declined by IsFailure", picky, []reply{{0, errNoAccount}}, 1, [2]int{1, 0}, errNoAccount},
		{"declined after a retry", picky, []reply{{0, errDown}, {0, errNoAccount}}, 2, [2]int{2, 1}, errNoAccount},
		{"declined by RetryIf", config{Retry: retry.Policy{RetryIf: notNoAccount}}, []reply{{0, errNoAccount}}, 1, [2]int{1, 1}, errNoAccount},
		{"permanent", strict, []reply{{0, retry.Permanent(errNoAccount)}}, 1, [2]int{1, 0}, errNoAccount},
		{"given up inside", config{}, []reply{{0, retry.ErrExhausted}}, 1, [2]int{1, 1}, retry.ErrExhausted},
		{"timeouts, whatever IsFailure says", lenient, []reply{{time.Hour, nil}}, 3, [2]int{3, 3}, context.DeadlineExceeded},
		{"no timeout", config{Timeout: -1}, []reply{{time.Hour, nil}}, 1, [2]int{1, 0}, nil},
		{"refused inside", lenient, []reply{{0, inner}}, 3, [2]int{}, inner},
		{"another open breaker", config{}, []reply{{0, &fault.RefusedError{Reason: breaker.ErrOpen}}}, 1, [2]int{}, breaker.ErrOpen},
	} {
		for name, call := range map[string]func(context.Context, *dependency.Dependency, func(context.Context) (int, error)) (int, error){
			"Query": dependency.Query[int], "Idempotent": dependency.Idempotent[int],
		} {
			bubble(t, name+"/"+c.name, func(t *testing.T) {
				d, s := dependency.New(c.cfg), replying(c.replies...)
				v, err := call(t.Context(), d, s.call)
				assert.ErrorIs(t, err, c.err)
				assert.Equal(t, err != nil, v == 0)
				assert.Equal(t, c.calls, s.calls())
				assert.Equal(t, c.counted, counted(d))
				assert.Zero(t, d.Stats().Bulkhead.InUse)
			})
		}
	}
}

func TestCommandRunsOnce(t *testing.T) {
	bubble(t, "whatever the settings", func(t *testing.T) {
		d, s := dependency.New(config{Hedge: true, HedgeAfter: ms}), replying(reply{time.Second, errDown})
		_, err := dependency.Command(t.Context(), d, s.call)
		assert.Same(t, errDown, err)
		assert.Equal(t, 1, s.calls())
		assert.Equal(t, [2]int{1, 1}, counted(d))
	})
}

func TestTimeout(t *testing.T) {
	cfg := config{Name: "ledger", Breaker: breaker.Config{IsFailure: func(error) bool {
		t.Error("IsFailure was asked")
		return false
	}}}
	for name, r := range map[string]reply{
		"a late error":            {time.Minute, errDown},
		"an error at the instant": {10 * time.Second, errDown},
		"a late refusal":          {time.Minute, &fault.RefusedError{Reason: errDown}},
		"a late success":          {time.Minute, nil},
	} {
		bubble(t, name, func(t *testing.T) {
			for range 10 { // timers for one instant fire in any order
				d, s := dependency.New(cfg), &service{replies: []reply{r}, deaf: true}
				v, err := dependency.Command(t.Context(), d, s.call)
				assert.Equal(t, 1, v)
				assert.ErrorIs(t, err, r.err)
				assert.Equal(t, [2]int{1, 1}, counted(d))
				if r.err != nil {
					assert.EqualError(t, err, `dependency: "ledger" timed out after 10s: down`)
					assert.ErrorIs(t, err, context.DeadlineExceeded)
					assert.True(t, os.IsTimeout(err))
				}
			}
		})
	}
	bubble(t, "starts at the permit", func(t *testing.T) {
		d := dependency.New(config{Limit: 1, Timeout: time.Second})
		occupy(t, d, 900*ms)
		_, err := dependency.Command(t.Context(), d, replying(reply{900 * ms, nil}).call)
		assert.NoError(t, err)
	})
}

func TestTheCallersDeadline(t *testing.T) {
	hang := replying(reply{time.Hour, nil}).call
	bubble(t, "counts", func(t *testing.T) {
		d := dependency.New(config{})
		_, err := dependency.Query(timeout(t, time.Second), d, hang)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, [2]int{1, 1}, counted(d))
	})
	bubble(t, "counts as nothing if a client chose it", func(t *testing.T) {
		d := dependency.New(config{})
		_, _ = dependency.Query(deadline.FromClient(timeout(t, time.Second)), d, hang)
		assert.Zero(t, counted(d))
	})
	bubble(t, "counts as nothing after a wait", func(t *testing.T) {
		d := dependency.New(config{Limit: 1})
		occupy(t, d, 500*ms)
		_, err := dependency.Query(timeout(t, time.Second), d, hang)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, [2]int{1, 0}, counted(d))
	})
}

func TestHooksSeeTheAttemptsOwnError(t *testing.T) {
	bubble(t, "once, and with no permit held in the backoff", func(t *testing.T) {
		var d *dependency.Dependency
		var seen []error
		see := func(err error) bool { seen = append(seen, err); return true }
		onRetry := func(_ context.Context, _ int, err error, _ time.Duration) {
			see(err)
			assert.Zero(t, d.Stats().Bulkhead.InUse)
		}
		d = dependency.New(config{Breaker: breaker.Config{IsFailure: see}, Retry: retry.Policy{RetryIf: see, OnRetry: onRetry}})
		_, _ = dependency.Query(t.Context(), d, replying(reply{0, errDown}, reply{}).call)
		_, _ = breaker.Do(t.Context(), d.Breaker(), replying(reply{0, errNoAccount}).call)
		assert.Equal(t, []error{errDown, errDown, errDown, errNoAccount}, seen)
	})
}

func TestLayersAroundAndInside(t *testing.T) {
	bubble(t, "do not multiply", func(t *testing.T) {
		outer, inner, s := dependency.New(config{}), dependency.New(config{}), replying(reply{0, errDown})
		_, err := retry.Do(t.Context(), retry.Policy{}, func(ctx context.Context) (int, error) {
			return dependency.Query(ctx, outer, func(ctx context.Context) (int, error) { return dependency.Query(ctx, inner, s.call) })
		})
		assert.ErrorIs(t, err, errDown)
		assert.Equal(t, 3, s.calls())
	})
	bubble(t, "do not hedge an answer", func(t *testing.T) {
		d, s := dependency.New(config{Breaker: breaker.Config{IsFailure: notNoAccount}}), replying(reply{0, errNoAccount})
		_, _ = retry.Hedge(t.Context(), retry.HedgePolicy[int]{}, func(ctx context.Context) (int, error) { return dependency.Query(ctx, d, s.call) })
		assert.Equal(t, 1, s.calls())
	})
}

func TestAPanicGoesOnToTheCaller(t *testing.T) {
	d := dependency.New(config{})
	assert.PanicsWithValue(t, "boom", func() {
		_, _ = dependency.Query(t.Context(), d, func(context.Context) (int, error) { panic("boom") })
	})
	assert.Equal(t, [2]int{1, 1}, counted(d))
	assert.Zero(t, d.Stats().Bulkhead.InUse)
}

func TestCloseAndSetLimit(t *testing.T) {
	bubble(t, "act on the attempts in flight", func(t *testing.T) {
		d, start := dependency.New(config{Limit: 1, Wait: -1}), time.Now()
		occupy(t, d, time.Second)
		d.SetLimit(2)
		_, err := dependency.Query(t.Context(), d, one)
		assert.NoError(t, err)
		assert.NoError(t, d.Close(t.Context()))
		assert.Equal(t, time.Second, time.Since(start))
	})
}

func TestStats(t *testing.T) {
	stats := dependency.New(config{Name: "ledger"}).Stats()
	assert.Equal(t, dependency.Stats{
		Bulkhead: bulkhead.Stats{Name: "ledger", Limit: 1024},
		Breaker:  breaker.Stats{Name: "ledger"},
		Budget:   retry.Stats{Name: "ledger", Available: 10},
	}, stats)
	text, err := json.Marshal(stats)
	require.NoError(t, err)
	assert.Contains(t, string(text), `"State":"closed"`)

	shared := retry.NewBudget(retry.BudgetConfig{Name: "shared"})
	assert.Equal(t, "shared", dependency.New(config{Retry: retry.Policy{Budget: shared}}).Stats().Budget.Name)
}

func TestMisusePanics(t *testing.T) {
	for want, misuse := range map[string]func(){
		"Config.Limit must not be negative, got -1":          func() { dependency.New(config{Limit: -1}) },
		"Config.Retry.Attempts must not be negative, got -1": func() { dependency.New(config{Retry: retry.Policy{Attempts: -1}}) },
		"Config.HedgeAfter is set, but Config.Hedge is not":  func() { dependency.New(config{HedgeAfter: ms}) },
		"Query: fn is nil":   func() { _, _ = dependency.Query[int](t.Context(), dependency.New(config{}), nil) },
		"Command: fn is nil": func() { _, _ = dependency.Command[int](t.Context(), dependency.New(config{}), nil) },
	} {
		assert.PanicsWithValue(t, "dependency: "+want, misuse)
	}
}

func TestAllocations(t *testing.T) {
	d := dependency.New(config{})
	testkit.Allocs(t, 5, func() { _, _ = dependency.Query(context.Background(), d, one) })

	d, sooner := dependency.New(config{Timeout: time.Hour}), timeout(t, time.Minute)
	testkit.Allocs(t, 1, func() { _, _ = dependency.Query(sooner, d, one) })
}

func TestTheSoonerDeadlineEndsAnAttempt(t *testing.T) {
	for _, patience := range []time.Duration{time.Second, 10 * time.Second, time.Minute} {
		bubble(t, patience.String(), func(t *testing.T) {
			d, start := dependency.New(config{}), time.Now()
			_, err := dependency.Command(timeout(t, patience), d, replying(reply{time.Hour, nil}).call)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, min(patience, 10*time.Second), time.Since(start))
			assert.Equal(t, [2]int{1, 1}, counted(d))
		})
	}
}

func BenchmarkQuery(b *testing.B) {
	d := dependency.New(config{})
	for b.Loop() {
		_, _ = dependency.Query(context.Background(), d, one)
	}
}
