package cases

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/asynckit/asynckit/deadline"
)

// A deadlineJob is fan-outs whose parts each give a T in time.
type deadlineJob[T any] struct {
	ctx     func(*testing.B) context.Context
	callers int
	parts   int // the last is optional
	task    time.Duration
}

func init() {
	base := deadlineJob[int]{ctx: background, callers: 1, parts: 4}
	fanOut := base.asCase("deadline/fan-out")
	fanOut.Target = 1
	add(fanOut, deadlineWithin("deadline/within", background), deadlineCall("deadline/call", background), Case{
		Name: "deadline/reserve", What: "Derive a context that ends a margin before its parent, and cancel it.",
		Ours: deadlineDerive(deadlineBounded, func(ctx context.Context) (context.Context, context.CancelFunc) {
			return deadline.Reserve(ctx, time.Second)
		}),
		Peers: []Peer{{"context", deadlineDerive(deadlineBounded, func(ctx context.Context) (context.Context, context.CancelFunc) {
			at, _ := ctx.Deadline()
			return context.WithDeadline(ctx, at.Add(-time.Second))
		})}},
	}, Case{
		Name: "deadline/watch", What: "Watch work that ends in time.",
		Ours: func(b *testing.B) {
			ctx, dog := background(b), deadline.NewWatchdog(deadline.WatchdogConfig{})
			for range b.N {
				dog.Watch(ctx, "work", time.Minute)()
			}
		},
	})

	varied := func(c Case, procs int) {
		c.Varied, c.Procs = true, procs
		add(c)
	}
	vary := func(name string, procs int, change func(*deadlineJob[int])) {
		job := base
		change(&job)
		varied(job.asCase("deadline/fan-out/"+name), procs)
	}
	for name, ctx := range map[string]func(*testing.B) context.Context{"cancellable": cancellable, "deep": deep} {
		vary(name, 0, func(j *deadlineJob[int]) { j.ctx = ctx })
		varied(deadlineWithin("deadline/within/"+name, ctx), 0)
		varied(deadlineCall("deadline/call/"+name, ctx), 0)
	}
	for _, parts := range []int{3, 40} {
		vary(fmt.Sprint("parts=", parts), 0, func(j *deadlineJob[int]) { j.parts = parts })
	}
	for _, task := range []time.Duration{time.Microsecond, 100 * time.Microsecond, 5 * time.Millisecond} {
		vary(fmt.Sprint("task=", task), 0, func(j *deadlineJob[int]) { j.task = task })
	}
	for _, procs := range []int{1, 2, 8} {
		vary(fmt.Sprint("callers=8,procs=", procs), procs, func(j *deadlineJob[int]) { j.callers = 8 })
	}
	varied(deadlineJob[[64]int](base).asCase("deadline/fan-out/result=512B"), 0)

	p99 := base.asCase("deadline/fan-out/p99")
	p99.Metric, p99.Ours, p99.Peers[0].Run = "p99-ns", base.p99(base.ours), base.p99(base.errgroup)
	varied(p99, 0)

	live := base.asCase("deadline/fan-out/live")
	live.What, live.Metric, live.N = "Memory held by a waiting fan-out of 4 parts, with their goroutines.", "live-B", 500
	live.Ours, live.Peers[0].Run = base.live(base.ours), base.live(base.errgroup)
	varied(live, 0)
}

// A deadlineFanOut runs fn for each element of out, and stores the results there.
type deadlineFanOut[T any] func(ctx context.Context, out []T, fn func(context.Context) (T, error))

func (j deadlineJob[T]) asCase(name string) Case {
	return Case{
		Name: name, What: fmt.Sprintf("One fan-out of %d parts, each with a limit, under one budget.", j.parts),
		Ours: j.timed(j.ours), Peers: []Peer{{"errgroup", j.timed(j.errgroup)}},
	}
}

func (deadlineJob[T]) ours(ctx context.Context, out []T, fn func(context.Context) (T, error)) {
	f := deadline.NewFanOut(ctx, deadline.Budget{Total: 2 * time.Minute})
	parts := make([]*deadline.Part[T], 0, 4)
	for range len(out) - 1 {
		parts = append(parts, deadline.Required(f, "required", time.Minute, fn))
	}
	var fallback T
	parts = append(parts, deadline.Optional(f, "optional", time.Minute, fallback, fn))
	_, err := f.Wait()
	check(err)
	for i, p := range parts {
		out[i] = p.Value()
	}
}

// errgroup does less: it waits for a function that ignores its context, and does not catch panics.
func (deadlineJob[T]) errgroup(ctx context.Context, out []T, fn func(context.Context) (T, error)) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	g, ctx := errgroup.WithContext(ctx)
	for i := range out {
		g.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			v, err := fn(ctx)
			if err == nil {
				out[i] = v
			} else if i < len(out)-1 {
				return err
			}
			return nil
		})
	}
	check(g.Wait())
}

func (j deadlineJob[T]) part(context.Context) (v T, err error) {
	work(j.task)
	return v, nil
}

func (j deadlineJob[T]) timed(fanOut deadlineFanOut[T]) func(*testing.B) {
	return func(b *testing.B) {
		ctx := j.ctx(b)
		spread(b, j.callers, func(_, ops int) {
			out, part := make([]T, j.parts), j.part
			for range ops {
				fanOut(ctx, out, part)
			}
		})
	}
}

func (j deadlineJob[T]) p99(fanOut deadlineFanOut[T]) func(*testing.B) {
	return func(b *testing.B) {
		ctx, out, part, samples := j.ctx(b), make([]T, j.parts), j.part, make([]time.Duration, b.N)
		for i := range b.N {
			start := time.Now()
			fanOut(ctx, out, part)
			samples[i] = time.Since(start)
		}
		reportP99(b, samples)
	}
}

func (j deadlineJob[T]) live(fanOut deadlineFanOut[T]) func(*testing.B) {
	return func(b *testing.B) {
		ctx := j.ctx(b)
		reportLive(b, func() func() {
			var started, finished sync.WaitGroup
			gate := make(chan struct{})
			part := func(context.Context) (v T, err error) {
				started.Done()
				<-gate
				return v, nil
			}
			started.Add(b.N * j.parts)
			for range b.N {
				finished.Go(func() { fanOut(ctx, make([]T, j.parts), part) })
			}
			started.Wait()
			return func() {
				close(gate)
				finished.Wait()
			}
		})
	}
}

// deadlineBounded is a context with a deadline that no benchmark reaches.
func deadlineBounded(b *testing.B) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Hour)
	b.Cleanup(cancel)
	return ctx
}

func deadlineDerive(parent func(*testing.B) context.Context, derive func(context.Context) (context.Context, context.CancelFunc)) func(*testing.B) {
	return func(b *testing.B) {
		ctx := parent(b)
		for range b.N {
			_, cancel := derive(ctx)
			cancel()
		}
	}
}

func deadlineWithin(name string, parent func(*testing.B) context.Context) Case {
	return Case{
		Name: name, What: "Derive a context with a limit, and cancel it. Only ours names the step.",
		Ours: deadlineDerive(parent, func(ctx context.Context) (context.Context, context.CancelFunc) {
			return deadline.Within(ctx, "step", time.Minute)
		}),
		Peers: []Peer{{"context", deadlineDerive(parent, func(ctx context.Context) (context.Context, context.CancelFunc) {
			return context.WithTimeout(ctx, time.Minute)
		})}},
	}
}

func deadlineCall(name string, parent func(*testing.B) context.Context) Case {
	fn := func(context.Context) (int, error) { return 1, nil }
	return Case{
		Name: name, What: "One call on a goroutine that would be abandoned at its limit, and returns in time.",
		Ours: func(b *testing.B) {
			ctx := parent(b)
			for range b.N {
				_, err := deadline.Call(ctx, "step", time.Minute, fn)
				check(err)
			}
		},
		Peers: []Peer{{"goroutine+channel", func(b *testing.B) {
			type result struct {
				value int
				err   error
			}
			ctx := parent(b)
			for range b.N {
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				done := make(chan result, 1)
				go func() {
					v, err := fn(ctx)
					done <- result{v, err}
				}()
				select {
				case r := <-done:
					check(r.err)
				case <-ctx.Done():
					check(ctx.Err())
				}
				cancel()
			}
		}}},
	}
}
