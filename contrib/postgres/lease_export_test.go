package postgres

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const MaxLeaseWaiters = maxLeaseWaiters

// EveryWithTTL is Every for tests that cannot wait for the default TTL.
func EveryWithTTL(pool *pgxpool.Pool, name string, interval, ttl time.Duration, fn func(context.Context) error) func(context.Context) error {
	return periodicTask{pool: pool, name: name, interval: interval, fn: fn, ttl: ttl}.serve
}

// FillQueue adds n waiters that have no goroutine.
func (l *Lease) FillQueue(n int) {
	for range n {
		_ = l.enqueue(&leaseCall{lease: l, ready: make(chan struct{})}, &l.waiters)
	}
}
