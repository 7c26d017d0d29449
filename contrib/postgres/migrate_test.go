package postgres_test

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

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
	needSessions(t, pool)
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

	dump, err := os.ReadFile("testdata/version1.sql")
	require.NoError(t, err)
	pool := postgrestest.Pool(t)
	exec(t, pool, string(dump))
	const rows = `SELECT array_agg(to_jsonb(j) - '{fields,attempt,rescues,due_at}'::text[] ORDER BY id)::text FROM asynckit.job j`
	before := query[string](t, pool, rows)
	_, err = postgres.OpenJobs(t.Context(), pool, quick)
	require.ErrorContains(t, err, "call Migrate first")
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	assert.Equal(t, before, query[string](t, pool, rows))
	assert.Equal(t, 1, query[int](t, pool, `SELECT max(oldest_reader) FROM asynckit.schema_version`), "the first release may go on")

	b := open(t, pool, quick)
	params := map[string]string{"account": "7"}
	h := job.New(job.Config[map[string]any]{
		Backend: b, Kind: "a", Scope: func(*http.Request) string { return "ann" },
		Params: func(*http.Request) map[string]string { return params },
	}, func(_ context.Context, j *job.Job[map[string]any]) (string, error) {
		return fmt.Sprint(j.Input["do"], " ", j.Params, " ", j.Attempt), nil
	})
	for key, want := range map[string]status{
		"completed": {State: job.Completed, Result: "old"},
		"failed":    {State: job.Failed, Problem: &job.Problem{Title: "Gone", Status: 410, Detail: "gone"}},
		"cancelled": {State: job.Canceled},
		"queued":    {State: job.Completed, Result: "queued map[account:7] 1"},
		"running":   {State: job.Completed, Result: "running map[account:7] 2"},
	} {
		body := `{"n":[1.50e3,-0.0,null],"do":"` + key + `","É":{"b":"\ud83d\ude00\n","B":true}}`
		code, s := send(h, http.MethodPost, "", key, body)
		require.Equal(t, http.StatusAccepted, code, key)
		assert.Contains(t, before, s.ID, key)
		s = await(t, h, s.ID, want.State)
		assert.Equal(t, want, status{State: s.State, Result: s.Result, Problem: s.Problem}, key)

		req := job.Request[map[string]any]{Scope: "ann", Key: key, Params: params}
		require.NoError(t, json.Unmarshal([]byte(body), &req.Input))
		fromGo, err := h.Submit(t.Context(), req)
		assert.NoError(t, err)
		assert.Equal(t, s.ID, fromGo.ID)
		code, _ = send(h, http.MethodPost, "", key, `{}`)
		assert.Equal(t, http.StatusUnprocessableEntity, code, key)
	}
	eventually(t, "the count", func() bool { return b.Stats().Stored == 5 })
	applied, err := postgres.OnceEach(t.Context(), pool, "c", []string{"e1", "\x00\xff", "e2"}, func(pgx.Tx, []int) error { return nil })
	assert.NoError(t, err)
	assert.Equal(t, 1, applied)
}

func TestManyPodsMigrateThroughAPooler(t *testing.T) {
	t.Parallel()
	pool := poolWith(t, postgrestest.PgBouncer(t, postgrestest.URL(t), "default_pool_size = 1"))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range 2 { // with everything to do, and with nothing
		testkit.Race(slices.Repeat([]func(){func() { assert.NoError(t, postgres.Migrate(ctx, pool)) }}, 30)...)
	}
}

func TestMigrateWithNothingToDoWaitsForNobody(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	_, err := begin(t, pool).Exec(t.Context(), `SELECT pg_advisory_xact_lock(x'6173796e636b6974'::bigint)`)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	assert.NoError(t, postgres.Migrate(ctx, pool))
}
