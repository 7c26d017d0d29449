package cases

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/alitto/pond/v2"
	"github.com/panjf2000/ants/v2"
	concpool "github.com/sourcegraph/conc/pool"
	"golang.org/x/sync/errgroup"

	"github.com/asynckit/asynckit/bulkhead"
)

// A bulkheadPool is a running pool: how to submit to it, and how to drain it.
type bulkheadPool struct {
	submit func(context.Context, func(context.Context))
	drain  func()
}

type bulkheadPoolMaker func(workers, queue int) bulkheadPool

// bulkheadCarry gives a peer's task the submitter's values, as ours has them.
func bulkheadCarry(ctx context.Context, task func(context.Context)) func() {
	detached := context.WithoutCancel(ctx)
	return func() { task(detached) }
}

func bulkheadOurPool(workers, queue int) bulkheadPool {
	p := bulkhead.NewPool(bulkhead.PoolConfig{Workers: workers, Queue: queue, WhenFull: bulkhead.Wait})
	return bulkheadPool{
		func(ctx context.Context, task func(context.Context)) { check(p.Submit(ctx, task)) },
		func() { check(p.Close(context.Background())) },
	}
}

func bulkheadPond(workers, queue int) bulkheadPool {
	p := pond.NewPool(workers, pond.WithQueueSize(queue))
	return bulkheadPool{
		func(ctx context.Context, task func(context.Context)) { check(p.Go(bulkheadCarry(ctx, task))) },
		p.StopAndWait,
	}
}

func bulkheadConc(workers, _ int) bulkheadPool {
	p := concpool.New().WithMaxGoroutines(workers)
	return bulkheadPool{
		func(ctx context.Context, task func(context.Context)) { p.Go(bulkheadCarry(ctx, task)) },
		p.Wait,
	}
}

func bulkheadErrgroup(workers, _ int) bulkheadPool {
	var g errgroup.Group
	g.SetLimit(workers)
	return bulkheadPool{
		func(ctx context.Context, task func(context.Context)) {
			detached := context.WithoutCancel(ctx)
			g.Go(func() error { task(detached); return nil })
		},
		func() { check(g.Wait()) },
	}
}

func bulkheadAnts(workers, _ int) bulkheadPool {
	p, err := ants.NewPool(workers, ants.WithPreAlloc(true), ants.WithDisablePurge(true))
	check(err)
	var wg sync.WaitGroup // ants' own wait polls
	return bulkheadPool{
		func(ctx context.Context, task func(context.Context)) {
			detached := context.WithoutCancel(ctx)
			wg.Add(1)
			check(p.Submit(func() { task(detached); wg.Done() }))
		},
		func() { wg.Wait(); p.Release() },
	}
}

// bulkheadChannel is the hand-written pool: goroutines that range over a channel.
func bulkheadChannel(workers, queue int) bulkheadPool {
	tasks := make(chan func(), queue)
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for task := range tasks {
				task()
			}
		})
	}
	return bulkheadPool{
		func(ctx context.Context, task func(context.Context)) { bulkheadSend(ctx, tasks, task) },
		func() { close(tasks); wg.Wait() },
	}
}

// bulkheadSend waits for room until ctx ends, and pays for that only when it must.
func bulkheadSend(ctx context.Context, tasks chan<- func(), task func(context.Context)) {
	run := bulkheadCarry(ctx, task)
	select {
	case tasks <- run:
	default:
		select {
		case tasks <- run:
		case <-ctx.Done():
			check(ctx.Err())
		}
	}
}

// bulkheadAddPool adds a case that every pool with a queue runs, and unless
// queued is set, those without one too.
func bulkheadAddPool(c Case, queued bool, bench func(*testing.B, bulkheadPoolMaker)) {
	with := func(maker bulkheadPoolMaker) func(*testing.B) { return func(b *testing.B) { bench(b, maker) } }
	c.Ours = with(bulkheadOurPool)
	c.Peers = []Peer{{"pond", with(bulkheadPond)}, {"channel", with(bulkheadChannel)}}
	if !queued {
		c.Peers = append(c.Peers, Peer{"conc", with(bulkheadConc)}, Peer{"errgroup", with(bulkheadErrgroup)}, Peer{"ants", with(bulkheadAnts)})
	}
	add(c)
}

// bulkheadHandOff reports the time from a submit to an idle executor to its task's start.
func bulkheadHandOff(b *testing.B, submit func(func(context.Context))) {
	samples, started := make([]time.Duration, b.N), make(chan time.Time, 1)
	task := func(context.Context) { started <- time.Now() }
	for i := range samples {
		start := time.Now()
		submit(task)
		samples[i] = (<-started).Sub(start)
	}
	reportP99(b, samples)
}

func init() {
	for _, v := range []struct {
		name                         string
		producers, workers, procs, n int
		task                         time.Duration
		ctx                          func(*testing.B) context.Context
	}{
		{"", 1, 64, 0, 0, 0, background},
		{"/producers=16", 16, 64, 0, 0, 0, background},
		{"/procs=1", 1, 64, 1, 0, 0, background},
		{"/procs=8", 8, 64, 8, 0, 0, background},
		{"/cancellable", 1, 64, 0, 0, 0, cancellable},
		{"/deep", 1, 64, 0, 0, 0, deep},
		{"/workers=2", 1, 2, 0, 0, 0, background},
		{"/10x", 1, 640, 0, 0, 0, background},
		{"/1us", 1, 64, 0, 0, time.Microsecond, background},
		{"/100us", 1, 64, 0, 1000, 100 * time.Microsecond, background},
		{"/5ms", 1, 64, 0, 640, 5 * time.Millisecond, background},
	} {
		c := Case{Name: "bulkhead/pool" + v.name, Procs: v.procs, N: v.n, Varied: v.name != "" && v.name != "/1us"}
		c.What = fmt.Sprintf("Submit and run a task of %v that has the submitter's values (workers: %d, submitters: %d).", v.task, v.workers, v.producers)
		if !c.Varied {
			c.Target = 1
		}
		bulkheadAddPool(c, false, func(b *testing.B, newPool bulkheadPoolMaker) {
			ctx, p := v.ctx(b), newPool(v.workers, 1024)
			task := func(context.Context) { work(v.task) }
			spread(b, v.producers, func(_, ops int) {
				for range ops {
					p.submit(ctx, task)
				}
			})
			p.drain()
		})
	}

	bulkheadAddPool(Case{
		Name: "bulkhead/pool/p99", What: "From a submit to an idle pool to the start of its task.", Metric: "p99-ns", Varied: true,
	}, false, func(b *testing.B, newPool bulkheadPoolMaker) {
		ctx, p := background(b), newPool(64, 1024)
		bulkheadHandOff(b, func(task func(context.Context)) { p.submit(ctx, task) })
		p.drain()
	})

	bulkheadAddPool(Case{
		Name: "bulkhead/pool/memory", What: "One task waits in the queue.", N: 100_000, Metric: "live-B", Varied: true,
	}, true, func(b *testing.B, newPool bulkheadPoolMaker) {
		ctx, gate := background(b), make(chan struct{})
		task := func(context.Context) { <-gate }
		reportLive(b, func() func() {
			p := newPool(1, b.N)
			for range b.N {
				p.submit(ctx, task)
			}
			return func() { close(gate); p.drain() }
		})
	})
}
