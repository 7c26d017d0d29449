package postgres_test

import (
	"flag"
	"log"
	"log/slog"
	"os"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

func TestMain(m *testing.M) {
	if name := os.Getenv(podName); name != "" {
		if err := runPod(name); err != nil {
			log.Fatal(err)
		}
		return
	}
	slog.SetDefault(slog.New(slog.DiscardHandler)) // these tests' jobs fail and panic
	// Most tests wait more than they work, so more can run than there are cores.
	// A flag on the command line is parsed later, and wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		log.Fatal(err)
	}
	goleak.VerifyTestMain(m)
}

// migrated returns a pool on a new database that has the schema.
func migrated(t testing.TB) *pgxpool.Pool {
	pool := postgrestest.Pool(t)
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	return pool
}

// needSessions skips a test that sets a session up or listens on it, if the suite
// is run with a DATABASE_URL that leads through a pooler.
func needSessions(t *testing.T, pool *pgxpool.Pool) {
	pooled, err := postgres.BehindPooler(t.Context(), pool)
	require.NoError(t, err)
	if pooled {
		t.Skip("a pooler shares its sessions")
	}
}

func exec(t testing.TB, pool *pgxpool.Pool, sql string, args ...any) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql, args...)
	require.NoError(t, err)
}

// query returns the one value that sql selects.
func query[T any](t testing.TB, pool *pgxpool.Pool, sql string, args ...any) (v T) {
	t.Helper()
	require.NoError(t, pool.QueryRow(t.Context(), sql, args...).Scan(&v))
	return v
}
