package future_test

import (
	"errors"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A twin is a real future beside the state that the rules say it must have.
type twin struct {
	real     intFuture
	promise  intPromise // nil for a stage
	value    int
	err      error // ErrPending until it settles
	pinned   bool
	shield   bool
	claims   []claim // on this future
	sources  []*twin // claimed by it
	deadline time.Time
}

type claim struct {
	by   *twin
	fire func()
}

// A model applies the rules sequentially, with slices and recursion.
type model struct {
	rng     *rand.Rand
	twins   []*twin
	due     []claim
	actions atomic.Int32 // of WhenComplete, that really ran
	watched []*twin
}

func (w *twin) pending() bool { return errors.Is(w.err, future.ErrPending) }

func (m *model) settle(w *twin, v int, err, reason error) bool {
	if !w.pending() {
		return false
	}
	w.value, w.err = v*times(err == nil), err
	m.release(w, reason)
	m.due = append(m.due, w.claims...)
	return true
}

func (m *model) release(w *twin, reason error) {
	for _, source := range w.sources {
		if !source.pending() {
			continue
		}
		i := slices.IndexFunc(source.claims, func(c claim) bool { return c.by == w })
		source.claims = slices.Delete(source.claims, i, i+1)
		if len(source.claims) == 0 && !source.pinned && !w.shield {
			m.settle(source, 0, reason, reason)
		}
	}
	w.sources = nil
}

// follow calls fire for each source as it settles, while w is pending.
func (m *model) follow(w *twin, fire func(source *twin), sources ...*twin) {
	for _, source := range sources {
		if source.pending() {
			source.claims = append(source.claims, claim{w, func() { fire(source) }})
			w.sources = append(w.sources, source)
		}
	}
	for _, source := range slices.DeleteFunc(slices.Clone(sources), (*twin).pending) {
		if w.pending() {
			fire(source)
		}
	}
}

func (m *model) pick() *twin { return m.twins[len(m.twins)-1-m.rng.IntN(min(len(m.twins), 8))] }

func (m *model) addStage() {
	a, b, w := m.pick(), m.pick(), &twin{err: future.ErrPending}
	m.twins = append(m.twins, w)
	end := func(v int, err error) { m.settle(w, v, err, future.ErrCanceled) }
	relay := func(s *twin) { end(s.value, s.err) }
	seen := 0

	switch m.rng.IntN(9) {
	case 0:
		w.real = future.Then(a.real, inc)
		m.follow(w, func(s *twin) { end(s.value+1, s.err) }, a)
	case 1:
		w.real = a.real.Recover(func(error) (int, error) { return 0, nil })
		m.follow(w, func(s *twin) { end(s.value, nil) }, a)
	case 2:
		w.real = a.real.WhenComplete(func(int, error) { m.actions.Add(1) })
		m.watched = append(m.watched, w)
		m.follow(w, relay, a)
	case 3:
		w.real, w.shield = a.real.Shield(), true
		m.follow(w, relay, a)
	case 4:
		// The nanoseconds keep any two deadlines apart.
		d := time.Duration(1+m.rng.IntN(3))*time.Second - time.Duration(len(m.twins))
		w.real, w.deadline = a.real.OrTimeout(d), time.Now().Add(d)
		m.follow(w, relay, a)
	case 5:
		w.real = future.Compose(a.real, func(int) intFuture { return b.real })
		m.follow(w, func(s *twin) {
			if s.err != nil {
				relay(s)
			} else {
				m.follow(w, relay, b)
			}
		}, a)
	case 6:
		w.real = future.Race(a.real, b.real)
		m.follow(w, relay, a, b)
	case 7:
		w.real = future.Combine(a.real, b.real, add)
		m.follow(w, func(s *twin) {
			if seen++; s.err != nil || seen == 2 {
				end(a.value+b.value, s.err)
			}
		}, a, b)
	case 8:
		w.real = future.Any(a.real, b.real)
		m.follow(w, func(s *twin) {
			if seen++; s.err == nil {
				relay(s)
			} else if seen == 2 {
				end(0, errors.Join(a.err, b.err))
			}
		}, a, b)
	}
}

func (m *model) addPromise() {
	p, f := pending()
	m.twins = append(m.twins, &twin{real: f, promise: p, err: future.ErrPending})
}

func (m *model) runDue() {
	for ; len(m.due) > 0; m.due = m.due[1:] {
		if m.due[0].by.pending() {
			m.due[0].fire()
		}
	}
}

func (m *model) tick() {
	pass(time.Second)
	byDeadline := func(a, b *twin) int { return a.deadline.Compare(b.deadline) }
	for _, w := range slices.SortedFunc(slices.Values(m.twins), byDeadline) {
		if !w.deadline.IsZero() && !w.deadline.After(time.Now()) {
			m.settle(w, 0, future.ErrTimeout, future.ErrTimeout)
			m.runDue()
		}
	}
}

func (m *model) step(t *testing.T) {
	w := m.twins[m.rng.IntN(len(m.twins))]
	switch n := m.rng.IntN(24); {
	case n < 4:
		m.addPromise()
	case n < 8 && w.promise != nil:
		require.Equal(t, m.settle(w, n, nil, nil), w.promise.Complete(n))
	case n == 8 && w.promise != nil:
		require.Equal(t, m.settle(w, 0, errBoom, nil), w.promise.Fail(errBoom))
	case n == 9:
		require.Equal(t, m.settle(w, 0, future.ErrCanceled, future.ErrCanceled), w.real.Cancel())
	case n == 10:
		w.pinned = true
		w.real.Done()
	case n == 11:
		m.tick()
	default:
		m.addStage()
	}
	m.runDue()

	for i, w := range m.twins {
		if v, err := w.real.Result(); v != w.value || (err == nil) != (w.err == nil) || err != nil && err.Error() != w.err.Error() {
			t.Fatalf("future %d has %v, %v; want %v, %v", i, v, err, w.value, w.err)
		}
	}
	require.Len(t, slices.DeleteFunc(slices.Clone(m.watched), (*twin).pending), int(m.actions.Load()))
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	synctest.Test(t, func(t *testing.T) {
		for range 300 {
			m := &model{rng: rng}
			m.addPromise()
			m.addPromise()
			for range 40 {
				m.step(t)
			}
			pass(time.Minute)
		}
	})
}
