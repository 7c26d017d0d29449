package future_test

import (
	"context"
	"runtime"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/testkit"
)

// deepChain settles a chain from each end. With so small a limit, a frame for
// each stage overflows the stack, which ends the process.
func deepChain(t *testing.T, n int, shielded bool, extend func(intFuture) intFuture) {
	defer debug.SetMaxStack(debug.SetMaxStack(128 << 10))
	build := func() (intPromise, intFuture) {
		p, f := pending()
		for range n {
			f = extend(f)
		}
		return p, f
	}
	p, last := build()
	p.Complete(7)
	wantValue(t, 7, last)

	p, last = build()
	p.Fail(errBoom)
	wantErr(t, errBoom, last)

	p, last = build()
	last.Cancel()
	assert.Equal(t, shielded, p.Complete(7))
}

func TestDepthCostsNoStack(t *testing.T) {
	for _, op := range operators {
		t.Run(op.name, func(t *testing.T) {
			deepChain(t, 3000, op.name == "Shield", func(f intFuture) intFuture { return op.apply(f, func() {}) })
		})
	}
	t.Run("second sources", func(t *testing.T) {
		deepChain(t, 3000, false, func(f intFuture) intFuture {
			return future.Compose(future.Completed(0), func(int) intFuture { return f })
		})
	})
}

func TestMillionStages(t *testing.T) {
	if testkit.Instrumented() {
		t.Skip("too slow; TestDepthCostsNoStack shows the same on a small stack")
	}
	deepChain(t, 1_000_000, false, func(f intFuture) intFuture {
		return future.Then(f, func(v int) (int, error) { return v, nil })
	})
}

type payload [64]byte

// watched returns a function that keeps a payload alive, and a way to watch that.
func watched() (func(), weak.Pointer[payload]) {
	p := new(payload)
	return func() { p[0]++ }, weak.Make(p)
}

func TestSettledStageKeepsOnlyItsResult(t *testing.T) {
	for _, op := range operators {
		for name, end := range map[string]func(intPromise, intFuture){
			"completed": func(p intPromise, _ intFuture) { p.Complete(1) },
			"failed":    func(p intPromise, _ intFuture) { p.Fail(errBoom) },
			"cancelled": func(_ intPromise, stage intFuture) { stage.Cancel() },
		} {
			t.Run(op.name+"/"+name, func(t *testing.T) {
				call, closure := watched()
				p, f := pending()
				source := weak.Make(f)
				stage := op.apply(f, call)
				sibling := weak.Make(op.apply(f, func() {}))
				end(p, stage)
				f.Cancel()
				assert.True(t, testkit.Collected(closure), "its function")
				assert.True(t, testkit.Collected(source), "its source")
				assert.True(t, testkit.Collected(sibling), "a stage beside it")
				runtime.KeepAlive(stage)
			})
		}
	}
}

func TestSettledComposeKeepsNeitherSource(t *testing.T) {
	p, f := pending()
	q, inner := pending()
	first, second := weak.Make(f), weak.Make(inner)
	stage := future.Compose(f, func(int) intFuture { return inner })
	p.Complete(1)
	assert.True(t, testkit.Collected(first))
	q.Complete(2)
	assert.True(t, testkit.Collected(second))
	wantValue(t, 2, stage)
}

func TestSettledQueryKeepsNoContext(t *testing.T) {
	for name, query := range queries {
		bubble(t, name, func(t *testing.T) {
			call, closure := watched()
			value, inContext := watched()
			f := query(context.WithValue(t.Context(), key("v"), value), func(ctx context.Context) (int, error) {
				call()
				ctx.Done() // registers with the long-lived parent
				return 1, nil
			})
			synctest.Wait()
			assert.True(t, testkit.Collected(closure))
			assert.True(t, testkit.Collected(inContext))
			wantValue(t, 1, f)
		})
	}
}

func TestLongLivedSourceKeepsNoDeadStage(t *testing.T) {
	p, f := pending()
	before := future.Then(f, inc)
	for _, op := range operators {
		stage := op.apply(f, func() {})
		dead := weak.Make(stage)
		future.Race(stage, future.Completed(1))
		assert.True(t, testkit.Collected(dead), op.name)
	}
	after := future.Then(f, inc)
	p.Complete(1)
	wantValue(t, 2, before)
	wantValue(t, 2, after)
}

func TestPendingStagesCostNoGoroutine(t *testing.T) {
	_, f := pending()
	defer f.Cancel()
	before := runtime.NumGoroutine()
	for _, op := range operators {
		op.apply(f, func() {})
	}
	future.ThenOn(t.Context(), spawn, f, incCtx)
	assert.LessOrEqual(t, runtime.NumGoroutine(), before)
}

// costs are the pinned allocations, and the package's benchmarks.
var costs = []struct {
	name   string
	allocs int
	run    func()
}{
	{"Promise", 1, func() { settled(func(f intFuture) intFuture { return f }) }},
	{"ten of Then", 11, func() {
		settled(func(f intFuture) intFuture {
			for range 10 {
				f = future.Then(f, inc)
			}
			return f
		})
	}},
	{"one of each stage", 7, func() {
		settled(func(f intFuture) intFuture {
			f = future.Handle(f, func(v int, err error) (int, error) { return v, err })
			f = f.Recover(func(error) (int, error) { return 0, nil }).WhenComplete(func(int, error) {}).Shield()
			return future.Combine(f, future.Compose(f, func(int) intFuture { return ready }), add)
		})
	}},
	{"OrTimeout", 4, func() { settled(func(f intFuture) intFuture { return f.OrTimeout(time.Hour) }) }},
	{"All", 5, func() { settled(func(f intFuture) *future.Future[[]int] { return future.All(f, f, f, f) }) }},
	{"Go and Await", 4, func() { _, _ = future.Go(context.Background(), one).Await(context.Background()) }},
	{"Await when settled", 0, func() { _, _ = ready.Await(context.Background()); <-ready.Done() }},
}

var ready = future.Completed(1)

func settled[T any](build func(intFuture) *future.Future[T]) {
	p, f := pending()
	last := build(f)
	p.Complete(1)
	if err := errOf(last); err != nil {
		panic(err)
	}
}

func TestAllocations(t *testing.T) {
	for _, c := range costs {
		t.Run(c.name, func(t *testing.T) { testkit.Allocs(t, c.allocs, c.run) })
	}
}

func Benchmark(b *testing.B) {
	for _, c := range costs {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				c.run()
			}
		})
	}
}
