package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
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
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

func TestSlowJobsOnTheCallersPoolHoldUpNoRequest(t *testing.T) {
	t.Parallel()
	pool := poolWith(t, migrated(t).Config().ConnString(), func(cfg *pgxpool.Config) { cfg.MaxConns = 4 })
	h := route(open(t, pool, quick), "a", func(ctx context.Context, j *job.Job[any]) (string, error) {
		return "", pool.AcquireFunc(ctx, func(*pgxpool.Conn) error {
			j.SetProgress(0.5)
			<-ctx.Done()
			return nil
		})
	})
	var ids []string
	for range 4 {
		id := submit(t, h, "")
		eventually(t, "a heartbeat", func() bool { _, s := send(h, http.MethodGet, id, "", ""); return s.Progress > 0 })
		ids = append(ids, id)
	}
	for _, id := range slices.Backward(append(ids, submit(t, h, "k"))) {
		_, s := send(h, http.MethodDelete, id, "", "")
		assert.Equal(t, job.Canceled, s.State)
	}
}

type tenantKey struct{}

func TestWhateverPoolTheUserBrings(t *testing.T) {
	t.Parallel()
	strict := func(t *testing.T) string {
		pool := postgrestest.Pool(t)
		needSessions(t, pool)
		exec(t, pool, `ALTER DATABASE `+pool.Config().ConnConfig.Database+` SET default_transaction_isolation = serializable`)
		return pool.Config().ConnString()
	}
	for name, newPool := range map[string]func(*testing.T) *pgxpool.Pool{
		"serializable": func(t *testing.T) *pgxpool.Pool { return poolWith(t, strict(t)) },
		"a serializable pooler": func(t *testing.T) *pgxpool.Pool {
			pool := poolWith(t, postgrestest.PgBouncer(t, strict(t), "default_pool_size = 3"))
			isolation := query[string](t, pool, `SHOW default_transaction_isolation`)
			t.Cleanup(func() { // the pooler's sessions are everyone's
				var now string
				var listening int
				assert.NoError(t, pool.QueryRow(context.Background(),
					`SELECT current_setting('default_transaction_isolation'), count(*) FROM pg_listening_channels()`).Scan(&now, &listening))
				assert.Equal(t, isolation, now)
				assert.Zero(t, listening)
			})
			return pool
		},
		"one connection, simple protocol": func(t *testing.T) *pgxpool.Pool {
			return poolWith(t, postgrestest.URL(t), func(cfg *pgxpool.Config) {
				cfg.MaxConns, cfg.ConnConfig.DefaultQueryExecMode = 1, pgx.QueryExecModeSimpleProtocol
			})
		},
		"hooks": func(t *testing.T) *pgxpool.Pool {
			return poolWith(t, postgrestest.URL(t), func(cfg *pgxpool.Config) {
				database := cfg.ConnConfig.Database
				cfg.ConnConfig.Database = "known_only_to_the_hook"
				cfg.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error { c.Database = database; return nil }
				cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
					_, err := conn.Exec(ctx, `SET search_path = ''; SET TIME ZONE 'Asia/Tokyo'`)
					return err
				}
				cfg.PrepareConn = func(ctx context.Context, _ *pgx.Conn) (bool, error) {
					if ctx.Value(tenantKey{}) == nil {
						return true, errors.New("no tenant")
					}
					return true, nil
				}
				cfg.ConnConfig.OnNotification = func(*pgconn.PgConn, *pgconn.Notification) { t.Error("the application got our notification") }
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			useEverything(t, newPool(t))
		})
	}
}

// useEverything has two pods race through every statement that a job takes.
func useEverything(t *testing.T, pool *pgxpool.Pool) {
	ctx, cancel := context.WithTimeout(mdc.With(context.WithValue(t.Context(), tenantKey{}, true), "request_id", "r1"), 90*time.Second)
	defer cancel()
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	var pods []*job.Resource[int, string]
	for range 2 {
		cfg := job.Config[int]{Backend: open(t, pool, postgres.JobsConfig{RescueAfter: 5 * time.Second}), Kind: "a", Retry: retry.Policy{Base: time.Millisecond}}
		pods = append(pods, job.New(cfg, func(ctx context.Context, j *job.Job[int]) (string, error) {
			switch {
			case j.Input < 0:
				<-ctx.Done()
			case j.Attempt == 1:
				return "", assert.AnError
			}
			return fmt.Sprintf("%d %q %s", j.Input, j.Params["p"], mdc.RequestID(ctx)), nil
		}))
	}

	var effects atomic.Int32
	var actors []func()
	for i := range 24 {
		r, n := pods[i%2], i/2
		actors = append(actors, func() {
			req := job.Request[int]{Key: fmt.Sprint(n), Params: map[string]string{"p": "\x00'\\"}, Input: n}
			s, err := r.Submit(ctx, req)
			assert.NoError(t, err)
			s, err = r.Wait(ctx, "", s.ID)
			assert.NoError(t, err)
			assert.Equal(t, fmt.Sprint(n, ` "\x00'\\" r1`), s.Result)

			assert.NoError(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
				s, err = postgres.SubmitTx(ctx, tx, r, job.Request[int]{Key: fmt.Sprint("tx", i), Input: -1})
				return err
			}))
			s, err = r.Cancel(ctx, "", s.ID)
			assert.NoError(t, err)
			assert.Equal(t, job.Canceled, s.State)
		}, func() {
			_, err := postgres.Once(ctx, pool, "c", fmt.Sprint(i%3), func(pgx.Tx) error {
				effects.Add(1)
				time.Sleep(20 * time.Millisecond) // so that duplicates wait for it
				return nil
			})
			assert.NoError(t, err)
		})
	}
	testkit.Race(actors...)
	assert.EqualValues(t, 3, effects.Load())
	pruned, err := postgres.Prune(ctx, pool, "c", time.Microsecond)
	assert.NoError(t, err)
	assert.EqualValues(t, 3, pruned)
}

func TestSubmitTxOnAPoolersOnlyConnection(t *testing.T) {
	t.Parallel()
	pool := poolWith(t, postgrestest.PgBouncer(t, migrated(t).Config().ConnString(), "default_pool_size = 1"))
	b := open(t, pool, postgres.JobsConfig{MaxJobs: 1})
	tx := begin(t, pool)
	h := route(b, "a", answers("")) // so its jobs cannot be counted
	s, err := postgres.SubmitTx(t.Context(), tx, h, keyed(""))
	require.NoError(t, err)
	_, err = postgres.SubmitTx(t.Context(), tx, h, keyed(""))
	assert.ErrorIs(t, err, job.ErrFull)
	require.NoError(t, tx.Commit(t.Context()))
	await(t, h, s.ID, job.Completed)
}
