package cases

import (
	"context"
	"fmt"
	"hash/maphash"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/asynckit/asynckit/keyed"
)

// A keyedLanes is a running executor: how to submit to it, and how to drain it.
type keyedLanes[K comparable] struct {
	submit func(context.Context, K, func(context.Context))
	drain  func()
}

const keyedWorkers = 64

func keyedOurs[K comparable](capacity int) keyedLanes[K] {
	e := keyed.New[K](keyed.Config{Workers: keyedWorkers, Capacity: capacity})
	return keyedLanes[K]{
		func(ctx context.Context, key K, task func(context.Context)) { check(e.Submit(ctx, key, task)) },
		func() { check(e.Close(context.Background())) },
	}
}

// keyedHashed is the hand-written executor: a channel and a goroutine for each
// bucket of keys, each channel with the given room.
func keyedHashed[K comparable](room int) keyedLanes[K] {
	var wg sync.WaitGroup
	var lanes [keyedWorkers]chan func()
	for i := range lanes {
		lane := make(chan func(), room)
		lanes[i] = lane
		wg.Go(func() {
			for task := range lane {
				task()
			}
		})
	}
	seed := maphash.MakeSeed()
	return keyedLanes[K]{
		func(ctx context.Context, key K, task func(context.Context)) {
			bulkheadSend(ctx, lanes[maphash.Comparable(seed, key)%keyedWorkers], task)
		},
		func() {
			for _, lane := range lanes {
				close(lane)
			}
			wg.Wait()
		},
	}
}

// keyedAdd runs a case on our defaults, and on hashed lanes with the same room
// in all (64 each) and with the same room for one key (1024 each).
func keyedAdd[K comparable](c Case, bench func(*testing.B, keyedLanes[K])) {
	with := func(maker func(int) keyedLanes[K], size int) func(*testing.B) {
		return func(b *testing.B) {
			e := maker(size)
			b.ResetTimer()
			bench(b, e)
		}
	}
	c.Ours = with(keyedOurs[K], 0)
	c.Peers = []Peer{{"hashed lanes of 64", with(keyedHashed[K], 64)}, {"hashed lanes of 1024", with(keyedHashed[K], 1024)}}
	add(c)
}

// A keyedJob is producers that submit tasks for a sequence of keys.
type keyedJob[K comparable] struct {
	key       func(i int) K
	producers int
	task      time.Duration
	ctx       func(*testing.B) context.Context
}

func (j keyedJob[K]) add(c Case, keys string) {
	c.What = fmt.Sprintf("Submit and run a task of %v that has the submitter's values, for %s (submitters: %d).", j.task, keys, j.producers)
	c.Varied = c.Target == 0
	keyedAdd(c, func(b *testing.B, e keyedLanes[K]) {
		ctx, task := j.ctx(b), func(context.Context) { work(j.task) }
		j.key(0) // builds a table of keys, the first time
		b.ResetTimer()
		spread(b, j.producers, func(id, ops int) {
			for i := range ops {
				e.submit(ctx, j.key(i*j.producers+id), task)
			}
		})
		e.drain()
	})
}

// keyedDrawn returns a sequence that repeats 65,536 seeded draws.
func keyedDrawn[K any](draws func(*rand.Rand) func() K) func(int) K {
	table := sync.OnceValue(func() *[1 << 16]K {
		keys, draw := new([1 << 16]K), draws(rand.New(rand.NewPCG(1, 2)))
		for i := range keys {
			keys[i] = draw()
		}
		return keys
	})
	return func(i int) K { return table()[uint16(i)] }
}

func keyedUniform(n int) func(int) int {
	return keyedDrawn(func(r *rand.Rand) func() int { return func() int { return r.IntN(n) } })
}

func init() {
	const hotKeys, newKeys = "one of 8 keys", "a new key"
	hot := keyedJob[int]{key: func(i int) int { return i % 8 }, producers: 1, ctx: background}
	fresh := keyedJob[int]{key: func(i int) int { return i }, producers: 1, ctx: background}
	hot.add(Case{Name: "keyed/hot-keys", Target: 1}, hotKeys)
	fresh.add(Case{Name: "keyed/new-keys", Target: 1}, newKeys)
	keyedJob[int]{keyedUniform(1000), 1, time.Microsecond, background}.add(Case{Name: "keyed/uniform/1us", Target: 1}, "one of 1000 keys")

	for _, v := range []struct {
		name             string
		producers, procs int
		ctx              func(*testing.B) context.Context
	}{
		{"producers=15", 15, 0, background},
		{"procs=1", 1, 1, background},
		{"procs=8", 7, 8, background},
		{"cancellable", 1, 0, cancellable},
		{"deep", 1, 0, deep},
	} {
		keyedJob[int]{hot.key, v.producers, 0, v.ctx}.add(Case{Name: "keyed/hot-keys/" + v.name, Procs: v.procs}, hotKeys)
		keyedJob[int]{fresh.key, v.producers, 0, v.ctx}.add(Case{Name: "keyed/new-keys/" + v.name, Procs: v.procs}, newKeys)
	}

	for _, v := range []struct {
		name    string
		keys, n int
		task    time.Duration
	}{
		{"keys=1000", 1000, 0, 0},
		{"keys=10000", 10_000, 0, 0},
		{"100us", 1000, 1000, 100 * time.Microsecond},
		{"5ms", 1000, 640, 5 * time.Millisecond},
	} {
		keyedJob[int]{keyedUniform(v.keys), 1, v.task, background}.add(Case{Name: "keyed/uniform/" + v.name, N: v.n}, fmt.Sprintf("one of %d keys", v.keys))
	}

	zipf := keyedDrawn(func(r *rand.Rand) func() uint64 { return rand.NewZipf(r, 1.1, 1, 9999).Uint64 })
	keyedJob[uint64]{zipf, 1, 0, background}.add(Case{Name: "keyed/zipf/int"}, "one of 10000 keys, by Zipf's law")
	names := keyedDrawn(func(r *rand.Rand) func() string {
		z := rand.NewZipf(r, 1.1, 1, 9999)
		return func() string { return fmt.Sprintf("account-%012d", z.Uint64()) }
	})
	keyedJob[string]{names, 1, 0, background}.add(Case{Name: "keyed/zipf/string"}, "one of 10000 string keys, by Zipf's law")

	keyedAdd(Case{
		Name: "keyed/hand-off/p99", What: "From a submit to an idle executor to the start of its task.", Metric: "p99-ns", Varied: true,
	}, func(b *testing.B, e keyedLanes[int]) {
		bulkheadHandOff(b, func(task func(context.Context)) { e.submit(context.Background(), 1, task) })
		e.drain()
	})

	live := func(maker func(n int) keyedLanes[int]) func(*testing.B) {
		return func(b *testing.B) {
			gate := make(chan struct{})
			task := func(context.Context) { <-gate }
			reportLive(b, func() func() {
				e := maker(b.N)
				for key := range b.N {
					e.submit(context.Background(), key, task)
				}
				return func() { close(gate); e.drain() }
			})
		}
	}
	add(Case{
		Name: "keyed/new-keys/memory", What: "One key has one task waiting.", N: 100_000, Metric: "live-B", Varied: true,
		Ours: live(keyedOurs[int]),
		Peers: []Peer{{"hashed lanes", live(func(n int) keyedLanes[int] {
			return keyedHashed[int](n/keyedWorkers*5/4 + 100) // room for an uneven spread
		})}},
	})
}
