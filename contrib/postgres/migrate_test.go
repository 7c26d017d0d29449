package postgres_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMigrateFromManyProcessesAtOnce(t *testing.T) {
	t.Parallel()
	cfg, err := pgxpool.ParseConfig(postgrestest.URL(t))
	require.NoError(t, err)
	cfg.MaxConns = 1
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	defer pool.Close()

	_, err = postgres.OpenJobs(t.Context(), pool, defaults)
	assert.ErrorContains(t, err, "call Migrate first")
	testkit.Race(slices.Repeat([]func(){func() { assert.NoError(t, postgres.Migrate(t.Context(), pool)) }}, 8)...)
	assert.Equal(t, []int{1, 2}, query[[]int](t, pool, `SELECT array_agg(version ORDER BY version) FROM asynckit.schema_version`))
	assert.Zero(t, query[int](t, pool, `SELECT count(*) FROM pg_tables WHERE schemaname = 'public'`))

	exec(t, pool, `DELETE FROM asynckit.river_migration WHERE version = (SELECT max(version) FROM asynckit.river_migration)`)
	_, err = postgres.OpenJobs(t.Context(), pool, defaults)
	assert.ErrorContains(t, err, "call Migrate first")
}

func TestAFailedMigrationLeavesNothingHalfDone(t *testing.T) {
	t.Parallel()
	pool := postgrestest.Pool(t)
	dead, cancel := context.WithCancel(t.Context())
	cancel()
	assert.ErrorIs(t, postgres.Migrate(dead, pool), context.Canceled)

	cfg := pool.Config()
	cfg.ConnConfig.RuntimeParams["default_transaction_read_only"] = "on"
	replica, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	defer replica.Close()
	assert.ErrorContains(t, postgres.Migrate(t.Context(), replica), "read-only")

	exec(t, pool, `CREATE SCHEMA asynckit; CREATE TABLE asynckit.job_count ()`)
	assert.ErrorContains(t, postgres.Migrate(t.Context(), pool), "version 1")
	exec(t, pool, `DROP TABLE asynckit.job_count`)
	assert.NoError(t, postgres.Migrate(t.Context(), pool))
}

func TestALaterSchema(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	exec(t, pool, `INSERT INTO asynckit.schema_version VALUES (1000, 1)`)
	assert.NoError(t, postgres.Migrate(t.Context(), pool), "a rollback past a compatible change")
	open(t, pool, defaults)

	exec(t, pool, `INSERT INTO asynckit.schema_version VALUES (1001, 1001)`)
	assert.ErrorContains(t, postgres.Migrate(t.Context(), pool), "needs a release that knows version 1001")
	_, err := postgres.OpenJobs(t.Context(), pool, defaults)
	assert.ErrorContains(t, err, "needs a release that knows version 1001")
}

// Users' databases hold rows like these. This test may gain cases, never lose one.
func TestVersion1StaysReadable(t *testing.T) {
	t.Parallel()
	version1, err := os.ReadFile("migrations/001.sql")
	require.NoError(t, err)
	assert.Equal(t, "44764568a46429d7d96efed156dc7e0d8222a1c6ce42d1dac5dd3891efd68f0c",
		fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(strings.Fields(string(version1)), " ")))), "a released migration has changed")

	const done, failed, queued = "job_AAAAAAAAAAAAAAAAAAAAAAAAAA", "job_BBBBBBBBBBBBBBBBBBBBBBBBBB", "job_CCCCCCCCCCCCCCCCCCCCCCCCCC"
	pool := postgrestest.Pool(t)
	exec(t, pool, `CREATE SCHEMA asynckit;`+string(version1)+`
		INSERT INTO asynckit.processed_event VALUES ('c', 'e1');
		INSERT INTO asynckit.job_count VALUES ('a', 3);
		INSERT INTO asynckit.job (id, kind, scope, key, fingerprint, params, input, state, result, problem, river_id, retention, expires_at) VALUES
		('`+done+`', 'a', 'ann', '073d3b5e31693c0ba7799747923592d3fc6fd7c2b33ba07aafe7d1919beb395d',
			'1d1bd955f37c2b64123482c6b115186e4a4cc294bf0a7e72db7926eec6a4345a', NULL, NULL, 'completed', '"old"', NULL, 98, '1 day', '2999-01-01'),
		('`+failed+`', 'a', 'ann', NULL, '', NULL, NULL, 'failed', NULL, '{"title":"Gone","status":410}', 99, '1 day', '2999-01-01'),
		('`+queued+`', 'a', 'ann', NULL, '', '{p,q}', '"in"', 'queued', NULL, NULL, 100, '1 day', NULL)`)
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	exec(t, pool, `INSERT INTO asynckit.river_job (id, kind, queue, max_attempts, args) VALUES (100, 'asynckit_job', 'a', 5, '{"id":"`+queued+`"}')`)

	h := route(open(t, pool, defaults), "a", func(_ context.Context, j *job.Job[any]) (string, error) {
		return fmt.Sprint(j.Params, j.Input), nil
	})
	_, s := send(h, http.MethodPost, "", "k", `{"n": 1500}`)
	assert.Equal(t, []string{done, "old"}, []string{s.ID, s.Result})
	assert.Equal(t, &job.Problem{Title: "Gone", Status: 410}, await(t, h, failed, job.Failed).Problem)
	assert.Equal(t, "map[p:q]in", await(t, h, queued, job.Completed).Result)
	applied, err := postgres.Once(t.Context(), pool, "c", "e1", func(pgx.Tx) error { return nil })
	assert.NoError(t, err)
	assert.False(t, applied)
}
