package postgres_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/future/parallel"
)

func TestRows(t *testing.T) {
	t.Parallel()
	pool := postgrestest.Pool(t)
	double := func(_ context.Context, n int) (int, error) { return 2 * n, nil }
	for name, c := range map[string]struct {
		sql  string
		want []int
		err  string
	}{
		"in order":      {`SELECT generate_series(1, $1::int)`, []int{2, 4, 6}, ""},
		"none":          {`SELECT 1 WHERE $1 < 0`, nil, ""},
		"bad query":     {`SELECT $1::int FROM nowhere`, nil, "nowhere"},
		"bad row":       {`SELECT nullif(n, $1) FROM generate_series(1, 5) n`, []int{2, 4}, "NULL"},
		"fails halfway": {`SELECT 2 / ($1 - n) FROM generate_series(1, 5) n`, []int{2, 4}, "division by zero"},
		"left early":    {`SELECT generate_series(1, $1 * 1e12::bigint)`, []int{2, 4, 6, 8}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var got []int
			var failure error
			for n, err := range parallel.Stream(t.Context(), parallel.Config{}, postgres.Rows(pool, pgx.RowTo[int], c.sql, 3), double) {
				if failure = err; err != nil {
					break
				}
				if got = append(got, n); len(got) == 4 {
					break
				}
			}
			assert.Equal(t, c.want, got)
			if c.err == "" {
				assert.NoError(t, failure)
			} else {
				assert.ErrorContains(t, failure, c.err)
			}
			require.Eventually(t, func() bool { return pool.Stat().AcquiredConns() == 0 }, time.Minute, 10*time.Millisecond)
		})
	}
	assert.Panics(t, func() { postgres.Rows[int](pool, nil, `SELECT 1`) })
}

func TestRowsInAnOutage(t *testing.T) {
	t.Parallel()
	server := postgrestest.NewServer(t)
	pool, err := pgxpool.New(t.Context(), server.URL())
	require.NoError(t, err)
	defer pool.Close()
	source := postgres.Rows(pool, pgx.RowTo[int], `SELECT generate_series(1, 1e12::bigint)`)

	err = source(t.Context(), func(n int) bool {
		if n == 1 {
			server.Stop()
		}
		return true
	})
	assert.Equal(t, http.StatusServiceUnavailable, problem.From(err).Status, "during the query: %v", err)
	err = source(t.Context(), func(int) bool { return true })
	assert.Equal(t, http.StatusServiceUnavailable, problem.From(err).Status, "before the query: %v", err)
}
