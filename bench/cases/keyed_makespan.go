package cases

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// keyedMakespan reports how long b.N tasks take, over the least that any
// schedule could take. Time is virtual: real sleeps would need several seconds
// to make one slow task at the end matter as little.
func keyedMakespan(maker func(int) keyedLanes[int], size int) func(*testing.B) {
	return func(b *testing.B) {
		// synctest takes no *testing.B, and uses its T only to report failures.
		synctest.Test(new(testing.T), func(*testing.T) {
			r, e, start := rand.New(rand.NewPCG(1, 2)), maker(size), time.Now()
			var total time.Duration
			perKey := make([]time.Duration, 1000)
			for range b.N {
				key, d := r.IntN(len(perKey)), time.Millisecond
				if r.IntN(100) == 0 {
					d *= 100
				}
				total += d
				perKey[key] += d
				e.submit(context.Background(), key, func(context.Context) { time.Sleep(d) })
			}
			e.drain()
			ideal := max(total/keyedWorkers, slices.Max(perKey))
			b.ReportMetric(float64(time.Since(start))/float64(ideal), "x-ideal")
		})
	}
}

func init() {
	const what = "Virtual time for 64 workers to run tasks of 1000 keys, 1% of them 100 times slower, over the ideal"
	ours := keyedMakespan(keyedOurs[int], 0)
	add(Case{
		Name: "keyed/slow-tasks", What: what + ".", N: 100_000, Metric: "x-ideal", Ours: ours,
		Peers: []Peer{
			{"hashed lanes of 64", keyedMakespan(keyedHashed[int], 64)},
			{"hashed lanes of 1024", keyedMakespan(keyedHashed[int], 1024)},
		},
	}, Case{
		Name: "keyed/slow-tasks-ideal", What: what + ", in which no worker is ever idle.", N: 100_000, Metric: "x-ideal", Ours: ours,
		Target: 1 / 1.05,
		Peers:  []Peer{{"the ideal", func(b *testing.B) { b.ReportMetric(1, "x-ideal") }}},
	})
}
