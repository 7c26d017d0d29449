package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/fault"
)

func TestLeaseSurvivesARestartOfTheDatabase(t *testing.T) {
	t.Parallel()
	server := postgrestest.NewServer(t)
	pool := poolWith(t, server.URL())
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	next := askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	awaitLeaseQueue(t, pool, 1)
	other := newLease(t, pool, postgres.LeaseConfig{Name: "other"})
	finishing := holdLease(t, other)

	server.Stop()
	assert.NoError(t, finishing.release(), "the work was done under the lease")
	err := other.TryDo(t.Context(), useLease)
	assert.ErrorAs(t, err, new(*fault.RefusedError))
	assert.NotErrorIs(t, err, postgres.ErrHeld)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	err = other.Do(ctx, useLease)
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "failed to connect")
	assert.NotZero(t, other.Stats().Failures)

	server.Start()
	holdLease(t, newLease(t, pool, postgres.LeaseConfig{Name: "other"})) // the release was made up for
	next.staysWaiting(50 * time.Millisecond)
	pool.Reset()
	require.NoError(t, checkLease(h.ctx, pool, h.token))
	require.NoError(t, h.release())
	receive(t, next.started)
	assert.Greater(t, next.token.Number, finishing.token.Number)
}

func TestLeaseIsRenewedOverANewConnection(t *testing.T) {
	pool := leaseDB(t)
	network := newRelay(t, pool)
	l := newLease(t, poolWith(t, network.url), postgres.LeaseConfig{TTL: 3 * time.Second})
	h := holdLease(t, l)
	expiry := func() time.Time { return query[time.Time](t, pool, `SELECT expires_at FROM asynckit.lease_grant`) }
	network.cutOpenConnections()
	eventually(t, "a renewal to fail", func() bool { return l.Stats().Failures > 0 })
	before := expiry()
	eventually(t, "the next to succeed", func() bool { return expiry().After(before) || h.ctx.Err() != nil })
	assert.NoError(t, h.release())
}

func TestLeaseThatIsCutOffEndsBeforeItsSuccessorStarts(t *testing.T) {
	pool := leaseDB(t)
	network := newRelay(t, pool)
	l := newLease(t, poolWith(t, network.url), postgres.LeaseConfig{TTL: shortLease, Slots: 2})
	holdLease(t, newLease(t, pool, postgres.LeaseConfig{Slots: 2}))
	h := holdLease(t, l)
	next := askLease(t, newLease(t, pool, postgres.LeaseConfig{Slots: 2}))
	network.cutOff()

	err := l.TryDo(t.Context(), useLease)
	assert.ErrorAs(t, err, new(*fault.RefusedError))
	assert.False(t, errors.Is(err, postgres.ErrHeld) || fault.IsTimeout(err), "%v", err)

	receive(t, next.started)
	assert.Equal(t, postgres.ErrLeaseLost, context.Cause(h.ctx))
	assert.Equal(t, postgres.ErrLeaseLost, checkLease(t.Context(), pool, h.token))
	assert.Equal(t, postgres.ErrLeaseLost, h.release())

	network.heal()
	again := askLease(t, l)
	require.NoError(t, next.release())
	receive(t, again.started)
}

func TestLeaseGrantWhoseReplyIsLostIsNotKept(t *testing.T) {
	pool := leaseDB(t)
	network := newRelay(t, pool)
	l := newLease(t, poolWith(t, network.url), postgres.LeaseConfig{Slots: 2})
	holdLease(t, l)
	network.dropNext.Store(true)
	assert.NoError(t, l.TryDo(t.Context(), useLease))
	assert.False(t, network.dropNext.Load())
	assert.Equal(t, 1, query[int](t, pool, `SELECT count(*) FROM asynckit.lease_grant`))
}

func TestLeaseStatementThatArrivesLateReleasesNothingNewer(t *testing.T) {
	pool := leaseDB(t)
	holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	var owner, round int64
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT owner, round FROM asynckit.lease_grant`).Scan(&owner, &round))
	const holdsNothing = `CALL asynckit.lease_sync('test', 0, $1, $2, 1, '1h', '{}', '{}', '{}', 0, '1s', '1s')`
	exec(t, pool, holdsNothing, owner, round-1)
	assert.Equal(t, 1, query[int](t, pool, `SELECT count(*) FROM asynckit.lease_grant`))
	exec(t, pool, holdsNothing, owner, round+1)
	assert.Zero(t, query[int](t, pool, `SELECT count(*) FROM asynckit.lease_grant`))
}

func TestLeaseGrantThatArrivesTooLateIsNotUsed(t *testing.T) {
	pool := leaseDB(t)
	exec(t, pool, `
		CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NEW; END';
		CREATE TRIGGER slow BEFORE INSERT ON asynckit.lease_grant FOR EACH ROW WHEN (NEW.number = 1) EXECUTE FUNCTION slow()`)
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{TTL: 300 * time.Millisecond}))
	assert.Greater(t, h.token.Number, int64(1))
}

func TestLeaseListensAgainAfterItsConnectionBreaks(t *testing.T) {
	pool := leaseDB(t)
	needSessions(t, pool)
	holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	var pid int
	for range 2 {
		eventually(t, "a new listener", func() bool {
			return pool.QueryRow(t.Context(), `
				SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%' AND pid <> $1`, pid).Scan(&pid) == nil
		})
		exec(t, pool, `SELECT pg_terminate_backend($1)`, pid)
	}
}

func TestLeaseThatIsLostIsNotReleasedUnderItsFunction(t *testing.T) {
	pool := leaseDB(t)
	network := newRelay(t, pool)
	l := newLease(t, poolWith(t, network.url), postgres.LeaseConfig{TTL: shortLease, Slots: 2})
	h := holdLease(t, l)
	network.cutOff()
	receive(t, h.ctx.Done())
	// This stretches the time between the loss and the expiry.
	exec(t, pool, `UPDATE asynckit.lease_grant SET expires_at = 'infinity'`)
	network.heal()
	require.NoError(t, l.Do(t.Context(), useLease))

	const kept = `SELECT EXISTS (SELECT FROM asynckit.lease_grant WHERE expires_at = 'infinity')`
	assert.True(t, query[bool](t, pool, kept))
	assert.Equal(t, postgres.ErrLeaseLost, h.release())
	eventually(t, "the release", func() bool { return !query[bool](t, pool, kept) })
}

func TestLeaseWaiterBehindADeadOneDoesNotWaitForItsHeartbeat(t *testing.T) {
	pool := leaseDB(t)
	leases := []*postgres.Lease{newLease(t, pool, postgres.LeaseConfig{}), newLease(t, pool, postgres.LeaseConfig{})}
	current := holdLease(t, leases[0])
	for try := 0; ; try++ { // a busy machine may need several
		require.Less(t, try, 6, "no handover was quick")
		exec(t, pool, `INSERT INTO asynckit.lease_waiter VALUES ('test', -1, 1, '{-infinity}', '200ms', false, 'infinity')`)
		start := time.Now()
		next := askLease(t, leases[1-try%2])
		awaitLeaseQueue(t, pool, 2)
		next.staysWaiting(100 * time.Millisecond)
		current.finish()
		receive(t, next.started)
		if current = next; time.Since(start) < time.Second {
			return
		}
	}
}
