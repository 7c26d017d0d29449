package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

func TestLeaseIsRenewedWhileThePoolIsExhausted(t *testing.T) {
	pool := leaseDB(t)
	small := poolWith(t, pool.Config().ConnString(), func(c *pgxpool.Config) { c.MaxConns = 1 })
	conn, err := small.Acquire(t.Context())
	require.NoError(t, err)
	defer conn.Release()

	h := holdLease(t, newLease(t, small, postgres.LeaseConfig{TTL: shortLease}))
	next := askLease(t, newLease(t, small, postgres.LeaseConfig{}))
	h.cancel() // that does not stop the renewals either
	next.staysWaiting(shortLease * 5 / 4)
	require.NoError(t, h.release())
	receive(t, next.started)
}

func TestLeaseWorksWithAnyPool(t *testing.T) {
	pool := leaseDB(t)
	needSessions(t, pool)
	exec(t, pool, `CREATE TABLE public.counter AS SELECT 0 AS n`)
	direct := pool.Config().ConnString()
	afterConnect := func(sql string) func(*pgxpool.Config) {
		return func(c *pgxpool.Config) {
			c.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
				_, err := conn.Exec(ctx, sql)
				return err
			}
		}
	}
	for name, change := range map[string]func(*pgxpool.Config){
		"serializable": afterConnect(`SET default_transaction_isolation = serializable`),
		"session":      afterConnect(`SET search_path = ''; SET intervalstyle = iso_8601; SET timezone = 'Asia/Tokyo'; SET synchronous_commit = off`),
		"simple":       func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeSimpleProtocol },
		"hooks": func(c *pgxpool.Config) {
			database := c.ConnConfig.Database
			c.ConnConfig.Database = "only the hook knows"
			c.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
				c.Database, c.OnNotification = database, func(*pgconn.PgConn, *pgconn.Notification) {}
				return nil
			}
		},
		"pgbouncer": nil,
	} {
		t.Run(name, func(t *testing.T) {
			database := direct
			if change == nil {
				database, change = postgrestest.PgBouncer(t, direct, "default_pool_size = 2"), func(*pgxpool.Config) {}
			}
			before := query[int](t, pool, `SELECT n FROM counter`)
			var wg sync.WaitGroup
			for range 3 {
				pool := poolWith(t, database, change)
				l := newLease(t, pool, postgres.LeaseConfig{})
				wg.Go(func() {
					for range 10 {
						assert.NoError(t, l.Do(t.Context(), func(ctx context.Context, token postgres.Token) error {
							n := query[int](t, pool, `SELECT n FROM public.counter`)
							exec(t, pool, `UPDATE public.counter SET n = $1`, n+1)
							return checkLease(ctx, pool, token)
						}))
					}
					assert.Zero(t, l.Stats().Failures)
				})
			}
			wg.Wait()
			assert.Equal(t, before+30, query[int](t, pool, `SELECT n FROM counter`))
		})
	}
}

func TestLeaseDoesNotListenThroughAPooler(t *testing.T) {
	pool := leaseDB(t)
	pooled := poolWith(t, postgrestest.PgBouncer(t, pool.Config().ConnString(), "default_pool_size = 1"))
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	next := askLease(t, newLease(t, pooled, postgres.LeaseConfig{}))
	awaitLeaseQueue(t, pool, 1)
	next.staysWaiting(300 * time.Millisecond)
	assert.Zero(t, query[int](t, pooled, `SELECT count(*) FROM pg_listening_channels()`))
	require.NoError(t, h.release())
	receive(t, next.started)
}

func TestLeasesOfAPoolShareFewConnections(t *testing.T) {
	pool := leaseDB(t)
	var opened, closed atomic.Int64
	counted := poolWith(t, pool.Config().ConnString(), func(c *pgxpool.Config) {
		c.AfterConnect = func(context.Context, *pgx.Conn) error { opened.Add(1); return nil }
		c.BeforeClose = func(*pgx.Conn) { closed.Add(1) }
		c.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { return true, errors.New("no tenant") }
	})
	var wg sync.WaitGroup
	for i := range 100 {
		l := newLease(t, counted, postgres.LeaseConfig{Name: fmt.Sprint("account ", i/2)})
		wg.Go(func() { assert.NoError(t, l.Do(t.Context(), useLease)) })
	}
	wg.Wait()
	assert.LessOrEqual(t, opened.Load(), int64(4))
	eventually(t, "idle leases to close their connections", func() bool { return closed.Load() == opened.Load() })
}

func TestLeaseGrantsAreDurableWhateverTheSessionSays(t *testing.T) {
	pool := leaseDB(t)
	needSessions(t, pool)
	exec(t, pool, `
		CREATE TABLE committed (setting text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN INSERT INTO committed VALUES (current_setting('synchronous_commit')); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON asynckit.lease_grant INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note();
		CREATE CONSTRAINT TRIGGER note AFTER INSERT ON asynckit.lease_schedule INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()`)
	hasty := poolWith(t, pool.Config().ConnString(), func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["synchronous_commit"] = "off" })
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	require.NoError(t, postgres.Every(hasty, "task", time.Hour, func(context.Context) error { stop(); return nil })(ctx))
	assert.Equal(t, []string{"on", "on"}, query[[]string](t, pool, `SELECT array_agg(setting) FROM committed`))
}
