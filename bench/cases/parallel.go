package cases

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/destel/rill"
	conciter "github.com/sourcegraph/conc/iter"
	concstream "github.com/sourcegraph/conc/stream"
	"golang.org/x/sync/errgroup"

	"github.com/asynckit/asynckit/future/parallel"
)

// A parallelRun takes items, each of which says how long its work is, through
// limit workers, and returns how many results came out.
type parallelRun func(ctx context.Context, limit int, items []time.Duration) int

func parallelItem(_ context.Context, d time.Duration) (time.Duration, error) {
	work(d)
	return d, nil
}

func parallelMap(ctx context.Context, limit int, items []time.Duration) int {
	out, err := parallel.Map(ctx, limit, items, parallelItem)
	check(err)
	return len(out)
}

func parallelErrgroup(ctx context.Context, limit int, items []time.Duration) int {
	out := make([]time.Duration, len(items))
	g, ctx := errgroup.WithContext(ctx)
	g.SetLimit(limit)
	for i := 0; i < len(items) && ctx.Err() == nil; i++ {
		g.Go(func() (err error) {
			out[i], err = parallelItem(ctx, items[i])
			return err
		})
	}
	check(g.Wait())
	return len(out)
}

func parallelConcMap(ctx context.Context, limit int, items []time.Duration) int {
	mapper := conciter.Mapper[time.Duration, time.Duration]{MaxGoroutines: limit}
	out, err := mapper.MapErr(items, func(d *time.Duration) (time.Duration, error) { return parallelItem(ctx, *d) })
	check(err)
	return len(out)
}

func parallelStream(ctx context.Context, limit int, items []time.Duration) (n int) {
	for _, err := range parallel.Stream(ctx, parallel.Config{Limit: limit}, parallel.Values(slices.Values(items)), parallelItem) {
		check(err)
		n++
	}
	return n
}

// parallelRill starts from FromSlice, whose channel has a buffer, unlike FromSeq's.
func parallelRill(ctx context.Context, limit int, items []time.Duration) (n int) {
	item := func(d time.Duration) (time.Duration, error) { return parallelItem(ctx, d) }
	for result := range rill.OrderedMap(rill.FromSlice(items, nil), limit, item) {
		check(result.Error)
		n++
	}
	return n
}

func parallelConcStream(ctx context.Context, limit int, items []time.Duration) (n int) {
	s := concstream.New().WithMaxGoroutines(limit)
	for _, d := range items {
		s.Go(func() concstream.Callback {
			_, err := parallelItem(ctx, d)
			return func() { check(err); n++ }
		})
	}
	s.Wait()
	return n
}

// parallelCost makes one item an operation, in runs of size items.
func parallelCost(run parallelRun, limit, size int, d time.Duration) func(*testing.B) {
	return func(b *testing.B) {
		ctx, items := cancellable(b), slices.Repeat([]time.Duration{d}, size)
		b.ResetTimer()
		for left := b.N; left > 0; {
			left -= run(ctx, limit, items[:min(size, left)])
		}
	}
}

// parallelSlowTail reports how long b.N calls take in virtual time, over what
// they would take if no worker were ever idle.
func parallelSlowTail(run parallelRun, limit int) func(*testing.B) {
	return func(b *testing.B) {
		r, items := rand.New(rand.NewPCG(1, 2)), make([]time.Duration, b.N)
		var total time.Duration
		for i := range items {
			if items[i] = 10 * time.Millisecond; r.IntN(50) == 0 {
				items[i] = 200 * time.Millisecond
			}
			total += items[i]
		}
		// conc keeps channels in a sync.Pool, and they must not cross the bubble's edge.
		emptyPools := func() { runtime.GC(); runtime.GC() }
		emptyPools()
		defer emptyPools()
		synctest.Test(new(testing.T), func(*testing.T) {
			start := time.Now()
			run(context.Background(), limit, items)
			b.ReportMetric(float64(time.Since(start))*float64(limit)/float64(total), "x-ideal")
		})
	}
}

// scalingTarget allows an operation 1.5 times its cost at a tenth of the size.
const scalingTarget = 1 / 1.5

func init() {
	for _, v := range []struct {
		name                   string
		limit, size            int
		d                      time.Duration
		errgroup, conc, stream float64
	}{
		{"empty", 20, 10_000, 0, 20, 1, 5},
		{"1us", 20, 10_000, time.Microsecond, 1.5, 1, 1.5},
		{"empty/items=10", 20, 10, 0, 0, 0, 0},
		{"empty/limit=2", 2, 10_000, 0, 0, 0, 0},
		{"1us/limit=200", 200, 10_000, time.Microsecond, 0, 0, 0},
	} {
		cost := func(run parallelRun) func(*testing.B) { return parallelCost(run, v.limit, v.size, v.d) }
		what, varied := fmt.Sprintf("One of %d items of %v, %d at a time", v.size, v.d, v.limit), v.stream == 0
		add(Case{
			Name: "parallel/map/" + v.name, What: what + ", stopping at an error.", Target: v.errgroup, Varied: varied,
			Ours: cost(parallelMap), Peers: []Peer{{"errgroup", cost(parallelErrgroup)}},
		}, Case{
			Name: "parallel/map-conc/" + v.name, What: what + "; the peer has no context and never stops early.", Target: v.conc, Varied: varied,
			Ours: cost(parallelMap), Peers: []Peer{{"conc", cost(parallelConcMap)}},
		}, Case{
			Name: "parallel/stream/" + v.name, What: what + ", delivered in order.", Target: v.stream, Varied: varied,
			Ours: cost(parallelStream), Peers: []Peer{{"rill", cost(parallelRill)}, {"conc", cost(parallelConcStream)}},
		})
	}

	for name, run := range map[string]parallelRun{"map": parallelMap, "stream": parallelStream} {
		add(Case{
			Name: "parallel/" + name + "/scaling", What: "One of 100,000 empty items, 200 at a time.", Target: scalingTarget, Varied: true,
			Ours: parallelCost(run, 200, 100_000, 0), Peers: []Peer{{"a tenth of both", parallelCost(run, 20, 10_000, 0)}},
		})
	}

	tail := func(limit int, name string, target float64) Case {
		return Case{
			Name: "parallel/slow-tail" + name, N: 500 * limit, Metric: "x-ideal", Target: target, Varied: target == 0,
			What:  fmt.Sprintf("Virtual time for an ordered stream of 10 ms calls, 2%% of which take 200 ms, %d at a time, over the ideal.", limit),
			Ours:  parallelSlowTail(parallelStream, limit),
			Peers: []Peer{{"rill", parallelSlowTail(parallelRill, limit)}, {"conc", parallelSlowTail(parallelConcStream, limit)}},
		}
	}
	ideal := tail(32, "-ideal", 1/1.03)
	ideal.Peers = []Peer{{"the ideal", func(b *testing.B) { b.ReportMetric(1, "x-ideal") }}}
	add(tail(32, "", 5), ideal, tail(8, "/limit=8", 0), tail(20, "/limit=20", 0), tail(64, "/limit=64", 0))
}
