package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/fault"
)

func TestLeaseRejectsBadSettings(t *testing.T) {
	pool := poolWith(t, "host=/nowhere")
	for field, cfg := range map[string]postgres.LeaseConfig{
		"Name must have 1 to 1024 bytes, got 0":    {},
		"Name must have 1 to 1024 bytes, got 1025": {Name: strings.Repeat("n", 1025)},
		"Slots must not be negative, got -1":       {Name: "n", Slots: -1},
		"TTL must be at least 10ms, got 15ns":      {Name: "n", TTL: 15},
		"TTL must be at least 10ms, got -1s":       {Name: "n", TTL: -time.Second},
	} {
		assert.PanicsWithValue(t, "postgres: LeaseConfig."+field, func() { postgres.NewLease(pool, cfg) })
	}
	assert.Panics(t, func() { postgres.NewLease(nil, postgres.LeaseConfig{Name: "n"}) })
	assert.Panics(t, func() { _ = newLease(t, pool, postgres.LeaseConfig{}).Do(t.Context(), nil) })
}

func TestLeaseIsReleasedHoweverTheFunctionEnds(t *testing.T) {
	pool := leaseDB(t)
	cfg := postgres.LeaseConfig{Name: "any bytes: \x00\xff'; --"}
	l, other := newLease(t, pool, cfg), newLease(t, pool, cfg)
	boom := errors.New("boom")
	var last int64
	for name, end := range map[string]func() error{
		"return": func() error { return nil },
		"error":  func() error { return boom },
		"panic":  func() error { panic(boom) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		var got any
		var wg sync.WaitGroup
		wg.Go(func() {
			defer func() {
				if value := recover(); value != nil {
					got = value
				}
			}()
			got = l.Do(t.Context(), func(ctx context.Context, token postgres.Token) error {
				assert.Greater(t, token.Number, last)
				last = token.Number
				assert.ErrorIs(t, other.TryDo(ctx, useLease), postgres.ErrHeld)
				return end()
			})
		})
		wg.Wait()
		assert.Equal(t, map[string]any{"error": boom, "panic": boom}[name], got, name)
		require.NoError(t, other.TryDo(t.Context(), useLease), name)
	}
	assert.Zero(t, query[int](t, pool, `SELECT count(*) FROM asynckit.lease_grant`))
}

func TestLeaseSlotsAreSharedByName(t *testing.T) {
	pool := leaseDB(t)
	a, b := newLease(t, pool, postgres.LeaseConfig{Slots: 3}), newLease(t, pool, postgres.LeaseConfig{Slots: 3})
	first, _, _ := holdLease(t, a), holdLease(t, a), holdLease(t, b)

	err := b.TryDo(t.Context(), useLease)
	require.ErrorIs(t, err, postgres.ErrHeld)
	refused, _ := errors.AsType[*fault.RefusedError](err)
	assert.Equal(t, "test", refused.Name)
	assert.NoError(t, newLease(t, pool, postgres.LeaseConfig{Name: "other"}).TryDo(t.Context(), useLease))

	// During a deploy that changes Slots, each process keeps to its own number.
	fewer := askLease(t, newLease(t, pool, postgres.LeaseConfig{Slots: 2}))
	awaitLeaseQueue(t, pool, 1)
	require.NoError(t, first.release())
	assert.NoError(t, b.TryDo(t.Context(), useLease))
	fewer.staysWaiting(50 * time.Millisecond)
}

func TestLeaseServesWaitersInOrderOfArrival(t *testing.T) {
	pool := leaseDB(t)
	a, b, c := newLease(t, pool, postgres.LeaseConfig{}), newLease(t, pool, postgres.LeaseConfig{}), newLease(t, pool, postgres.LeaseConfig{})
	current := holdLease(t, a)
	var queue []*holder
	for _, l := range []*postgres.Lease{c, a, b, b, c, a} {
		before := l.Stats().Waiting
		queue = append(queue, askLease(t, l))
		eventually(t, "the call to wait", func() bool { return l.Stats().Waiting > before })
		time.Sleep(100 * time.Millisecond) // the order across processes is only as exact as a round trip
	}
	awaitLeaseQueue(t, pool, 2)
	for _, next := range queue {
		require.NoError(t, current.release())
		assert.ErrorIs(t, newLease(t, pool, postgres.LeaseConfig{}).TryDo(t.Context(), useLease), postgres.ErrHeld, "TryDo overtook a waiter")
		receive(t, next.started)
		assert.Greater(t, next.token.Number, current.token.Number)
		current = next
	}
}

func TestLeaseWaitersAreNotified(t *testing.T) {
	pool := leaseDB(t)
	needSessions(t, pool)
	leases := []*postgres.Lease{newLease(t, pool, postgres.LeaseConfig{}), newLease(t, poolWith(t, pool.Config().ConnString()), postgres.LeaseConfig{})}
	current := holdLease(t, leases[0])
	// A waiter that listens asks only once a second, so without notifications
	// no handover here would be quick. One is enough on a busy machine.
	quickest := time.Hour
	for i := range 8 {
		next := askLease(t, leases[1-i%2])
		awaitLeaseQueue(t, pool, 1)
		next.staysWaiting(50 * time.Millisecond)
		start := time.Now()
		current.finish()
		receive(t, next.started)
		quickest, current = min(quickest, time.Since(start)), next
	}
	assert.Less(t, quickest, 150*time.Millisecond)
	assert.NotZero(t, query[int](t, pool, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'`))
}

func TestLeaseCallerLeaves(t *testing.T) {
	pool := leaseDB(t)
	a, b := newLease(t, pool, postgres.LeaseConfig{}), newLease(t, pool, postgres.LeaseConfig{})
	dead, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, context.Canceled, a.Do(dead, useLease))
	assert.Equal(t, context.Canceled, a.TryDo(dead, useLease))
	assert.Zero(t, a.Stats().Granted)

	h, waiter := holdLease(t, a), askLease(t, b)
	awaitLeaseQueue(t, pool, 1)
	waiter.cancel()
	assert.Equal(t, context.Canceled, receive(t, waiter.result))
	awaitLeaseQueue(t, pool, 0)

	// A function that was cancelled keeps its slot until it returns.
	h.cancel()
	receive(t, h.ctx.Done())
	assert.ErrorIs(t, b.TryDo(t.Context(), useLease), postgres.ErrHeld)
	require.NoError(t, h.release())

	// Callers that leave just as they are granted a slot must not take it with them.
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 100 {
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*30*time.Microsecond)
				if err := a.Do(ctx, useLease); err != nil {
					assert.ErrorIs(t, err, context.DeadlineExceeded)
				}
				cancel()
			}
		})
	}
	wg.Wait()
	holdLease(t, b)
}

func TestLeaseClose(t *testing.T) {
	pool := leaseDB(t)
	l := newLease(t, pool, postgres.LeaseConfig{Slots: 2})
	holdLease(t, newLease(t, pool, postgres.LeaseConfig{Slots: 2}))
	h, waiter := holdLease(t, l), askLease(t, l)
	awaitLeaseQueue(t, pool, 1)

	patient, giveUp := context.WithCancel(t.Context())
	closed := make(chan error, 1)
	go func() { closed <- l.Close(patient) }()
	assert.ErrorIs(t, receive(t, waiter.result), postgres.ErrClosed)
	assert.ErrorIs(t, l.TryDo(t.Context(), useLease), postgres.ErrClosed)
	awaitLeaseQueue(t, pool, 0)

	hasty, cancel := context.WithCancelCause(t.Context())
	cancel(fault.Timeout("no time"))
	err := l.Close(hasty)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "1 unfinished")
	assert.NoError(t, h.ctx.Err(), "another Close still waits")

	giveUp()
	assert.ErrorIs(t, receive(t, closed), context.Canceled)
	assert.ErrorContains(t, context.Cause(h.ctx), "closed")

	h.finish()
	require.NoError(t, l.Close(t.Context()))
	assert.Equal(t, 1, query[int](t, pool, `SELECT count(*) FROM asynckit.lease_grant`))
	assert.NoError(t, l.Close(hasty))
}

func TestLeaseQueueIsBounded(t *testing.T) {
	l := newLease(t, leaseDB(t), postgres.LeaseConfig{})
	holdLease(t, l)
	l.FillQueue(postgres.MaxLeaseWaiters)
	assert.ErrorIs(t, l.Do(t.Context(), useLease), postgres.ErrHeld)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Error(t, l.Close(ended))
	assert.EqualValues(t, postgres.MaxLeaseWaiters+1, l.Stats().Rejected)
}

func TestLeaseWithoutTheSchema(t *testing.T) {
	t.Parallel()
	pool := postgrestest.Pool(t)
	l := newLease(t, pool, postgres.LeaseConfig{})
	assert.ErrorContains(t, l.Do(t.Context(), useLease), "call Migrate first")
	assert.ErrorContains(t, l.TryDo(t.Context(), useLease), "call Migrate first")
	task := postgres.Every(pool, "task", time.Hour, func(context.Context) error { return nil })
	assert.ErrorContains(t, task(t.Context()), "call Migrate first")

	require.NoError(t, postgres.Migrate(t.Context(), pool))
	assert.NoError(t, l.Do(t.Context(), useLease))
}

func TestLeaseStatsAndMetrics(t *testing.T) {
	l := newLease(t, leaseDB(t), postgres.LeaseConfig{Name: "bank", Slots: 2})
	holdLease(t, l)
	holdLease(t, l)
	for range 3 {
		askLease(t, l)
	}
	assert.ErrorIs(t, l.TryDo(t.Context(), useLease), postgres.ErrHeld)
	eventually(t, "the waiters", func() bool { return l.Stats().Waiting == 3 })

	s := l.Stats()
	assert.Positive(t, s.OldestWait)
	assert.Positive(t, s.WaitTime)
	assert.Equal(t, postgres.LeaseStats{Name: "bank", Slots: 2, Held: 2, Waiting: 3, Granted: 2, Rejected: 1, OldestWait: s.OldestWait, WaitTime: s.WaitTime}, s)

	snapshot, values := l.Metrics(), map[string]float64{}
	for _, m := range snapshot.Metrics {
		values[m.Name] = m.Points[0].Value
	}
	assert.Equal(t, "lease bank", fmt.Sprint(snapshot.Kind, " ", snapshot.Name))
	assert.GreaterOrEqual(t, values["oldest_wait"], s.OldestWait.Seconds())
	delete(values, "oldest_wait")
	assert.Equal(t, map[string]float64{
		"slots": 2, "held": 2, "waiting": 3, "granted": 2, "wait.time": s.WaitTime.Seconds(), "rejected": 1, "lost": 0, "failures": 0,
	}, values)
}

func BenchmarkLease(b *testing.B) {
	pool := migrated(b)
	for _, callers := range []int{1, 64} {
		b.Run(fmt.Sprint(callers, " callers"), func(b *testing.B) {
			l := newLease(b, pool, postgres.LeaseConfig{Slots: 10})
			var wg sync.WaitGroup
			for caller := range callers {
				wg.Go(func() {
					for i := caller; i < b.N; i += callers {
						assert.NoError(b, l.Do(b.Context(), useLease))
					}
				})
			}
			wg.Wait()
		})
	}
}
