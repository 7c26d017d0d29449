package cases

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/samber/mo"

	"github.com/asynckit/asynckit/future"
)

// futureContexts are the variants of a case whose default is a background context.
var futureContexts = map[string]func(*testing.B) context.Context{"cancellable": cancellable, "deep": deep}

func init() {
	add(
		futureChain[int](10).target(8),
		futureChain[int](100).varied("100 stages"),
		futureChain[[64]int](10).varied("512-byte result"),
		futureChain[int](10).procs(1),
		futureChain[int](10).procs(8),

		futureGo(background, 1, futureAnswer).target(1.5),
		futureGo(background, 64, futureAnswer).varied("64 callers"),
		futureGo(background, 1, futureAnswer).procs(1),
		futureGo(background, 64, futureAnswer).procs(8),
		futureGo(cancellable, 1, futureWatch).varied("work watches its context"),

		futureOrTimeout(1).target(2),
		futureOrTimeout(64).varied("64 callers"),
		futureOrTimeout(1).procs(1),

		futureHandOff(),
		futurePending(),
	)
	for name, newCtx := range futureContexts {
		add(futureGo(newCtx, 1, futureAnswer).varied(name))
	}
	for name, d := range map[string]time.Duration{"1us": time.Microsecond, "100us": 100 * time.Microsecond, "5ms": 5 * time.Millisecond} {
		add(futureGo(background, 64, func(context.Context) (int, error) { work(d); return 1, nil }).varied("tasks of " + name))
	}
}

// A futureCase is a case that is yet to get its target or its variant's name.
type futureCase Case

func (c futureCase) target(ratio float64) Case {
	c.Target = ratio
	return Case(c)
}

func (c futureCase) varied(variant string) Case {
	c.Name, c.Varied = c.Name+"/"+variant, true
	return Case(c)
}

func (c futureCase) procs(n int) Case {
	c.Procs = n
	return c.varied(fmt.Sprint("GOMAXPROCS ", n))
}

func futureAnswer(context.Context) (int, error) { return 1, nil }

// futureWatch asks for its context's channel, as work that does I/O does.
func futureWatch(ctx context.Context) (int, error) {
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	default:
		return 1, nil
	}
}

func futureSame[T any](v T) (T, error) { return v, nil }

func futureCheck[T any](_ T, err error) { check(err) }

func futureChain[T any](stages int) futureCase {
	var v T
	same := futureSame[T]
	return futureCase{
		Name: "future/chain",
		What: fmt.Sprintf("Attach %d stages to a pending future, complete it, and read the last stage.", stages),
		Ours: func(b *testing.B) {
			for range b.N {
				p := future.NewPromise[T]()
				f := p.Future()
				for range stages {
					f = future.Then(f, same)
				}
				p.Complete(v)
				futureCheck(f.Await(context.Background()))
			}
		},
		Peers: []Peer{{"samber/mo", func(b *testing.B) {
			// A stage attached after completion would cost mo a goroutine.
			attached := make(chan struct{}, 1)
			for range b.N {
				f := mo.NewFuture(func(resolve func(T), _ func(error)) {
					<-attached
					resolve(v)
				})
				for range stages {
					f = f.Then(same)
				}
				attached <- struct{}{}
				futureCheck(f.Collect())
			}
		}}},
	}
}

func futureGo(newCtx func(*testing.B) context.Context, callers int, fn func(context.Context) (int, error)) futureCase {
	return futureCase{
		Name: "future/go and await",
		What: "Start a function that can be cancelled on a new goroutine, and wait for its result.",
		Ours: func(b *testing.B) {
			ctx := newCtx(b)
			spread(b, callers, func(_, ops int) {
				for range ops {
					futureCheck(future.Go(ctx, fn).Await(ctx))
				}
			})
		},
		Peers: []Peer{{"failsafe-go", func(b *testing.B) {
			// GetAsync is its cheapest form: fn gets the caller's context, not one of its own.
			ctx := newCtx(b)
			ex, call := failsafe.With[int]().WithContext(ctx), func() (int, error) { return fn(ctx) }
			spread(b, callers, func(_, ops int) {
				for range ops {
					futureCheck(ex.GetAsync(call).Get())
				}
			})
		}}},
	}
}

func futureOrTimeout(callers int) futureCase {
	return futureCase{
		Name: "future/timeout met",
		What: "Put a timeout on a pending result, which then arrives in time.",
		Ours: func(b *testing.B) {
			spread(b, callers, func(_, ops int) {
				for range ops {
					p := future.NewPromise[int]()
					f := p.Future().OrTimeout(time.Minute)
					p.Complete(1)
					futureCheck(f.Await(context.Background()))
				}
			})
		},
		Peers: []Peer{{"failsafe-go", func(b *testing.B) {
			ex := failsafe.With(timeout.New[int](time.Minute))
			spread(b, callers, func(_, ops int) {
				for range ops {
					futureCheck(ex.Get(func() (int, error) { return 1, nil }))
				}
			})
		}}},
	}
}

func futureHandOff() Case {
	measure := func(b *testing.B, run func(func() (time.Time, error)) (time.Time, error)) {
		samples := make([]time.Duration, b.N)
		for i := range samples {
			returned, err := run(func() (time.Time, error) { return time.Now(), nil })
			samples[i] = time.Since(returned)
			check(err)
		}
		reportP99(b, samples)
	}
	return futureCase{
		Name:   "future/go and await",
		What:   "The time from a function's return until its waiter runs, at the 99th percentile.",
		Metric: "p99-ns",
		Ours: func(b *testing.B) {
			ctx := context.Background()
			measure(b, func(fn func() (time.Time, error)) (time.Time, error) {
				return future.Go(ctx, func(context.Context) (time.Time, error) { return fn() }).Await(ctx)
			})
		},
		Peers: []Peer{{"failsafe-go", func(b *testing.B) {
			ex := failsafe.With[time.Time]()
			measure(b, func(fn func() (time.Time, error)) (time.Time, error) { return ex.GetAsync(fn).Get() })
		}}},
	}.varied("hand-off p99")
}

func futurePending() Case {
	same, errOver := futureSame[int], errors.New("measured")
	return futureCase{
		Name:   "future/chain",
		What:   "The memory that one pending stage keeps.",
		Metric: "live-B",
		N:      10_000,
		Ours: func(b *testing.B) {
			reportLive(b, func() func() {
				p := future.NewPromise[int]()
				f := p.Future()
				for range b.N {
					f = future.Then(f, same)
				}
				return func() { p.Fail(errOver) }
			})
		},
		Peers: []Peer{{"samber/mo", func(b *testing.B) {
			reportLive(b, func() func() {
				first := mo.NewFuture(func(func(int), func(error)) {})
				f := first
				for range b.N {
					f = f.Then(same)
				}
				return first.Cancel
			})
		}}},
	}.varied("memory")
}
