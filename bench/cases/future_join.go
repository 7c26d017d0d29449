package cases

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/alitto/pond/v2"
	"golang.org/x/sync/errgroup"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/keyed"
)

func init() {
	add(
		futureCombine(futureAnswer).target(1),
		futureAll(4, futureAnswer).target(1),
		futureAll(40, futureAnswer).varied("40 inputs"),
		futureAny(3, futureAnswer).target(1),
		futureAny(30, futureAnswer).varied("30 inputs"),
		futureThenOn().target(0),
		futureGoOn("pool", futurePool, 1).target(0),
		futureGoOn("pool", futurePool, 64).varied("64 callers"),
		futureGoOn("lane", futureLane, 1).target(0),
	)
	for name, d := range map[string]time.Duration{"1us": time.Microsecond, "100us": 100 * time.Microsecond, "1ms": time.Millisecond} {
		fn := futureWork(d)
		for _, c := range []futureCase{futureCombine(fn), futureAll(4, fn), futureAny(3, fn)} {
			c.What += fmt.Sprintf(" Each function takes %v.", d)
			add(c.varied(name))
		}
	}
}

// A futureFunc is one of the functions that run side by side.
type futureFunc = func(context.Context) (int, error)

// futureWork returns a function that takes d: on the CPU below a millisecond, and
// from there in a wait that its context can end, as I/O does. It does not begin
// under a context that has ended, so that a peer skips losers as we do.
func futureWork(d time.Duration) futureFunc {
	return func(ctx context.Context) (int, error) {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		if d < time.Millisecond {
			work(d)
			return 1, nil
		}
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
			return 1, nil
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func futureSum(a, b int) (int, error) { return a + b, nil }

// futureGroup runs fn once for each element of values.
func futureGroup(ctx context.Context, values []int, fn futureFunc) error {
	g, ctx := errgroup.WithContext(ctx)
	for i := range values {
		g.Go(func() (err error) {
			values[i], err = fn(ctx)
			return err
		})
	}
	return g.Wait()
}

func futureStart(ctx context.Context, fs []*future.Future[int], fn futureFunc) []*future.Future[int] {
	for i := range fs {
		fs[i] = future.Go(ctx, fn)
	}
	return fs
}

func futureCombine(fn futureFunc) futureCase {
	return futureCase{
		Name: "future/combine",
		What: "Run two functions side by side, so that a failure would stop the other, and add their results.",
		Ours: func(b *testing.B) {
			ctx := cancellable(b)
			for range b.N {
				futureCheck(future.Combine(future.Go(ctx, fn), future.Go(ctx, fn), futureSum).Await(ctx))
			}
		},
		Peers: []Peer{{"errgroup", func(b *testing.B) {
			ctx := cancellable(b)
			for range b.N {
				var values [2]int
				check(futureGroup(ctx, values[:], fn))
				futureCheck(futureSum(values[0], values[1]))
			}
		}}},
	}
}

func futureAll(n int, fn futureFunc) futureCase {
	return futureCase{
		Name: "future/all",
		What: fmt.Sprintf("Run %d functions side by side, so that a failure would stop the rest, and collect their results.", n),
		Ours: func(b *testing.B) {
			ctx, fs := cancellable(b), make([]*future.Future[int], n)
			for range b.N {
				futureCheck(future.All(futureStart(ctx, fs, fn)...).Await(ctx))
			}
		},
		Peers: []Peer{{"errgroup", func(b *testing.B) {
			ctx := cancellable(b)
			for range b.N {
				check(futureGroup(ctx, make([]int, n), fn))
			}
		}}},
	}
}

func futureAny(n int, fn futureFunc) futureCase {
	return futureCase{
		Name: "future/any",
		What: fmt.Sprintf("Run %d functions side by side, take the first success, and cancel the rest.", n),
		Ours: func(b *testing.B) {
			ctx, fs := cancellable(b), make([]*future.Future[int], n)
			for range b.N {
				futureCheck(future.Any(futureStart(ctx, fs, fn)...).Await(ctx))
			}
		},
		Peers: []Peer{{"channel", func(b *testing.B) {
			parent := cancellable(b)
			for range b.N {
				ctx, cancel := context.WithCancel(parent)
				results := make(chan future.Result[int], n)
				for range n {
					go func() {
						v, err := fn(ctx)
						results <- future.Result[int]{Value: v, Err: err}
					}()
				}
				check((<-results).Err)
				cancel()
			}
		}}},
	}
}

// futurePool and futureLane return an executor of ours, and pond's equivalent.
func futurePool(b *testing.B) (future.Executor, pond.ResultPool[int]) {
	pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 8})
	return pool, futurePond(b, 8)
}

func futureLane(b *testing.B) (future.Executor, pond.ResultPool[int]) {
	return keyed.New[string](keyed.Config{}).Lane("account-1"), futurePond(b, 1)
}

func futurePond(b *testing.B, workers int) pond.ResultPool[int] {
	pool := pond.NewResultPool[int](workers, pond.WithQueueSize(1024))
	b.Cleanup(pool.StopAndWait)
	return pool
}

func futureGoOn(kind string, executors func(*testing.B) (future.Executor, pond.ResultPool[int]), callers int) futureCase {
	return futureCase{
		Name: "future/go on a " + kind,
		What: "Run a function with the caller's context on a " + kind + ", and wait for its result.",
		Ours: func(b *testing.B) {
			ctx := cancellable(b)
			ex, _ := executors(b)
			spread(b, callers, func(_, ops int) {
				for range ops {
					futureCheck(future.GoOn(ctx, ex, futureAnswer).Await(ctx))
				}
			})
		},
		Peers: []Peer{{"pond", func(b *testing.B) {
			ctx := cancellable(b)
			_, pool := executors(b)
			spread(b, callers, func(_, ops int) {
				for range ops {
					futurePondAwait(ctx, pool.SubmitErr(func() (int, error) { return futureAnswer(ctx) }))
				}
			})
		}}},
	}
}

func futurePondAwait(ctx context.Context, task pond.ResultTask[int]) {
	select {
	case <-task.Done():
		futureCheck(task.Wait())
	case <-ctx.Done():
		check(ctx.Err())
	}
}

func futureThenOn() futureCase {
	next := func(_ context.Context, v int) (int, error) { return v + 1, nil }
	return futureCase{
		Name: "future/then on a pool",
		What: "When a result arrives, pass it to a function on a pool without blocking its producer, and wait for that.",
		Ours: func(b *testing.B) {
			ctx := cancellable(b)
			ex, _ := futurePool(b)
			for range b.N {
				p := future.NewPromise[int]()
				f := future.ThenOn(ctx, ex, p.Future(), next)
				p.Complete(1)
				futureCheck(f.Await(ctx))
			}
		},
		Peers: []Peer{{"channels and pond", func(b *testing.B) {
			ctx := cancellable(b)
			_, pool := futurePool(b)
			for range b.N {
				source, submitted := make(chan int, 1), make(chan pond.ResultTask[int], 1)
				go func() {
					v := <-source
					submitted <- pool.SubmitErr(func() (int, error) { return next(ctx, v) })
				}()
				source <- 1
				futurePondAwait(ctx, <-submitted)
			}
		}}},
	}
}
