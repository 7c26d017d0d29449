package bulkhead_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/semaphore"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A request is one acquisition, and what the model expects of it.
type request struct {
	n          int
	since, due time.Time // due is zero without a timeout
	cancel     context.CancelFunc
	result     <-chan outcome
	permit     *bulkhead.Permit
}

// A model is a sequential bulkhead. It checks the real one as it goes.
type model struct {
	t             *testing.T
	want          bulkhead.Stats
	maxWaiting    int
	closed        bool
	waiting, held []*request
}

func (m *model) expect(r *request, err error) {
	synctest.Wait()
	require.Len(m.t, r.result, 1, "still blocked, want %v", err)
	got := <-r.result
	require.ErrorIs(m.t, got.err, err)
	r.cancel()
	if err == nil {
		r.permit = got.permit
		m.held = append(m.held, r)
		m.want.InUse += r.n
	} else if err != context.Canceled { //nolint:errorlint // the model's own value
		m.want.Rejected++
	}
}

// end ends the waits that match.
func (m *model) end(err error, match func(*request) bool) {
	m.waiting = slices.DeleteFunc(m.waiting, func(r *request) bool {
		if !match(r) {
			return false
		}
		m.want.Waits++
		m.want.WaitTime += time.Since(r.since)
		m.expect(r, err)
		return true
	})
}

func (m *model) arrive(r *request, mayWait bool) {
	switch {
	case m.closed:
		m.expect(r, bulkhead.ErrClosed)
	case len(m.waiting) == 0 && m.want.InUse+r.n <= m.want.Limit:
		m.expect(r, nil)
	case r.n > m.want.Limit || !mayWait || len(m.waiting) == m.maxWaiting:
		m.expect(r, bulkhead.ErrFull)
	default:
		m.waiting = append(m.waiting, r)
	}
}

func (m *model) check(b *bulkhead.Bulkhead) {
	fits := true
	m.end(nil, func(r *request) bool {
		fits = fits && m.want.InUse+r.n <= m.want.Limit
		return fits
	})
	m.want.Waiting, m.want.OldestWait = len(m.waiting), 0
	if len(m.waiting) > 0 {
		m.want.OldestWait = time.Since(m.waiting[0].since)
	}
	synctest.Wait()
	require.Equal(m.t, m.want, b.Stats())
}

// pass lets d go by, stopping at each timeout on the way.
func (m *model) pass(b *bulkhead.Bulkhead, d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); m.check(b) {
		next := end
		for _, r := range m.waiting {
			if !r.due.IsZero() && r.due.Before(next) {
				next = r.due
			}
		}
		time.Sleep(time.Until(next))
		m.end(bulkhead.ErrFull, func(r *request) bool { return r.due.Equal(next) })
	}
}

func remove[T any](rng *rand.Rand, s *[]T) T {
	i := rng.IntN(len(*s))
	v := (*s)[i]
	*s = slices.Delete(*s, i, i+1)
	return v
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	for range 40 {
		synctest.Test(t, func(t *testing.T) {
			m := &model{t: t, want: bulkhead.Stats{Limit: 1 + rng.IntN(4)}, maxWaiting: 1 + rng.IntN(8)}
			b := bulkhead.New(bulkhead.Config{Limit: m.want.Limit, MaxWaiting: m.maxWaiting})
			const steps = 200
			for step := range steps {
				switch op := rng.IntN(12); {
				case step == steps-20:
					ctx, cancel := context.WithCancel(bg)
					cancel()
					require.Equal(t, m.want.InUse > 0, b.Close(ctx) != nil)
					m.closed = true
					m.end(bulkhead.ErrClosed, func(*request) bool { return true })
				case op < 5:
					ctx, cancel := context.WithCancel(bg)
					r := &request{n: 1 + rng.IntN(3), since: time.Now(), cancel: cancel}
					acquire, mayWait := func() (*bulkhead.Permit, error) { return b.AcquireN(ctx, r.n) }, true
					if op < 3 {
						// The step keeps any two timeouts from falling together.
						timeout := time.Duration(rng.IntN(8)) * time.Second
						if timeout > 0 {
							timeout += time.Duration(step + 1)
						}
						r.n, r.due, mayWait = 1, r.since.Add(timeout), timeout > 0
						acquire = func() (*bulkhead.Permit, error) { return b.TryAcquire(ctx, timeout) }
					}
					r.result = start(acquire)
					m.arrive(r, mayWait)
				case op < 8 && len(m.held) > 0:
					r := remove(rng, &m.held)
					r.permit.Release()
					r.permit.Release()
					m.want.InUse -= r.n
				case op == 8 && len(m.waiting) > 0:
					victim := m.waiting[rng.IntN(len(m.waiting))]
					victim.cancel()
					m.end(context.Canceled, func(r *request) bool { return r == victim })
				case op == 9:
					m.want.Limit = 1 + rng.IntN(4)
					b.SetLimit(m.want.Limit)
					m.end(bulkhead.ErrFull, func(r *request) bool { return r.n > m.want.Limit })
				default:
					m.pass(b, time.Second)
				}
				m.check(b)
			}
		})
	}
}

// Both are first come, first served, so the same calls must get the same answers.
func TestAgreesWithSemaphore(t *testing.T) {
	type pair struct {
		n            int
		cancel       context.CancelFunc
		ours, theirs <-chan outcome
		permit       *bulkhead.Permit
	}
	rng := testkit.Rand(t)
	synctest.Test(t, func(t *testing.T) {
		const limit = 5
		b, sem := bulkhead.New(bulkhead.Config{Limit: limit}), semaphore.NewWeighted(limit)
		var waiting, held []*pair
		for range 3000 {
			switch op := rng.IntN(8); {
			case op < 3:
				ctx, cancel := context.WithCancel(t.Context())
				p := &pair{n: 1 + rng.IntN(limit), cancel: cancel}
				p.ours = start(func() (*bulkhead.Permit, error) { return b.AcquireN(ctx, p.n) })
				p.theirs = start(func() (*bulkhead.Permit, error) { return nil, sem.Acquire(ctx, int64(p.n)) })
				waiting = append(waiting, p)
			case op == 3:
				permit, err := b.TryAcquire(bg, 0)
				require.Equal(t, sem.TryAcquire(1), err == nil)
				if err == nil {
					held = append(held, &pair{n: 1, permit: permit})
				}
			case op == 4 && len(waiting) > 0:
				waiting[rng.IntN(len(waiting))].cancel()
			case len(held) > 0:
				p := remove(rng, &held)
				p.permit.Release()
				sem.Release(int64(p.n))
			}
			synctest.Wait()
			waiting = slices.DeleteFunc(waiting, func(p *pair) bool {
				require.Equal(t, len(p.theirs), len(p.ours))
				if len(p.ours) == 0 {
					return false
				}
				got := <-p.ours
				require.Equal(t, (<-p.theirs).err, got.err)
				if p.permit = got.permit; got.err == nil {
					held = append(held, p)
				}
				return true
			})
		}
	})
}
