package guard_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A contest counts what the racing callers were told.
type contest struct {
	*subject
	won, late atomic.Int32
}

func (c *contest) offered(won bool) {
	if won {
		c.won.Add(1)
	} else {
		c.late.Add(1)
	}
}

func (s *subject) count(prefix string) (n int) {
	for _, note := range s.noted() {
		if strings.HasPrefix(note, prefix) {
			n++
		}
	}
	return n
}

func TestEndingsRace(t *testing.T) {
	type ending = testkit.Ending[*contest]
	testkit.Pairs(t, func(t *testing.T) *contest {
		c := &contest{subject: newSubject(t)}
		c.deferNote("cleanup")
		return c
	}, func(t *testing.T, c *contest) {
		_, err := c.Wait()
		assert.Equal(t, 1, c.count("deliver"))
		assert.Equal(t, 1, c.count("cleanup"))
		assert.EqualValues(t, c.late.Load(), c.count("late"))
		assert.Error(t, c.Context().Err())
		assert.Equal(t, c.Outcome() == guard.Succeeded, err == nil)
		if outcome := c.Outcome(); outcome == guard.Succeeded || outcome == guard.Failed {
			assert.EqualValues(t, 1, c.won.Load())
		} else {
			assert.Zero(t, c.won.Load())
		}
	},
		ending{Name: "Resume", Do: func(c *contest) { c.offered(c.Resume(1)) }},
		ending{Name: "Fail", Do: func(c *contest) { c.offered(c.Fail(errBoom)) }},
		ending{Name: "Cancel", Do: func(c *contest) { c.Cancel() }},
		ending{Name: "timeout", Do: func(c *contest) { c.SetTimeout(0) }},
		ending{Name: "disconnect", Do: func(c *contest) { c.end(nil) }},
	)
}

func TestDeferRacesFinishing(t *testing.T) {
	for range 5 * testkit.Rounds {
		s := newSubject(t)
		testkit.Race(func() { s.Resume(1) }, func() { s.deferNote("cleanup") })
		assert.Equal(t, []string{"deliver 1 <nil>", "cleanup"}, s.noted())
	}
}

func TestNewRacesDisconnect(t *testing.T) {
	for range 5 * testkit.Rounds {
		ctx, cancel := context.WithCancel(t.Context())
		testkit.Race(cancel, func() {
			_, err := guard.New[int](ctx, nil).Wait()
			assert.ErrorIs(t, err, guard.ErrCanceled)
		})
	}
}

func TestTimerRacesItsReplacement(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 5 * testkit.Rounds {
			s := newSubject(t)
			s.SetTimeout(time.Second)
			time.Sleep(time.Second)
			s.SetTimeout(time.Hour)
			decided := s.Outcome()
			synctest.Wait()
			assert.Equal(t, decided, s.Outcome(), "a replaced timeout finished the guard")
			if s.Resume(1) {
				assert.Same(t, guard.ErrCanceled, context.Cause(s.Context()))
			}
		}
	})
}

// A model applies the rules sequentially, and notes what a subject should.
type model struct {
	outcome  guard.Outcome
	notes    []string
	cleanups []string
	left     int // seconds until the timeout; 0 for none
	fallback bool
}

func (m *model) finish(outcome guard.Outcome, result string) bool {
	if m.outcome != guard.Pending {
		return false
	}
	slices.Reverse(m.cleanups)
	m.outcome, m.notes = outcome, slices.Concat(m.notes, []string{"deliver " + result}, m.cleanups)
	return true
}

func (m *model) offer(outcome guard.Outcome, result string) bool {
	won := m.finish(outcome, result)
	if !won {
		m.notes = append(m.notes, "late "+result)
	}
	return won
}

func (m *model) step(t *testing.T, s *subject, rng *rand.Rand) {
	switch n := rng.IntN(24); {
	case n == 0:
		require.Equal(t, m.offer(guard.Succeeded, "7 <nil>"), s.Resume(7))
	case n == 1:
		require.Equal(t, m.offer(guard.Failed, "0 boom"), s.Fail(errBoom))
	case n == 2:
		require.Equal(t, m.finish(guard.Canceled, "0 guard: canceled"), s.Cancel())
	case n == 3:
		m.finish(guard.Canceled, "0 guard: canceled: context canceled")
		s.end(nil)
	case n < 6:
		m.fallback = true
		s.OnTimeout(func() { s.Resume(-1) })
	case n < 10:
		m.left = 1 + rng.IntN(3)
		s.SetTimeout(time.Duration(m.left) * time.Second)
	case n < 16:
		s.deferNote(n)
		if m.outcome == guard.Pending {
			m.cleanups = append(m.cleanups, fmt.Sprint(n))
		} else {
			m.notes = append(m.notes, fmt.Sprint(n))
		}
	default:
		time.Sleep(time.Second)
		if m.left--; m.left == 0 && m.fallback {
			m.finish(guard.Succeeded, "-1 <nil>")
		} else if m.left == 0 {
			m.finish(guard.TimedOut, "0 guard: timed out")
		}
	}
	synctest.Wait()
	require.Equal(t, m.outcome, s.Outcome())
	require.Equal(t, m.notes, s.noted())
	require.Equal(t, m.outcome == guard.Pending, s.Context().Err() == nil)
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	synctest.Test(t, func(t *testing.T) {
		for range 500 {
			m, s := new(model), newSubject(t)
			for range 15 {
				m.step(t, s, rng)
			}
			s.Cancel()
		}
	})
}
