package postgres_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
)

func TestTokenCheckKeepsTheSlotUntilTheTransactionEnds(t *testing.T) {
	pool, ctx := leaseDB(t), t.Context()
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	tx, err := pool.Begin(ctx)
	require.NoError(t, err)
	defer tx.Rollback(ctx) //nolint:errcheck // for a test that fails
	require.NoError(t, h.token.Check(ctx, tx))

	require.NoError(t, h.release())
	next := askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	awaitLeaseQueue(t, pool, 1)
	next.staysWaiting(200 * time.Millisecond)
	assert.Equal(t, postgres.ErrLeaseLost, h.token.Check(ctx, tx), "the function has returned")
	assert.Equal(t, postgres.ErrLeaseLost, postgres.Token{Number: h.token.Number}.Check(ctx, tx))

	require.NoError(t, tx.Commit(ctx))
	receive(t, next.started)
}

func TestTokenCheckHoldsUpNoRenewal(t *testing.T) {
	pool, ctx := leaseDB(t), t.Context()
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{TTL: shortLease}))
	next := askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	// The second check sees a snapshot in which the slot has expired.
	err := pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.Serializable}, func(tx pgx.Tx) error {
		require.NoError(t, h.token.Check(ctx, tx))
		_, err := tx.Exec(ctx, `SELECT pg_sleep($1)`, 1.1*shortLease.Seconds())
		require.NoError(t, err)
		return h.token.Check(ctx, tx)
	})
	require.NoError(t, err)
	next.staysWaiting(50 * time.Millisecond)
	assert.NoError(t, h.release())
}

func TestTokenCheckLimitsIdleTimeForItsTransactionOnly(t *testing.T) {
	pool, ctx := leaseDB(t), t.Context()
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{TTL: time.Minute}))
	conn, err := pool.Acquire(ctx)
	require.NoError(t, err)
	defer conn.Release()
	limit := func() (s string) {
		require.NoError(t, conn.QueryRow(ctx, `SHOW idle_in_transaction_session_timeout`).Scan(&s))
		return s
	}
	for session, want := range map[string]string{"0": "1min", "1d": "1min", "30s": "30s", "20500ms": "20500ms"} {
		_, err := conn.Exec(ctx, `SELECT set_config('idle_in_transaction_session_timeout', $1, false)`, session)
		require.NoError(t, err)
		require.NoError(t, pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			err := h.token.Check(ctx, tx)
			assert.Equal(t, want, limit())
			return err
		}))
		assert.Equal(t, session, limit())
	}

	err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{AccessMode: pgx.ReadOnly}, func(tx pgx.Tx) error { return h.token.Check(ctx, tx) })
	assert.ErrorContains(t, err, "read-only")
	assert.NotErrorIs(t, err, postgres.ErrLeaseLost)
}

// The database has the last word, as when its clock jumps ahead.
func TestLeaseThatTheDatabaseExpiresIsLost(t *testing.T) {
	pool := leaseDB(t)
	unaware := holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	exec(t, pool, `UPDATE asynckit.lease_grant SET expires_at = now()`)
	l := newLease(t, pool, postgres.LeaseConfig{TTL: 5 * time.Second})
	err := l.Do(t.Context(), func(ctx context.Context, _ postgres.Token) error {
		assert.Equal(t, postgres.ErrLeaseLost, checkLease(ctx, pool, unaware.token))

		exec(t, pool, `UPDATE asynckit.lease_grant SET expires_at = now()`)
		start := time.Now()
		receive(t, ctx.Done())
		assert.Less(t, time.Since(start), 3*time.Second, "the next renewal tells")
		assert.Equal(t, postgres.ErrLeaseLost, context.Cause(ctx))
		assert.Zero(t, l.Stats().Held)
		return ctx.Err()
	})
	assert.ErrorIs(t, err, postgres.ErrLeaseLost)
	assert.ErrorIs(t, err, context.Canceled)
	assert.EqualValues(t, 1, l.Stats().Lost)
}
