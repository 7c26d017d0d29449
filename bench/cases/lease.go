package cases

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

// A leaseLock runs a function under a lock that other pools share. Each has a
// pool of its own, and so has nothing in common with the others but the database,
// like a process.
type leaseLock func(fn func())

func init() {
	const handover = "A lease, released after 5 ms, reaches a waiter that shares only the database with the holder (99th percentile; the target is 20 ms)."
	add(Case{
		Name: "lease/handover", What: handover, N: 100, Metric: "p99-ns",
		Ours: func(b *testing.B) {
			url := migratedDatabase(b)
			leaseHandover(b, leaseOurs(b, url, 1), leaseOurs(b, url, 1))
		},
		// It does less: no renewal, no token, nothing on disk, and a connection for each waiter.
		Peers: []Peer{{"pg_advisory_lock", func(b *testing.B) {
			url := postgrestest.URL(b)
			leaseHandover(b, leaseAdvisory(b, url), leaseAdvisory(b, url))
		}}},
	}, Case{
		Name: "lease/handover/pgbouncer", What: handover, Varied: true, N: 100, Metric: "p99-ns",
		Ours: func(b *testing.B) {
			url := postgrestest.PgBouncer(b, migratedDatabase(b))
			leaseHandover(b, leaseOurs(b, url, 1), leaseOurs(b, url, 1))
		},
	}, Case{
		Name: "lease/limit", What: "Make 20 ms calls from 60 callers on three pools, ten at once.", Varied: true, N: 600, Metric: "x-ideal",
		Ours: leaseLimit,
	})
}

func leasePool(b *testing.B, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(b.Context(), url)
	check(err)
	b.Cleanup(pool.Close)
	return pool
}

func leaseOurs(b *testing.B, url string, slots int) leaseLock {
	l := postgres.NewLease(leasePool(b, url), postgres.LeaseConfig{Name: "benchmark", Slots: slots})
	b.Cleanup(func() { check(l.Close(context.Background())) })
	return func(fn func()) {
		check(l.Do(b.Context(), func(context.Context, postgres.Token) error { fn(); return nil }))
	}
}

func leaseAdvisory(b *testing.B, url string) leaseLock {
	conn, err := leasePool(b, url).Acquire(b.Context())
	check(err)
	b.Cleanup(conn.Release)
	return func(fn func()) {
		_, err := conn.Exec(b.Context(), `SELECT pg_advisory_lock(1)`)
		check(err)
		fn()
		_, err = conn.Exec(b.Context(), `SELECT pg_advisory_unlock(1)`)
		check(err)
	}
}

// leaseHandover passes a lock to and fro. It times each pass from the end of one
// function to the start of the next, whose caller is waiting by then.
func leaseHandover(b *testing.B, locks ...leaseLock) {
	const warmUp, hold = 4, 5 * time.Millisecond // the first passes make the connections
	var released atomic.Pointer[time.Time]
	released.Store(new(time.Now()))
	samples := make([]time.Duration, warmUp+b.N)
	turns := []chan struct{}{make(chan struct{}, 1), make(chan struct{}, 1)}
	turns[0] <- struct{}{}
	b.ResetTimer()
	spread(b, 2, func(id, _ int) {
		for pass := id; pass < len(samples); pass += 2 {
			<-turns[id]
			locks[id](func() {
				samples[pass] = time.Since(*released.Load())
				turns[1-id] <- struct{}{}
				time.Sleep(hold)
				released.Store(new(time.Now()))
			})
		}
	})
	b.StopTimer()
	reportP99(b, samples[warmUp:])
}

func leaseLimit(b *testing.B) {
	const slots, call = 10, 20 * time.Millisecond
	url := migratedDatabase(b)
	locks := []leaseLock{leaseOurs(b, url, slots), leaseOurs(b, url, slots), leaseOurs(b, url, slots)}
	b.ResetTimer()
	spread(b, 60, func(id, ops int) {
		for range ops {
			locks[id%len(locks)](func() { time.Sleep(call) })
		}
	})
	b.StopTimer()
	b.ReportMetric(float64(b.Elapsed())/float64(time.Duration((b.N+slots-1)/slots)*call), "x-ideal")
}
