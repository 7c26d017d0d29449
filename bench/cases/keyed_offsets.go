package cases

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/asynckit/asynckit/keyed"
)

type keyedTracker interface {
	Start(int64) error
	Finish(int64)
}

// keyedQueueAndSet is the hand-written tracker: the started offsets in order,
// whose first is the position, and a set of the finished ones among them.
type keyedQueueAndSet struct {
	mu       sync.Mutex
	started  []int64
	finished map[int64]bool
}

func (t *keyedQueueAndSet) Start(offset int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.started = append(t.started, offset)
	return nil
}

func (t *keyedQueueAndSet) Finish(offset int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.finished[offset] = true
	for len(t.started) > 0 && t.finished[t.started[0]] {
		delete(t.finished, t.started[0])
		t.started = t.started[1:]
	}
}

func keyedAddOffsets(c Case, bench func(*testing.B, keyedTracker)) {
	c.Ours = func(b *testing.B) { bench(b, new(keyed.Offsets)) }
	c.Peers = []Peer{{"queue and set", func(b *testing.B) { bench(b, &keyedQueueAndSet{finished: map[int64]bool{}}) }}}
	add(c)
}

func init() {
	for _, v := range []struct {
		name         string
		window, step int
	}{{"", 1000, 1}, {"/10x", 10_000, 1}, {"/gaps", 1000, 3}} {
		keyedAddOffsets(Case{
			Name: "keyed/offsets" + v.name, Varied: v.name != "",
			What: fmt.Sprintf("Start an offset and finish it, in random order within a batch of %d.", v.window),
		}, func(b *testing.B, o keyedTracker) {
			order := rand.New(rand.NewPCG(1, 2)).Perm(v.window)
			b.ResetTimer()
			for base := 0; base < b.N; base += v.window {
				n := min(v.window, b.N-base)
				for i := range n {
					check(o.Start(int64((base + i) * v.step)))
				}
				for _, i := range order {
					if i < n {
						o.Finish(int64((base + i) * v.step))
					}
				}
			}
		})
	}

	for name, every := range map[string]int{"memory": 1, "memory-sparse": 100} {
		keyedAddOffsets(Case{
			Name: "keyed/offsets/" + name, N: 10_000, Metric: "live-B", Varied: true,
			What: fmt.Sprintf("One offset in every %d stays unfinished.", every),
		}, func(b *testing.B, o keyedTracker) {
			reportLive(b, func() func() {
				for i := range b.N * every {
					check(o.Start(int64(i)))
					if i%every != 0 {
						o.Finish(int64(i))
					}
				}
				return func() { o.Finish(0) }
			})
		})
	}
}
