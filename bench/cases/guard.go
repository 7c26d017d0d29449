package cases

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/asynckit/asynckit/guard"
)

// A guardJob is what one request does with its guard, beyond resuming it.
type guardJob struct {
	ctx      func(*testing.B) context.Context
	callers  int
	procs    int
	cleanups int
	timeout  bool
}

func init() {
	plain := guardResume[int]("", guardJob{cancellable, 1, 0, 1, false})
	plain.Target = 1
	timed := guardResume[int]("", guardJob{cancellable, 1, 0, 1, true})
	timed.Name, timed.What = "guard/resume with a timeout", "The same guard with a timeout, which is met."
	add(plain, timed, guardGo(), guardPending(),
		guardResume[[64]int]("512-byte result", guardJob{cancellable, 1, 0, 1, false}))

	for variant, job := range map[string]guardJob{
		"background":            {background, 1, 0, 1, false},
		"deep":                  {deep, 1, 0, 1, false},
		"10 cleanups":           {cancellable, 1, 0, 10, false},
		"64 callers":            {cancellable, 64, 0, 1, false},
		"64 callers, a timeout": {cancellable, 64, 0, 1, true},
		"GOMAXPROCS 1":          {cancellable, 1, 1, 1, false},
		"GOMAXPROCS 8":          {cancellable, 64, 8, 1, false},
	} {
		add(guardResume[int](variant, job))
	}
}

// A guardByHand is the usual way to finish once. It reports no late result,
// contains no panic, and has no context for the work.
type guardByHand[T any] struct {
	once    sync.Once
	done    chan struct{}
	deliver func(T, error)

	mu       sync.Mutex
	unwatch  func() bool
	cleanups []func()
	finished bool
}

func guardNewByHand[T any](ctx context.Context, deliver func(T, error)) *guardByHand[T] {
	g := &guardByHand[T]{done: make(chan struct{}), deliver: deliver}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.unwatch = context.AfterFunc(ctx, func() { g.fail(ctx.Err()) })
	return g
}

func (g *guardByHand[T]) onFinish(cleanup func()) {
	g.mu.Lock()
	if !g.finished {
		g.cleanups = append(g.cleanups, cleanup)
		g.mu.Unlock()
		return
	}
	g.mu.Unlock()
	cleanup()
}

func (g *guardByHand[T]) fail(err error) {
	var zero T
	g.finish(zero, err)
}

func (g *guardByHand[T]) finish(v T, err error) {
	g.once.Do(func() {
		g.mu.Lock()
		g.finished = true
		g.mu.Unlock()
		g.unwatch()
		g.deliver(v, err)
		for _, cleanup := range slices.Backward(g.cleanups) {
			cleanup()
		}
		close(g.done)
	})
}

const guardPeer = "sync.Once and a channel"

func guardCleanup() {}

func guardResume[T any](variant string, job guardJob) Case {
	var v T
	deliver := func(_ T, err error) { check(err) }
	c := Case{
		Name:  "guard/resume",
		What:  "Make a guard that watches a context, add a cleanup, and resume it.",
		Procs: job.procs,
		Ours: func(b *testing.B) {
			spread(b, job.callers, func(_, ops int) {
				ctx := job.ctx(b)
				for range ops {
					g := guard.New(ctx, deliver)
					if job.timeout {
						g.SetTimeout(time.Minute)
					}
					for range job.cleanups {
						g.Defer(guardCleanup)
					}
					g.Resume(v)
				}
			})
		},
		Peers: []Peer{{guardPeer, func(b *testing.B) {
			spread(b, job.callers, func(_, ops int) {
				ctx := job.ctx(b)
				for range ops {
					g := guardNewByHand(ctx, deliver)
					var timer *time.Timer
					if job.timeout {
						timer = time.AfterFunc(time.Minute, func() { g.fail(context.DeadlineExceeded) })
					}
					for range job.cleanups {
						g.onFinish(guardCleanup)
					}
					g.finish(v, nil)
					if timer != nil {
						timer.Stop()
					}
				}
			})
		}}},
	}
	if variant != "" {
		c.Name, c.Varied = c.Name+"/"+variant, true
	}
	return c
}

func guardGo() Case {
	answer := func(context.Context) (int, error) { return 1, nil }
	deliver := func(_ int, err error) { check(err) }
	return Case{
		Name: "guard/go and wait",
		What: "Finish a guard from a function on a new goroutine, whose context ends with the guard, and wait for it.",
		Ours: func(b *testing.B) {
			ctx := cancellable(b)
			for range b.N {
				g := guard.New(ctx, deliver)
				g.Go(nil, answer)
				<-g.Done()
			}
		},
		Peers: []Peer{{guardPeer, func(b *testing.B) {
			parent := cancellable(b)
			for range b.N {
				g := guardNewByHand(parent, deliver)
				ctx, cancel := context.WithCancel(parent)
				g.onFinish(cancel)
				go func() { g.finish(answer(ctx)) }()
				<-g.done
			}
		}}},
	}
}

func guardPending() Case {
	measure := func(b *testing.B, start func(context.Context) (finish func())) {
		ctx, finishers := cancellable(b), make([]func(), b.N)
		reportLive(b, func() func() {
			for i := range finishers {
				finishers[i] = start(ctx)
			}
			return func() {
				for _, finish := range finishers {
					finish()
				}
			}
		})
	}
	deliver := func(_ int, err error) { check(err) }
	return Case{
		Name:   "guard/resume/memory",
		What:   "The memory that one pending guard with a cleanup keeps.",
		Varied: true,
		Metric: "live-B",
		N:      10_000,
		Ours: func(b *testing.B) {
			measure(b, func(ctx context.Context) func() {
				g := guard.New(ctx, deliver)
				g.Defer(guardCleanup)
				return func() { g.Resume(1) }
			})
		},
		Peers: []Peer{{guardPeer, func(b *testing.B) {
			measure(b, func(ctx context.Context) func() {
				g := guardNewByHand(ctx, deliver)
				g.onFinish(guardCleanup)
				return func() { g.finish(1, nil) }
			})
		}}},
	}
}
