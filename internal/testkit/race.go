// Package testkit is the harness that every package's tests share: races behind
// a start gate, seeded models, captured logs and collectability.
package testkit

import (
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

// Rounds is how often a small race is repeated in one run of the tests.
const Rounds = 200

// Race runs each actor on its own goroutine, releases them together, and waits
// for all of them. It works inside a synctest bubble.
func Race(actors ...func()) {
	var wg sync.WaitGroup
	var arrived atomic.Int64
	// The scheduler favours the goroutine started last, so vary which that is.
	for _, i := range rand.Perm(len(actors)) {
		wg.Go(func() {
			// A channel would wake the actors one by one, microseconds apart.
			arrived.Add(1)
			for spins := 0; arrived.Load() < int64(len(actors)); spins++ {
				if spins > 500 {
					runtime.Gosched()
				}
			}
			actors[i]()
		})
	}
	wg.Wait()
}

// An Ending is one way in which an operation on an S can end.
type Ending[S any] struct {
	Name string
	Do   func(S)
}

// Pairs races every pair of endings, each also against itself, [Rounds] times.
// Each round has a new S from setup, and check sees it once both have returned.
func Pairs[S any](t *testing.T, setup func(*testing.T) S, check func(*testing.T, S), endings ...Ending[S]) {
	t.Helper()
	for i, a := range endings {
		for _, b := range endings[i:] {
			t.Run(a.Name+" and "+b.Name, func(t *testing.T) {
				for round := 0; round < Rounds && !t.Failed(); round++ {
					s := setup(t)
					Race(func() { a.Do(s) }, func() { b.Do(s) })
					check(t, s)
				}
			})
		}
	}
}

// Rand returns a generator for a model test and logs its seed. The seed is
// ASYNCKIT_SEED if that is set, and otherwise 1, so that CI is repeatable.
func Rand(t testing.TB) *rand.Rand {
	t.Helper()
	seed := uint64(1)
	if s := os.Getenv("ASYNCKIT_SEED"); s != "" {
		var err error
		if seed, err = strconv.ParseUint(s, 10, 64); err != nil {
			t.Fatalf("ASYNCKIT_SEED: %v", err)
		}
	}
	t.Logf("ASYNCKIT_SEED=%d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}
