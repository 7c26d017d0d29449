package breaker_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A model is a breaker with no lock, no fast path and no running totals.
type model struct {
	cfg     breaker.Config
	stats   breaker.Stats
	changes []breaker.State
	window  []*modelCall
	running []*modelCall
	since   time.Time
	forced  bool
	good    int
}

type modelCall struct {
	began        time.Time
	stale, holds bool
	failed, slow bool
	end          func(error)
}

func (m *model) enter(to breaker.State) {
	if to != m.stats.State {
		m.changes = append(m.changes, to)
		if to == breaker.Open {
			m.stats.Opened++
		}
	}
	if to == breaker.Closed {
		m.window = nil
	}
	m.stats.State, m.since, m.forced, m.good = to, time.Now(), false, 0
	for _, c := range m.running {
		c.stale, c.holds = true, false
	}
}

func (m *model) look() breaker.Stats {
	if m.stats.State == breaker.Open && !m.forced && time.Since(m.since) >= m.cfg.OpenFor {
		m.enter(breaker.HalfOpen)
	}
	return m.count()
}

// tick does on time what the breaker does when it is next used.
func (m *model) tick() {
	for _, c := range m.running {
		if !c.stale && time.Since(c.began) == m.cfg.SlowCall {
			c.slow = true
			m.record(c)
		}
	}
}

func (m *model) count() breaker.Stats {
	m.stats.Calls, m.stats.Failures, m.stats.Slow = len(m.window), 0, 0
	for _, o := range m.window {
		if o.failed {
			m.stats.Failures++
		}
		if o.slow {
			m.stats.Slow++
		}
	}
	return m.stats
}

func (m *model) admits() bool {
	state, slots := m.look().State, 0
	for _, c := range m.running {
		if c.holds && time.Since(c.began) < m.cfg.ProbeTimeout {
			slots++
		}
	}
	return state == breaker.Closed || state == breaker.HalfOpen && slots < m.cfg.Probes
}

func (m *model) record(c *modelCall) {
	switch {
	case m.stats.State == breaker.Closed:
		if !slices.Contains(m.window, c) {
			m.window = append(m.window, c)
		}
		m.window = m.window[max(len(m.window)-m.cfg.Window, 0):]
		if s := m.count(); s.Calls >= m.cfg.MinCalls && (2*s.Failures >= s.Calls || 4*s.Slow >= 3*s.Calls) {
			m.enter(breaker.Open)
		}
	case c.failed || c.slow:
		m.enter(breaker.Open)
	default:
		if m.good++; m.good == m.cfg.Probes {
			m.enter(breaker.Closed)
		}
	}
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	bubble(t, "random operations", func(t *testing.T) {
		for range 40 {
			var changes []breaker.State
			m := &model{cfg: breaker.Config{
				Window: 3 + rng.IntN(5), MinCalls: 1 + rng.IntN(3), Probes: 1 + rng.IntN(3),
				SlowCall: 4 * time.Second, SlowRate: 0.75, OpenFor: 2 * time.Second, ProbeTimeout: 3 * time.Second,
				OnStateChange: func(_, to breaker.State) { changes = append(changes, to) },
			}}
			b := breaker.New(m.cfg)
			endings := append(make([]error, rng.IntN(20)), nil, errDown, errPanic, errGoexit, context.Canceled)
			for range 400 {
				switch op := rng.IntN(100); {
				case op < 42:
					end := begin(b)
					require.Equal(t, m.admits(), end != nil)
					if end == nil {
						m.stats.Rejected++
					} else {
						m.running = append(m.running, &modelCall{began: time.Now(), holds: m.stats.State == breaker.HalfOpen, end: end})
					}
				case op < 82 && len(m.running) > 0:
					i, err := rng.IntN(len(m.running)), endings[rng.IntN(len(endings))]
					c := m.running[i]
					m.running = slices.Delete(m.running, i, i+1)
					c.end(err)
					if !c.stale && !errors.Is(err, context.Canceled) && (err != nil || !c.slow) {
						c.failed, c.slow = err != nil, c.slow && slices.Contains(m.window, c)
						m.record(c)
					}
				case op < 97:
					time.Sleep(time.Second)
					m.tick()
					if rng.IntN(2) == 0 {
						continue // the breaker has yet to notice
					}
					require.Equal(t, m.look(), b.Stats())
				case op < 98:
					b.ForceOpen()
					m.enter(breaker.Open)
					m.forced = true
				default:
					b.Reset()
					m.enter(breaker.Closed)
				}
				if rng.IntN(2) == 0 { // looking can itself end the open state
					require.Equal(t, m.look(), b.Stats())
					require.Equal(t, m.stats.State, b.State())
				}
				require.Equal(t, m.changes, changes)
				m.changes, changes = nil, nil
			}
			for _, c := range m.running {
				c.end(nil)
			}
		}
	})
}
