package postgres_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/internal/testkit"
)

// serveEvery runs a task until stop is called or the test ends.
func serveEvery(t *testing.T, task func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(t, task(ctx)) })
	stop = func() { cancel(); wg.Wait() }
	t.Cleanup(stop)
	return stop
}

func TestEveryRejectsBadSettings(t *testing.T) {
	pool, fn := poolWith(t, "host=/nowhere"), func(context.Context) error { return nil }
	assert.Panics(t, func() { postgres.Every(nil, "task", time.Hour, fn) })
	assert.Panics(t, func() { postgres.Every(pool, "", time.Hour, fn) })
	assert.Panics(t, func() { postgres.Every(pool, strings.Repeat("n", 1001), time.Hour, fn) })
	assert.Panics(t, func() { postgres.Every(pool, "task", 0, fn) })
	assert.Panics(t, func() { postgres.Every(pool, "task", time.Hour, nil) })
}

func TestEveryRunsOnceAnIntervalInTheCluster(t *testing.T) {
	pool := leaseDB(t)
	const interval, runs = 100 * time.Millisecond, 8
	direct := pool.Config().ConnString()
	pools := []*pgxpool.Pool{pool, poolWith(t, postgrestest.PgBouncer(t, direct)), poolWith(t, direct, func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
	})}
	ran, start := make(chan span, 1000), time.Now()
	for _, pool := range pools {
		serveEvery(t, postgres.Every(pool, "task", interval, func(context.Context) error {
			start := time.Now()
			if len(ran) == 2 {
				time.Sleep(2 * interval)
			}
			ran <- span{start.UnixNano(), time.Now().UnixNano()}
			return nil
		}))
	}
	eventually(t, "the runs", func() bool { return len(ran) >= runs })
	var spans []span
	for range runs {
		spans = append(spans, <-ran)
	}
	assert.Equal(t, 1, mostLeasesAtOnce(spans))
	// The long run costs one more interval, which is not made up.
	assert.GreaterOrEqual(t, time.Unix(0, spans[runs-1].start).Sub(start), runs*interval)
}

func TestEveryKeepsItsScheduleAcrossRestarts(t *testing.T) {
	pool := leaseDB(t)
	// restart runs a process until it has looked at the schedule, and counts its runs.
	restart := func(interval time.Duration) (runs int) {
		const granted = `SELECT coalesce(pg_sequence_last_value('asynckit.lease_grant_number_seq'), 0)`
		before := query[int](t, pool, granted)
		stop := serveEvery(t, postgres.Every(pool, "task", interval, func(context.Context) error { runs++; return nil }))
		eventually(t, "a turn", func() bool {
			return query[int](t, pool, granted) > before && query[bool](t, pool, `SELECT NOT EXISTS (SELECT FROM asynckit.lease_grant)`)
		})
		time.Sleep(100 * time.Millisecond) // for a run that must not come
		stop()
		return runs
	}
	pass := func(d time.Duration) {
		exec(t, pool, `UPDATE asynckit.lease_schedule SET due_at = due_at - $1::interval`, d)
	}
	minutesSinceDue := func() int {
		return query[int](t, pool, `SELECT (extract(epoch FROM now() - due_at) / 60)::int FROM asynckit.lease_schedule`)
	}

	assert.Equal(t, 1, restart(time.Hour), "the first run")
	pass(59 * time.Minute)
	assert.Equal(t, 0, restart(time.Hour))
	pass(3 * time.Minute)
	assert.Equal(t, 1, restart(time.Hour))
	assert.Equal(t, 2, minutesSinceDue(), "a run that is a little late does not move the schedule")
	pass(10*time.Hour + 50*time.Minute)
	assert.Equal(t, 1, restart(time.Hour), "missed runs")
	assert.Equal(t, 0, minutesSinceDue())
	pass(2 * time.Minute)
	assert.Equal(t, 1, restart(time.Minute), "a shorter interval")
}

func TestEveryDoesNotLoseARunToAFailedClaim(t *testing.T) {
	pool := leaseDB(t)
	network := newRelay(t, pool)
	// The lock holds the claim up, so that its reply is the next one.
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context()) //nolint:errcheck // for a test that fails
	_, err = tx.Exec(t.Context(), `LOCK asynckit.lease_schedule`)
	require.NoError(t, err)

	ran := make(chan struct{}, 10)
	serveEvery(t, postgres.EveryWithTTL(poolWith(t, network.url), "task", time.Hour, longLease, func(context.Context) error {
		ran <- struct{}{}
		return nil
	}))
	eventually(t, "the claim", func() bool {
		return query[bool](t, pool, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation')`)
	})
	network.dropNext.Store(true)
	require.NoError(t, tx.Commit(t.Context()))
	receive(t, ran)
	assert.False(t, network.dropNext.Load())
}

// Not parallel, because it takes the default logger.
func TestEveryLogsAFailedRunAndGoesOn(t *testing.T) {
	pool := migrated(t)
	logs := testkit.CaptureLogs(t)
	runs, last := 0, make(chan struct{})
	stop := serveEvery(t, postgres.EveryWithTTL(pool, "report", 10*time.Millisecond, shortLease, func(ctx context.Context) error {
		switch runs++; runs {
		case 1:
			return errors.New("no paper")
		case 2:
			panic("jammed")
		case 3:
			runtime.Goexit()
		case 4:
			exec(t, pool, `DELETE FROM asynckit.lease_grant`)
			<-ctx.Done()
			return nil
		}
		close(last)
		<-ctx.Done()
		return ctx.Err()
	}))
	receive(t, last)
	stop()
	for _, want := range []string{"report", "no paper", "jammed", "Goexit", "the lease was lost"} {
		assert.Contains(t, logs.String(), want)
	}
	assert.NotContains(t, logs.String(), "canceled")
}
