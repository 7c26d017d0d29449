package cases

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"
)

type depth int

// background, cancellable and deep are the contexts that callers pass.
func background(*testing.B) context.Context { return context.Background() }

func cancellable(b *testing.B) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	b.Cleanup(cancel)
	return ctx
}

// deep is a cancellable context under ten values, as middleware leaves it.
func deep(b *testing.B) context.Context {
	ctx := cancellable(b)
	for i := range 10 {
		ctx = context.WithValue(ctx, depth(i), i)
	}
	return ctx
}

// spread splits b.N operations over n goroutines and waits for them.
func spread(b *testing.B, n int, run func(id, ops int)) {
	var wg sync.WaitGroup
	for id := range n {
		wg.Go(func() { run(id, (b.N+id)/n) })
	}
	wg.Wait()
}

// work takes d: on the CPU below a millisecond, and asleep, as I/O is, from there.
func work(d time.Duration) {
	if d >= time.Millisecond {
		time.Sleep(d)
	} else if d > 0 {
		for start := time.Now(); time.Since(start) < d; {
			continue
		}
	}
}

// reportP99 reports the 99th percentile of samples as "p99-ns".
func reportP99(b *testing.B, samples []time.Duration) {
	slices.Sort(samples)
	b.ReportMetric(float64(samples[len(samples)*99/100]), "p99-ns")
}

// reportLive reports as "live-B" the heap and stack that each of b.N items
// keeps. Hold makes the items, and returns a function that lets them go.
func reportLive(b *testing.B, hold func() (release func())) {
	inUse := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC() // the second one empties sync.Pool
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc + m.StackInuse)
	}
	before := inUse()
	release := hold()
	b.ReportMetric((inUse()-before)/float64(b.N), "live-B")
	release()
}

// check stops the benchmark on an error, so that no contender wins by failing.
// It panics because it is called from goroutines that b.Fatal cannot stop.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
