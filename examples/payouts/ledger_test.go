package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

// column returns a query's only column.
func column[T any](t *testing.T, pool *pgxpool.Pool, sql string, args ...any) []T {
	t.Helper()
	rows, _ := pool.Query(t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	require.NoError(t, err)
	return values
}

func TestLedger(t *testing.T) {
	t.Parallel()
	ctx, books := t.Context(), ledger{postgrestest.Pool(t)}
	require.NoError(t, books.migrate(ctx))
	_, err := books.pool.Exec(ctx, `INSERT INTO account VALUES ('ann', 100)`)
	require.NoError(t, err)

	t.Run("books each request once", func(t *testing.T) {
		batch := []*kgo.Record{
			kgo.KeyStringRecord("ann", `{"id": "1", "cents": 70}`),
			kgo.KeyStringRecord("ann", `{"id": "1", "cents": 70}`),
			kgo.KeyStringRecord("ann", `{"id": "2", "cents": 31}`),
			kgo.KeyStringRecord("ann", `{"id": "3", "cents": 30}`),
			kgo.KeyStringRecord("nobody", `{"id": "4", "cents": 1}`),
		}
		require.NoError(t, books.pay(ctx, batch))
		require.NoError(t, books.pay(ctx, batch[1:3]), "again, as after a crash")
		assert.Equal(t, []bool{true, false, true, false}, column[bool](t, books.pool, `SELECT paid FROM payout ORDER BY seq`))
		assert.Equal(t, []int{0}, column[int](t, books.pool, `SELECT balance FROM account`))
	})

	t.Run("sets aside only what is malformed", func(t *testing.T) {
		malformed := []*kgo.Record{
			{Key: []byte("ann")},
			kgo.KeyStringRecord("ann", "\x00"),
			kgo.KeyStringRecord("ann", "\xff"),
			kgo.KeyStringRecord("ann", `{"cents": 1}`),
			kgo.KeyStringRecord("ann", `{"id": "\u0000", "cents": 1}`),
			kgo.KeyStringRecord("ann", `{"id": "`+strings.Repeat("x", 2000)+`", "cents": 1}`),
			kgo.KeyStringRecord("ann", `{"id": "5", "cents": -1}`),
			kgo.KeyStringRecord("ann", `{"id": "5", "cents": 1e30}`),
			kgo.KeyStringRecord("\xff", `{"id": "5", "cents": 1}`),
			kgo.StringRecord(`{"id": "5", "cents": 1}`),
		}
		for i, r := range malformed {
			r.Offset = int64(i)
			cause := books.pay(ctx, []*kgo.Record{kgo.KeyStringRecord("ann", `{"id": "6", "cents": 1}`), r})
			require.ErrorIs(t, cause, errMalformed, "%q", r.Value)
			require.NoError(t, books.setAside(ctx, r, cause))
			require.NoError(t, books.setAside(ctx, r, cause), "again, as after a crash")
		}
		assert.Error(t, books.setAside(ctx, &kgo.Record{Offset: 99}, context.DeadlineExceeded))
		assert.Len(t, column[string](t, books.pool, `SELECT reason FROM dead_letter`), len(malformed))
		assert.Len(t, column[int](t, books.pool, `SELECT seq FROM payout`), 4, "a batch is booked whole or not at all")
	})
}

func TestMissingSettingsAreNamed(t *testing.T) {
	assert.ErrorContains(t, run(t.Context(), "postgres://", " , ", "payouts", 1, time.Minute), "-brokers")
	assert.ErrorContains(t, run(t.Context(), "postgres://", "127.0.0.1:1", "payouts", 0, time.Minute), "-batch")
	assert.ErrorContains(t, run(t.Context(), "not a URL", "127.0.0.1:1", "payouts", 1, time.Minute), "DATABASE_URL: ")
}
