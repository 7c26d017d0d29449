package admission_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A model is a sequential controller with a fixed limit, whose queue never stands
// long enough to change its order.
type model struct {
	cfg      admission.Config
	held     []*modelCall
	queue    []*modelCall // in the order of service
	closed   bool
	rejected uint64
	decided  []*modelCall // in this step
}

type modelCall struct {
	*call
	priority admission.Priority
	expires  time.Time
	cancel   func()
	want     error
}

func (m *model) decide(k *modelCall, err error) {
	m.queue = slices.DeleteFunc(m.queue, func(other *modelCall) bool { return other == k })
	k.want, m.decided = err, append(m.decided, k)
	if err == nil {
		m.held = append(m.held, k)
	} else if !errors.Is(err, context.Canceled) {
		m.rejected++
	}
}

func (m *model) arrive(k *modelCall) {
	switch {
	case m.closed:
		m.decide(k, admission.ErrClosed)
	case len(m.held) < m.cfg.FixedLimit:
		m.decide(k, nil)
	default:
		m.queue = append(m.queue, k)
		slices.SortStableFunc(m.queue, func(a, b *modelCall) int { return int(b.priority - a.priority) })
		if len(m.queue) > m.cfg.MaxQueue {
			m.decide(m.queue[m.cfg.MaxQueue], admission.ErrOverloaded)
		}
	}
}

func (m *model) step(rng *rand.Rand, c *admission.Controller) {
	switch op := rng.IntN(200); {
	case op < 90:
		k := &modelCall{priority: admission.Priority(rng.IntN(4) - 1), expires: time.Now().Add(m.cfg.MaxWait)}
		ctx, cancel := context.WithCancel(at(k.priority))
		k.call, k.cancel = start(ctx, c), cancel
		m.arrive(k)
	case op < 150 && len(m.held) > 0:
		i := rng.IntN(len(m.held))
		m.held[i].ticket.Fail([]error{nil, errWork}[op%2])
		m.held[i].ticket.Release()
		if m.held = slices.Delete(m.held, i, i+1); len(m.queue) > 0 {
			m.decide(m.queue[0], nil)
		}
	case op < 165 && len(m.queue) > 0:
		k := m.queue[rng.IntN(len(m.queue))]
		k.cancel()
		m.decide(k, context.Canceled)
	case op < 199:
		time.Sleep(time.Duration(rng.IntN(600)) * time.Microsecond)
		for _, k := range slices.Clone(m.queue) {
			if !k.expires.After(time.Now()) {
				m.decide(k, admission.ErrOverloaded)
			}
		}
	default:
		m.close(c)
	}
}

func (m *model) close(c *admission.Controller) {
	ctx, cancel := context.WithCancel(background)
	cancel()
	_ = c.Close(ctx) // TestClose checks the error
	for m.closed = true; len(m.queue) > 0; {
		m.decide(m.queue[0], admission.ErrClosed)
	}
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	for range 40 {
		synctest.Test(t, func(t *testing.T) {
			m := &model{cfg: admission.Config{FixedLimit: 1 + rng.IntN(4), MaxQueue: 1 + rng.IntN(6), MaxWait: ms}}
			c := admission.New(m.cfg)
			defer m.close(c)
			for range 150 {
				m.step(rng, c)
				for _, k := range m.decided {
					require.False(t, k.waiting())
					require.ErrorIs(t, k.err, k.want)
					k.cancel()
				}
				m.decided = nil
				s := c.Stats()
				require.Equal(t, []any{len(m.held), len(m.queue), m.rejected}, []any{s.InFlight, s.Waiting, s.Rejected})
			}
		})
	}
}

// Whatever a self-tuning controller is fed, its counts add up, it leaves no one
// waiting beside free room, and it comes back to a sane limit.
func TestSelfTuningInvariants(t *testing.T) {
	rng := testkit.Rand(t)
	for range 4 {
		synctest.Test(t, func(t *testing.T) {
			s := newService(admission.Config{MaxQueue: 50}, 1+rng.IntN(40))
			for range 25 {
				if rng.IntN(6) == 0 {
					s.SetLimit(20 * rng.IntN(2))
				}
				w := work{takes: time.Duration(rng.Int64N(1 << (10 + rng.IntN(22)))), aside: rng.IntN(4) == 0}
				if rng.IntN(4) == 0 {
					w.err = errWork
				}
				if rng.IntN(2) == 0 {
					w.timeout = time.Duration(1+rng.IntN(500)) * ms
				}
				gap := time.Duration(rng.Int64N(1 << (12 + rng.IntN(14))))
				for range rng.IntN(150) {
					w.route, w.tenant = letters(rng.IntN(3)), letters(rng.IntN(5))
					s.send(w)
					time.Sleep(gap)
					synctest.Wait()
					st := s.Stats()
					assert.Positive(t, st.Limit)
					assert.True(t, st.Waiting == 0 || st.InFlight >= st.Limit, "%+v", st)
					assert.LessOrEqual(t, st.Waiting, 50)
					assert.EqualValues(t, s.running.Load(), st.InFlight)
				}
			}
			s.Wait()
			assert.EqualValues(t, s.refused.Load(), s.Stats().Rejected)
			s.offer(10, time.Minute, work{takes: 5 * ms})
			s.Wait()
			assert.Zero(t, s.Stats().InFlight+s.Stats().Waiting)
			assert.GreaterOrEqual(t, s.Stats().Limit, 2)
		})
	}
}

// A race is a held ticket and a waiter, and every way to end either.
type race struct {
	c      *admission.Controller
	held   *admission.Ticket
	cancel func()
	result chan error
}

func (r *race) admit(ctx context.Context) error {
	ticket, err := r.c.Admit(ctx)
	ticket.Release()
	return err
}

func TestPairsOfEndings(t *testing.T) {
	dead, cancel := context.WithCancel(background)
	cancel()
	type ending = testkit.Ending[*race]
	testkit.Pairs(t, func(t *testing.T) *race {
		r := &race{c: admission.New(admission.Config{FixedLimit: 1, MaxQueue: 1, MaxWait: time.Hour}), result: make(chan error, 1)}
		r.held = admit(t, r.c)
		ctx, cancel := context.WithCancel(background)
		r.cancel = cancel
		go func() { r.result <- r.admit(ctx) }()
		for r.c.Stats().Waiting == 0 {
			runtime.Gosched()
		}
		return r
	}, func(t *testing.T, r *race) {
		defer r.cancel()
		r.held.Release()
		err := <-r.result
		require.NoError(t, r.c.Close(background))
		s := r.c.Stats()
		assert.Zero(t, s.InFlight)
		assert.Zero(t, s.Waiting)
		if _, refused := errors.AsType[*admission.RefusedError](err); refused {
			assert.Positive(t, s.Rejected)
		} else if err != nil {
			assert.ErrorIs(t, err, context.Canceled)
		}
	},
		ending{Name: "release", Do: func(r *race) { r.held.Release() }},
		ending{Name: "fail", Do: func(r *race) { r.held.Fail(errWork) }},
		ending{Name: "cancel", Do: func(r *race) { r.cancel() }},
		ending{Name: "close", Do: func(r *race) { _ = r.c.Close(dead) }},
		ending{Name: "displace", Do: func(r *race) {
			ctx, cancel := context.WithTimeout(at(admission.High), 20*time.Microsecond)
			defer cancel()
			_ = r.admit(ctx)
		}},
	)
}

// Timers that are due at the same instant fire in random order.
func TestGrantRacesBothTimeouts(t *testing.T) {
	for range testkit.Rounds {
		synctest.Test(t, func(t *testing.T) {
			c, held := occupied(t, admission.Config{MaxWait: 50 * ms}, 0)
			ctx, cancel := context.WithTimeout(background, 50*ms)
			defer cancel()
			time.AfterFunc(50*ms, held.Release)
			first := start(ctx, c)
			time.Sleep(ms)
			second := start(background, c)

			if first.wait() == nil {
				first.ticket.Release()
			}
			require.NoError(t, second.wait(), "the place was lost")
			second.ticket.Release()
			assert.Zero(t, c.Stats().InFlight)
			assert.EqualValues(t, 2, c.Stats().Waits)
			assert.Equal(t, errors.Is(first.err, admission.ErrOverloaded), c.Stats().Rejected == 1)
		})
	}
}

// A steppedContext calls back when it is asked for its deadline or its channel,
// which Admit does just before it joins the queue and just after.
type steppedContext struct {
	context.Context
	beforeJoin, afterJoin func()
}

func (c steppedContext) Deadline() (time.Time, bool) {
	c.beforeJoin()
	return c.Context.Deadline()
}

func (c steppedContext) Done() <-chan struct{} {
	c.afterJoin()
	return c.Context.Done()
}

func TestChangesAroundJoiningTheQueue(t *testing.T) {
	noop := func() {}
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{}, 0)
		held, err := c.Admit(steppedContext{background, held.Release, noop})
		require.NoError(t, err, "room appeared")

		for range 20 { // a select picks at random
			ctx, cancel := context.WithCancel(background)
			_, err = c.Admit(steppedContext{ctx, noop, func() { held.Release(); cancel() }})
			require.ErrorIs(t, err, context.Canceled, "a cancellation beats a grant")
			held = admit(t, c)
		}

		_, err = c.Admit(steppedContext{background, func() { held.Release(); _ = c.Close(background) }, noop})
		refusal(t, err, admission.ErrClosed)
	})
}
