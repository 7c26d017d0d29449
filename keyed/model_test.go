package keyed_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

type job struct {
	key    int
	since  time.Time
	cancel context.CancelFunc
	result chan error
	exit   chan func()
	calls  atomic.Int32
	ended  bool
}

type flush struct {
	awaits []*job
	result chan error
}

// A model knows what must be accepted and what may run. Which key gets a free
// worker or free room is the executor's choice, which the model only checks.
type model struct {
	t   *testing.T
	rng *rand.Rand
	cfg keyed.Config
	e   *keyed.Executor[int]

	closed                              bool
	rejected                            uint64
	waiting, accepted, running, refused []*job
	flushes                             []flush
}

func count(jobs []*job, key int) (n int) {
	for _, j := range jobs {
		if j.key == key {
			n++
		}
	}
	return n
}

func (m *model) full(key int) bool {
	return len(m.accepted) >= m.cfg.Capacity || count(m.accepted, key) >= m.cfg.PerKey
}

func (m *model) refuse(j *job, got, want error) {
	require.ErrorIs(m.t, got, want)
	m.refused = append(m.refused, j)
	m.rejected++
}

// submit lets the workers catch up only if it has to block.
func (m *model) submit(key int) {
	ctx, cancel := context.WithCancel(m.t.Context())
	j := &job{key: key, since: time.Now(), cancel: cancel, result: make(chan error, 1), exit: make(chan func())}
	submit := func() error { return m.e.Submit(ctx, key, func(context.Context) { j.calls.Add(1); (<-j.exit)() }) }
	switch {
	case m.closed:
		m.refuse(j, submit(), keyed.ErrClosed)
	case !m.full(key):
		require.NoError(m.t, submit())
		m.accepted = append(m.accepted, j)
	case m.cfg.WhenFull == keyed.Reject:
		m.refuse(j, submit(), keyed.ErrFull)
	default:
		go func() { j.result <- submit() }()
		synctest.Wait()
		m.waiting = append(m.waiting, j)
	}
}

func (m *model) step() {
	switch op := m.rng.IntN(12); {
	case op < 3:
		for range 1 + m.rng.IntN(4) {
			m.submit(m.rng.IntN(5))
		}
	case op < 9 && len(m.running) > 0:
		j := m.running[m.rng.IntN(len(m.running))]
		j.exit <- []func(){func() {}, func() {}, func() {}, func() { panic("boom") }, runtime.Goexit}[m.rng.IntN(5)]
		j.ended = true
		m.accepted = slices.DeleteFunc(m.accepted, func(j *job) bool { return j.ended })
	case op == 9 && len(m.waiting) > 0:
		i := m.rng.IntN(len(m.waiting))
		j := m.waiting[i]
		j.cancel()
		m.refuse(j, <-j.result, context.Canceled)
		m.rejected--
		m.waiting = slices.Delete(m.waiting, i, i+1)
	case op == 10:
		f := flush{slices.Clone(m.accepted), make(chan error, 1)}
		go func() { f.result <- m.e.Flush(bg) }()
		m.flushes = append(m.flushes, f)
	default:
		time.Sleep(time.Second)
	}
}

func (m *model) close() {
	ctx, cancel := context.WithCancel(bg)
	cancel()
	require.Equal(m.t, len(m.accepted) > 0, m.e.Close(ctx) != nil)
	for _, j := range m.waiting {
		m.refuse(j, <-j.result, keyed.ErrClosed)
	}
	m.closed, m.waiting = true, nil
}

func (m *model) check() {
	synctest.Wait()
	var still []*job
	for _, j := range m.waiting {
		if len(j.result) == 0 {
			still = append(still, j)
			continue
		}
		require.NoError(m.t, <-j.result)
		require.False(m.t, m.full(j.key), "accepted beyond a bound")
		require.Zero(m.t, count(still, j.key), "overtook a waiter of its key")
		j.since = time.Now()
		m.accepted = append(m.accepted, j)
	}
	m.waiting, m.running = still, nil

	want := keyed.Stats{Waiting: len(m.waiting), Rejected: m.rejected}
	for _, j := range m.waiting {
		require.True(m.t, m.full(j.key), "waits beside free room")
		want.OldestWait = max(want.OldestWait, time.Since(j.since))
	}
	for i, j := range m.accepted {
		first := count(m.accepted[:i], j.key) == 0
		if first {
			want.Keys++
		}
		if j.calls.Load() == 0 {
			want.OldestWait = max(want.OldestWait, time.Since(j.since))
			continue
		}
		require.True(m.t, first && j.calls.Load() == 1, "ran out of turn")
		m.running = append(m.running, j)
	}
	want.Running = min(want.Keys, m.cfg.Workers)
	want.Queued = len(m.accepted) - want.Running
	require.Len(m.t, m.running, want.Running)
	require.Equal(m.t, want, m.e.Stats())

	m.flushes = slices.DeleteFunc(m.flushes, func(f flush) bool {
		due := !slices.ContainsFunc(f.awaits, func(j *job) bool { return !j.ended })
		require.Equal(m.t, due, len(f.result) == 1, "whether Flush has returned")
		return due
	})
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	testkit.CaptureLogs(t)
	for range 50 {
		synctest.Test(t, func(t *testing.T) {
			cfg := keyed.Config{Workers: 1 + rng.IntN(5), Capacity: 1 + rng.IntN(12), PerKey: 1 + rng.IntN(5)}
			if rng.IntN(3) == 0 {
				cfg.WhenFull = keyed.Reject
			}
			m := &model{t: t, rng: rng, cfg: cfg, e: keyed.New[int](cfg)}
			for step := 0; !m.closed || len(m.accepted) > 0; step++ {
				if step == 150 {
					m.close()
				} else {
					m.step()
				}
				m.check()
			}
			for _, j := range m.refused {
				require.Zero(t, j.calls.Load())
			}
		})
	}
}
