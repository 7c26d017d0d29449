package cases

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/vikstrous/dataloadgen"
	"golang.org/x/sync/singleflight"

	"github.com/asynckit/asynckit/keyed/coalesce"
)

// A coalesceDo asks for a key, under a context, through a flight.
type coalesceDo func(ctx context.Context, key string, fn func(context.Context) (int, error)) (int, error)

func coalesceFlight() coalesceDo {
	return coalesce.NewFlight[string, int](coalesce.FlightConfig{}).Do
}

// coalesceDoChan is singleflight made safe: callers can leave, and the call has a timeout of its own.
func coalesceDoChan() coalesceDo {
	var g singleflight.Group
	return func(ctx context.Context, key string, fn func(context.Context) (int, error)) (int, error) {
		select {
		case r := <-g.DoChan(key, func() (any, error) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
			defer cancel()
			return fn(ctx)
		}):
			return r.Val.(int), r.Err
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

func coalescePlainDo() coalesceDo {
	var g singleflight.Group
	return func(ctx context.Context, key string, fn func(context.Context) (int, error)) (int, error) {
		v, err, _ := g.Do(key, func() (any, error) { return fn(ctx) })
		return v.(int), err
	}
}

func coalesceCallers(flight func() coalesceDo, callers, keys int, blocks bool) func(*testing.B) {
	return func(b *testing.B) {
		do, fn := flight(), func(context.Context) (int, error) {
			if blocks { // as for I/O, during which the other callers arrive
				runtime.Gosched()
			}
			return 1000, nil
		}
		spread(b, callers, func(id, ops int) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			key := fmt.Sprint("price-", id%keys)
			for range ops {
				_, err := do(ctx, key, fn)
				check(err)
			}
		})
	}
}

// A coalesceLoader looks up one key, or many.
type coalesceLoader struct {
	one  func(context.Context, int) (int, error)
	many func(context.Context, []int) error
}

// A coalesceMaker makes a loader whose fetch takes the given time.
type coalesceMaker func(time.Duration) coalesceLoader

func coalesceFetch(d time.Duration) func(context.Context, []int) (map[int]int, error) {
	return func(_ context.Context, keys []int) (map[int]int, error) {
		work(d)
		values := make(map[int]int, len(keys))
		for _, key := range keys {
			values[key] = key
		}
		return values, nil
	}
}

func coalesceOurs(d time.Duration) coalesceLoader { return coalesceWith(coalesce.LoaderConfig{}, d) }

func coalesceWith(cfg coalesce.LoaderConfig, d time.Duration) coalesceLoader {
	l := coalesce.NewLoader(cfg, coalesceFetch(d))
	return coalesceLoader{l.Load, func(ctx context.Context, keys []int) error {
		_, err := l.LoadMany(ctx, keys)
		return err
	}}
}

// coalesceDataloadgen sends a key once for each caller, since its cache is off.
func coalesceDataloadgen(options ...dataloadgen.Option) coalesceMaker {
	return func(d time.Duration) coalesceLoader {
		l := dataloadgen.NewMappedLoader(coalesceFetch(d), append([]dataloadgen.Option{dataloadgen.WithoutCache()}, options...)...)
		return coalesceLoader{l.Load, func(ctx context.Context, keys []int) error {
			_, err := l.LoadAll(ctx, keys)
			return err
		}}
	}
}

// coalesceDistinct is dataloadgen sending each key once, which takes its cache.
// That is cleared after each lookup, so that the next reads fresh values.
func coalesceDistinct(options ...dataloadgen.Option) coalesceMaker {
	return func(d time.Duration) coalesceLoader {
		l := dataloadgen.NewMappedLoader(coalesceFetch(d), options...)
		return coalesceLoader{func(ctx context.Context, key int) (int, error) {
			defer l.Clear(key)
			return l.Load(ctx, key)
		}, func(ctx context.Context, keys []int) error {
			_, err := l.LoadAll(ctx, keys)
			for _, key := range keys {
				l.Clear(key)
			}
			return err
		}}
	}
}

func coalesceLoad(maker coalesceMaker, callers int) func(*testing.B) {
	return func(b *testing.B) {
		l := maker(0)
		spread(b, callers, func(id, ops int) {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			for i := range ops {
				_, err := l.one(ctx, i*callers+id)
				check(err)
			}
		})
	}
}

// coalesceLoadMany makes one key an operation, in lookups of size keys.
func coalesceLoadMany(maker coalesceMaker, size int) func(*testing.B) {
	return func(b *testing.B) {
		l, ctx, keys := maker(0), cancellable(b), rand.New(rand.NewPCG(1, 2)).Perm(size)
		b.ResetTimer()
		for left := b.N; left > 0; left -= size {
			check(l.many(ctx, keys[:min(size, left)]))
		}
	}
}

// coalesceLatency reports the mean virtual time of lookups that arrive at random.
func coalesceLatency(maker coalesceMaker, perSecond float64) func(*testing.B) {
	return func(b *testing.B) {
		synctest.Test(new(testing.T), func(*testing.T) {
			l, r := maker(2*time.Millisecond), rand.New(rand.NewPCG(1, 2))
			var wg sync.WaitGroup
			var total atomic.Int64
			for key := range b.N {
				time.Sleep(time.Duration(r.ExpFloat64() / perSecond * float64(time.Second)))
				wg.Go(func() {
					start := time.Now()
					_, err := l.one(context.Background(), key)
					check(err)
					total.Add(int64(time.Since(start)))
				})
			}
			wg.Wait()
			b.ReportMetric(float64(total.Load())/float64(b.N), "mean-ns")
		})
	}
}

func init() {
	for callers, target := range map[int]float64{1: 1.2, 64: 1.5} {
		what, ours := fmt.Sprintf("Ask for one key, whose call is empty (callers: %d)", callers), coalesceCallers(coalesceFlight, callers, 1, false)
		add(Case{
			Name: fmt.Sprint("coalesce/flight/callers=", callers), What: what + ", with a timeout and the right to leave.", Target: target,
			Ours: ours, Peers: []Peer{{"singleflight DoChan", coalesceCallers(coalesceDoChan, callers, 1, false)}},
		}, Case{
			Name: fmt.Sprint("coalesce/flight-do/callers=", callers), What: what + "; the peer has no timeout, and no caller can leave it.",
			Ours: ours, Peers: []Peer{{"singleflight Do", coalesceCallers(coalescePlainDo, callers, 1, false)}},
		})
	}

	add(Case{
		Name: "coalesce/flight/shared", What: "One of 64 callers asks for one key, whose call lasts until the others have joined.", Target: 1.5,
		Ours: coalesceCallers(coalesceFlight, 64, 1, true), Peers: []Peer{{"singleflight DoChan", coalesceCallers(coalesceDoChan, 64, 1, true)}},
	})

	// Which wait suits dataloadgen depends on the load, so it runs with none and with a short one.
	peers := func(maker func(...dataloadgen.Option) coalesceMaker, bench func(coalesceMaker) func(*testing.B), batch int) []Peer {
		return []Peer{
			{"dataloadgen, no wait", bench(maker(dataloadgen.WithWait(0), dataloadgen.WithBatchCapacity(500)))},
			{"dataloadgen, batch size known", bench(maker(dataloadgen.WithWait(time.Microsecond), dataloadgen.WithBatchCapacity(batch)))},
		}
	}
	pair := func(name, variant, what string, target float64, bench func(coalesceMaker) func(*testing.B), batch int) {
		add(Case{
			Name: "coalesce/" + name + variant, What: what + ", with an empty fetch that gets each key once.", Target: target, Varied: target == 0,
			Ours: bench(coalesceOurs), Peers: peers(coalesceDistinct, bench, batch),
		}, Case{
			Name: "coalesce/" + name + "-repeats" + variant, What: what + "; the peer does not look for repeated keys.", Varied: target == 0,
			Ours: bench(coalesceOurs), Peers: peers(coalesceDataloadgen, bench, batch),
		})
	}
	for callers, target := range map[int]float64{1: 1, 64: 1} {
		pair("load", fmt.Sprint("/callers=", callers), fmt.Sprintf("Look up one key (callers: %d)", callers), target,
			func(m coalesceMaker) func(*testing.B) { return coalesceLoad(m, callers) }, callers)
	}
	lone := func(m coalesceMaker) func(*testing.B) { return coalesceLoad(m, 1) }
	add(Case{
		Name: "coalesce/load/no-timeout", What: "One caller looks up one key, with no Timeout, as the peer has none.", Varied: true,
		Ours:  lone(func(d time.Duration) coalesceLoader { return coalesceWith(coalesce.LoaderConfig{Timeout: -1}, d) }),
		Peers: peers(coalesceDistinct, lone, 1),
	})
	for size, target := range map[int]float64{10: 0, 100: 2, 5000: 0} {
		pair("load-many", fmt.Sprint("/keys=", size), fmt.Sprintf("One of %d keys looked up together", size), target,
			func(m coalesceMaker) func(*testing.B) { return coalesceLoadMany(m, size) }, min(size, 500))
	}

	for _, rate := range []float64{10, 1000, 10_000, 50_000} {
		what := fmt.Sprintf("Mean virtual time of a Load, at %v a second with a 2 ms fetch", rate)
		ours := coalesceLatency(coalesceOurs, rate)
		add(Case{
			Name: fmt.Sprint("coalesce/latency/rate=", rate), What: what + ", on default settings.", N: 5000, Metric: "mean-ns", Target: 2,
			Ours: ours, Peers: []Peer{{"dataloadgen", coalesceLatency(coalesceDataloadgen(), rate)}},
		}, Case{
			Name: fmt.Sprint("coalesce/latency-tuned/rate=", rate), What: what + "; the peer waits 1 ms, and does not bound its fetches.", N: 5000, Metric: "mean-ns", Varied: true,
			Ours: ours, Peers: []Peer{{"dataloadgen", coalesceLatency(coalesceDataloadgen(dataloadgen.WithWait(time.Millisecond)), rate)}},
		})
	}

	scaling := func(name, what string, large, small func(*testing.B)) {
		add(Case{Name: "coalesce/" + name + "/scaling", What: what, Target: scalingTarget, Varied: true, Ours: large, Peers: []Peer{{"a tenth as many", small}}})
	}
	scaling("flight", "One of 640 callers asks for one of 80 keys.", coalesceCallers(coalesceFlight, 640, 80, true), coalesceCallers(coalesceFlight, 64, 8, true))
	scaling("load", "One of 640 callers looks up a key.", coalesceLoad(coalesceOurs, 640), coalesceLoad(coalesceOurs, 64))
	scaling("load-many", "One of 10,000 keys looked up together.", coalesceLoadMany(coalesceOurs, 10_000), coalesceLoadMany(coalesceOurs, 1000))
}
