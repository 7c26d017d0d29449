package cases

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"golang.org/x/sync/semaphore"

	"github.com/asynckit/asynckit/bulkhead"
)

// A bulkheadJob is goroutines that each take a permit, hold it and release it.
type bulkheadJob struct {
	ctx                 func(*testing.B) context.Context
	goroutines, permits int
	timeout             time.Duration // 0: only the context bounds the wait
	hold                func()        // nil: release at once
	p99                 bool          // report the 99th percentile of one round
}

// bulkheadLoop runs n rounds of a job.
type bulkheadLoop func(ctx context.Context, n int)

func (j *bulkheadJob) held() {
	if j.hold != nil {
		j.hold()
	}
}

func (j bulkheadJob) ours() bulkheadLoop {
	bh := bulkhead.New(bulkhead.Config{Limit: j.permits})
	if j.timeout == 0 {
		return func(ctx context.Context, n int) {
			for range n {
				permit, err := bh.Acquire(ctx)
				check(err)
				j.held()
				permit.Release()
			}
		}
	}
	return func(ctx context.Context, n int) {
		for range n {
			permit, err := bh.TryAcquire(ctx, j.timeout)
			check(err)
			j.held()
			permit.Release()
		}
	}
}

func (j bulkheadJob) xsync() bulkheadLoop {
	sem := semaphore.NewWeighted(int64(j.permits))
	if j.timeout == 0 {
		return func(ctx context.Context, n int) {
			for range n {
				check(sem.Acquire(ctx, 1))
				j.held()
				sem.Release(1)
			}
		}
	}
	return func(ctx context.Context, n int) {
		for range n {
			ctx, cancel := context.WithTimeout(ctx, j.timeout)
			check(sem.Acquire(ctx, 1))
			cancel()
			j.held()
			sem.Release(1)
		}
	}
}

func (j bulkheadJob) failsafe() bulkheadLoop {
	bh := fsbulkhead.New[any](uint(j.permits))
	return func(ctx context.Context, n int) {
		for range n {
			if j.timeout == 0 {
				check(bh.AcquirePermit(ctx))
			} else {
				check(bh.AcquirePermitWithMaxWait(ctx, j.timeout))
			}
			j.held()
			bh.ReleasePermit()
		}
	}
}

func (j bulkheadJob) bench(contender func() bulkheadLoop) func(*testing.B) {
	return func(b *testing.B) {
		loop := contender()
		samples := make([][]time.Duration, j.goroutines)
		spread(b, j.goroutines, func(id, ops int) {
			ctx := j.ctx(b)
			if !j.p99 {
				loop(ctx, ops)
				return
			}
			for range ops {
				start := time.Now()
				loop(ctx, 1)
				samples[id] = append(samples[id], time.Since(start))
			}
		})
		if j.p99 {
			reportP99(b, slices.Concat(samples...))
		}
	}
}

func (j bulkheadJob) add(c Case) {
	c.Ours = j.bench(j.ours)
	c.Peers = []Peer{{"x/sync", j.bench(j.xsync)}, {"failsafe-go", j.bench(j.failsafe)}}
	add(c)
}

func init() {
	free := bulkheadJob{ctx: background, goroutines: 1, permits: 1000}
	free.add(Case{Name: "bulkhead/acquire", What: "Acquire and release a free permit.", Target: 1.3})

	shared := free
	shared.goroutines = 2
	shared.add(Case{Name: "bulkhead/acquire-parallel", What: "Acquire and release a free permit, on two cores at once.", Target: 1, Procs: 2})

	timed := free
	timed.timeout = time.Minute
	timed.add(Case{Name: "bulkhead/try-acquire", What: "Acquire a free permit with a timeout, and release it.", Target: 2.2})

	// Yielding while the permit is held is what makes the others queue.
	queued := bulkheadJob{ctx: background, goroutines: 64, permits: 4, timeout: time.Minute, hold: runtime.Gosched}
	const queuedWhat = "One of %d goroutines waits with a timeout for one of 4 permits, yields and releases it."
	queued.add(Case{Name: "bulkhead/contended", What: fmt.Sprintf(queuedWhat, 64), Target: 1.5})

	for name, ctx := range map[string]func(*testing.B) context.Context{"cancellable": cancellable, "deep": deep} {
		free.ctx, timed.ctx, queued.ctx = ctx, ctx, ctx
		free.add(Case{Name: "bulkhead/acquire/" + name, What: "Acquire and release a free permit, with a " + name + " context.", Varied: true})
		timed.add(Case{Name: "bulkhead/try-acquire/" + name, What: "Acquire a free permit with a timeout and a " + name + " context.", Varied: true})
		queued.add(Case{Name: "bulkhead/contended/" + name, What: fmt.Sprintf(queuedWhat, 64), Varied: true})
	}
	queued.ctx, shared.goroutines = background, 8
	for _, procs := range []int{1, 8} {
		variant := fmt.Sprintf("/procs=%d", procs)
		shared.add(Case{Name: "bulkhead/acquire-parallel" + variant, What: "One of 8 goroutines acquires and releases a free permit.", Procs: procs, Varied: true})
		queued.add(Case{Name: "bulkhead/contended" + variant, What: fmt.Sprintf(queuedWhat, 64), Procs: procs, Varied: true})
	}
	shared.hold = func() { work(time.Microsecond) }
	shared.add(Case{Name: "bulkhead/acquire-parallel/1us", What: "One of 8 goroutines holds a free permit for 1 µs.", Varied: true})
	crowd, tail := queued, queued
	crowd.goroutines, tail.p99 = 640, true
	crowd.add(Case{Name: "bulkhead/contended/10x", What: fmt.Sprintf(queuedWhat, 640), Varied: true})
	tail.add(Case{Name: "bulkhead/contended/p99", What: fmt.Sprintf(queuedWhat, 64), Metric: "p99-ns", Varied: true})

	do := bulkheadDo[int]("bulkhead/do", false)
	do.Target = 2
	add(do, bulkheadDo[[64]int]("bulkhead/do/large", true), bulkheadRefuse(), bulkheadMemory())
}

func bulkheadDo[T any](name string, varied bool) Case {
	fn := func(context.Context) (v T, err error) { return v, nil }
	return Case{
		Name: name, What: "Call a function under a free permit.", Varied: varied,
		Ours: func(b *testing.B) {
			ctx, bh := cancellable(b), bulkhead.New(bulkhead.Config{Limit: 10})
			for range b.N {
				_, err := bulkhead.Do(ctx, bh, time.Second, fn)
				check(err)
			}
		},
		Peers: []Peer{{"x/sync", func(b *testing.B) {
			ctx, sem := cancellable(b), semaphore.NewWeighted(10)
			do := func() (v T, err error) {
				if err := sem.Acquire(ctx, 1); err != nil {
					return v, err
				}
				defer sem.Release(1)
				return fn(ctx)
			}
			for range b.N {
				_, err := do()
				check(err)
			}
		}}, {"failsafe-go", func(b *testing.B) {
			ctx := cancellable(b)
			executor := failsafe.With(fsbulkhead.NewBuilder[T](10).WithMaxWaitTime(time.Second).Build()).WithContext(ctx)
			for range b.N {
				_, err := executor.Get(func() (T, error) { return fn(ctx) })
				check(err)
			}
		}}},
	}
}

func bulkheadRefuse() Case {
	refused := func(ok bool) {
		if !ok {
			check(errors.New("a full bulkhead gave a permit"))
		}
	}
	return Case{
		Name: "bulkhead/refuse", What: "Be refused by a full bulkhead without waiting. Only ours counts the refusal.",
		Ours: func(b *testing.B) {
			ctx, bh := background(b), bulkhead.New(bulkhead.Config{Limit: 1})
			_, err := bh.Acquire(ctx)
			check(err)
			for range b.N {
				_, err := bh.TryAcquire(ctx, 0)
				refused(err != nil)
			}
		},
		Peers: []Peer{{"x/sync", func(b *testing.B) {
			sem := semaphore.NewWeighted(1)
			check(sem.Acquire(background(b), 1))
			for range b.N {
				refused(!sem.TryAcquire(1))
			}
		}}, {"failsafe-go", func(b *testing.B) {
			ctx, bh := background(b), fsbulkhead.New[any](1)
			check(bh.AcquirePermit(ctx))
			for range b.N {
				refused(bh.AcquirePermitWithMaxWait(ctx, 0) != nil)
			}
		}}},
	}
}

// bulkheadMemory measures waiters that have a timeout, with their goroutines.
func bulkheadMemory() Case {
	live := func(newWait func(n int) func(context.Context) error) func(*testing.B) {
		return func(b *testing.B) {
			ctx, cancel := context.WithCancel(context.Background())
			wait := newWait(b.N)
			check(wait(ctx)) // takes the only permit
			reportLive(b, func() func() {
				var wg sync.WaitGroup
				var arrived atomic.Int64
				for range b.N {
					wg.Go(func() { arrived.Add(1); _ = wait(ctx) })
				}
				for arrived.Load() < int64(b.N) {
					runtime.Gosched()
				}
				return func() { cancel(); wg.Wait() }
			})
		}
	}
	return Case{
		Name: "bulkhead/contended/memory", What: "One caller waits for a permit, with a timeout.", Varied: true, N: 10_000, Metric: "live-B",
		Ours: live(func(n int) func(context.Context) error {
			bh := bulkhead.New(bulkhead.Config{Limit: 1, MaxWaiting: n})
			return func(ctx context.Context) error { _, err := bh.TryAcquire(ctx, time.Hour); return err }
		}),
		Peers: []Peer{{"failsafe-go", live(func(int) func(context.Context) error {
			bh := fsbulkhead.New[any](1)
			return func(ctx context.Context) error { return bh.AcquirePermitWithMaxWait(ctx, time.Hour) }
		})}},
	}
}
