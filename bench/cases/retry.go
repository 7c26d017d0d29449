package cases

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
)

var errRetryFlaky = errors.New("flaky")

// A retryJob is calls that succeed in the end.
type retryJob struct {
	ctx      func(*testing.B) context.Context
	callers  int
	failures int  // attempts that fail first, with no wait between them
	budget   bool // ours also keeps a shared budget
	task     time.Duration
}

func init() {
	base := retryJob{ctx: background, callers: 1}
	flaky := base
	flaky.failures = 2
	first, stack := base.first("retry/first-try"), base.stack("retry/stack")
	first.Target, stack.Target = 5, 3
	third := flaky.first("retry/third-try")
	third.What = "One call that succeeds at its third attempt, with no waits."
	add(first, stack, third, base.hedge("retry/hedge"))

	for _, v := range []struct {
		name  string
		procs int
		job   retryJob
	}{
		{"cancellable", 0, retryJob{ctx: cancellable, callers: 1}},
		{"deep", 0, retryJob{ctx: deep, callers: 1}},
		{"task=1µs", 0, retryJob{ctx: background, callers: 1, task: time.Microsecond}},
		{"budget,callers=8,procs=1", 1, retryJob{ctx: background, callers: 8, budget: true}},
		{"budget,callers=8,procs=2", 2, retryJob{ctx: background, callers: 8, budget: true}},
		{"budget,callers=8,procs=8", 8, retryJob{ctx: background, callers: 8, budget: true}},
	} {
		for _, c := range []Case{v.job.first("retry/first-try/"), v.job.stack("retry/stack/"), v.job.hedge("retry/hedge/")} {
			c.Name, c.Varied, c.Procs = c.Name+v.name, true, v.procs
			add(c)
		}
	}
}

// run makes b.N calls. Each caller gets its call from bind, given the function to protect.
func (j retryJob) run(b *testing.B, bind func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error)) {
	ctx := j.ctx(b)
	b.ResetTimer()
	spread(b, j.callers, func(_, ops int) {
		failed := 0
		call := bind(ctx, func(context.Context) (int, error) {
			work(j.task)
			if j.failures > 0 {
				if failed++; failed%(j.failures+1) != 0 {
					return 0, errRetryFlaky
				}
			}
			return 1, nil
		})
		for range ops {
			if v, err := call(); v != 1 {
				panic(fmt.Sprint("unexpected result: ", err))
			}
		}
	})
}

func (j retryJob) policy() retry.Policy {
	p := retry.Policy{Base: -1}
	if j.budget {
		p.Budget = retry.NewBudget(retry.BudgetConfig{})
	}
	return p
}

// failsafe builds one executor for each caller, which leaves out what a server
// pays to give it each request's context.
func (j retryJob) failsafe(policies func() []failsafe.Policy[int]) Peer {
	return Peer{"failsafe-go", func(b *testing.B) {
		shared := policies()
		j.run(b, func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error) {
			executor := failsafe.With(shared...).WithContext(ctx)
			if _, plain := shared[len(shared)-1].(retrypolicy.RetryPolicy[int]); plain {
				// Retrying alone makes no new context, so the cheaper Get will do.
				get := func() (int, error) { return fn(ctx) }
				return func() (int, error) { return executor.Get(get) }
			}
			get := func(e failsafe.Execution[int]) (int, error) { return fn(e.Context()) }
			return func() (int, error) { return executor.GetWithExecution(get) }
		})
	}}
}

func (j retryJob) first(name string) Case {
	return Case{
		Name: name, What: "One call whose first attempt succeeds.",
		Ours: func(b *testing.B) {
			policy := j.policy()
			j.run(b, func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error) {
				return func() (int, error) { return retry.Do(ctx, policy, fn) }
			})
		},
		Peers: []Peer{
			j.failsafe(func() []failsafe.Policy[int] { return []failsafe.Policy[int]{retrypolicy.NewWithDefaults[int]()} }),
			{"cenkalti/backoff", func(b *testing.B) {
				j.run(b, func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error) {
					options := []backoff.RetryOption{backoff.WithMaxTries(3), backoff.WithBackOff(&backoff.ZeroBackOff{})}
					op := func() (int, error) { return fn(ctx) }
					return func() (int, error) { return backoff.Retry(ctx, op, options...) }
				})
			}},
		},
	}
}

// stack uses Within, since failsafe-go's timeout also relies on the function to stop.
func (j retryJob) stack(name string) Case {
	return Case{
		Name: name, What: "One successful call through a retry, a breaker, a timeout and a bulkhead.",
		Ours: func(b *testing.B) {
			policy, cb, permits := j.policy(), breaker.New(breaker.Config{}), bulkhead.New(bulkhead.Config{Limit: 64})
			j.run(b, func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error) {
				return func() (int, error) {
					return retry.Do(ctx, policy, func(ctx context.Context) (int, error) {
						return breaker.Do(ctx, cb, func(ctx context.Context) (int, error) {
							ctx, cancel := deadline.Within(ctx, "call", time.Minute)
							defer cancel()
							return bulkhead.Do(ctx, permits, time.Second, fn)
						})
					})
				}
			})
		},
		Peers: []Peer{j.failsafe(func() []failsafe.Policy[int] {
			return []failsafe.Policy[int]{
				retrypolicy.NewWithDefaults[int](),
				circuitbreaker.NewBuilder[int]().WithFailureThresholdRatio(50, 100).Build(),
				timeout.New[int](time.Minute),
				fsbulkhead.NewBuilder[int](64).WithMaxWaitTime(time.Second).Build(),
			}
		})},
	}
}

func (j retryJob) hedge(name string) Case {
	return Case{
		Name: name, What: "One hedged call whose first attempt succeeds before the delay.",
		Ours: func(b *testing.B) {
			policy := retry.HedgePolicy[int]{Delay: time.Minute, Budget: j.policy().Budget}
			j.run(b, func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error) {
				return func() (int, error) { return retry.Hedge(ctx, policy, fn) }
			})
		},
		Peers: []Peer{j.failsafe(func() []failsafe.Policy[int] {
			return []failsafe.Policy[int]{hedgepolicy.NewWithDelay[int](time.Minute)}
		})},
	}
}
