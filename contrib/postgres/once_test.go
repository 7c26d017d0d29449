package postgres_test

import (
	"context"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestOnce(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), migrated(t)
	exec(t, pool, `CREATE TABLE account (balance int); INSERT INTO account VALUES (0)`)
	credit := func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE account SET balance = balance + 1`)
		return err
	}
	// credited runs fn and returns how often it changed the balance.
	credited := func(t *testing.T, fn func()) int {
		exec(t, pool, `UPDATE account SET balance = 0`)
		fn()
		return query[int](t, pool, `SELECT balance FROM account`)
	}
	once := func(t *testing.T, consumer, id string) bool {
		applied, err := postgres.Once(ctx, pool, consumer, id, credit)
		assert.NoError(t, err)
		return applied
	}

	t.Run("racing duplicates", func(t *testing.T) {
		var winners atomic.Int32
		deliver := func() {
			if once(t, "c", "race") {
				winners.Add(1)
			}
		}
		assert.Equal(t, 1, credited(t, func() { testkit.Race(slices.Repeat([]func(){deliver}, 20)...) }))
		assert.EqualValues(t, 1, winners.Load())
	})
	t.Run("each consumer has its own ids", func(t *testing.T) {
		assert.True(t, once(t, "a", "1"))
		assert.True(t, once(t, "b", "1"))
		assert.False(t, once(t, "a", "1"))
	})
	t.Run("an id is any bytes", func(t *testing.T) {
		for _, id := range []string{"\x00", "\xff", `\x00`, "'); --", strings.Repeat("x", 1024)} {
			assert.True(t, once(t, "c", id))
			assert.False(t, once(t, "c", id))
		}
	})
	t.Run("a failure keeps neither the effect nor the id", func(t *testing.T) {
		failure := errors.New("failure")
		assert.Zero(t, credited(t, func() {
			applied, err := postgres.Once(ctx, pool, "c", "retried", func(tx pgx.Tx) error { return errors.Join(credit(tx), failure) })
			assert.False(t, applied)
			assert.ErrorIs(t, err, failure)

			assert.PanicsWithValue(t, "boom", func() {
				_, _ = postgres.Once(ctx, pool, "c", "retried", func(tx pgx.Tx) error { _ = credit(tx); panic("boom") })
			})

			applied, err = postgres.Once(ctx, pool, "c", "retried", func(tx pgx.Tx) error {
				_, _ = tx.Exec(ctx, `SELECT 1/0`) // an error that the effect swallows
				return nil
			})
			assert.False(t, applied)
			assert.ErrorIs(t, err, pgx.ErrTxCommitRollback)
		}))
		assert.True(t, once(t, "c", "retried"))
	})
	t.Run("inside the caller's transaction", func(t *testing.T) {
		tx, err := pool.Begin(ctx)
		require.NoError(t, err)
		applied, err := postgres.Once(ctx, tx, "c", "nested", credit)
		assert.True(t, applied)
		assert.NoError(t, errors.Join(err, tx.Rollback(ctx)))
		assert.True(t, once(t, "c", "nested"))
	})
	t.Run("bad arguments", func(t *testing.T) {
		_, err := postgres.Once(ctx, pool, "c", "", credit)
		assert.ErrorContains(t, err, "empty")
		_, err = postgres.Once(ctx, pool, "c", strings.Repeat("x", 1025), credit)
		assert.ErrorContains(t, err, "1025 bytes")
		assert.PanicsWithValue(t, "postgres: Once: effect is nil", func() { _, _ = postgres.Once(ctx, pool, "c", "1", nil) })
		dead, cancel := context.WithCancel(ctx)
		cancel()
		_, err = postgres.Once(dead, pool, "c", "dead", credit)
		assert.ErrorIs(t, err, context.Canceled)
	})
}

func TestOnceAndPruneNeedTheSchema(t *testing.T) {
	t.Parallel()
	pool := postgrestest.Pool(t)
	_, err := postgres.Once(t.Context(), pool, "c", "1", func(pgx.Tx) error { panic("must not run") })
	assert.ErrorContains(t, err, "asynckit.processed_event")
	_, err = postgres.Prune(t.Context(), pool, "c", time.Hour)
	assert.ErrorContains(t, err, "asynckit.processed_event")
}

func TestPrune(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), migrated(t)
	exec(t, pool, `
		INSERT INTO asynckit.processed_event
		SELECT 'payouts', i::text::bytea, now() - interval '8 days' FROM generate_series(1, 12000) i
		UNION ALL VALUES ('payouts', 'recent'::bytea, now() - interval '6 days'), ('mail', '1', now() - interval '8 days')`)

	for _, age := range []time.Duration{0, -time.Hour} {
		_, err := postgres.Prune(ctx, pool, "payouts", age)
		assert.ErrorContains(t, err, "must be positive")
	}
	n, err := postgres.Prune(ctx, pool, "payouts", math.MaxInt64)
	require.NoError(t, err)
	assert.Zero(t, n)

	n, err = postgres.Prune(ctx, pool, "payouts", 7*24*time.Hour)
	require.NoError(t, err)
	assert.EqualValues(t, 12000, n)
	assert.Equal(t, []string{"mail", "payouts"}, query[[]string](t, pool, `SELECT array_agg(consumer ORDER BY consumer) FROM asynckit.processed_event`))
}

func TestTheExample(t *testing.T) {
	t.Parallel()
	pool := postgrestest.Pool(t)
	exec(t, pool, `CREATE TABLE account (owner text, cents bigint); INSERT INTO account VALUES ('ann', 0)`)
	mux := http.NewServeMux()
	backend, err := serveCredits(t.Context(), pool, mux, func(*http.Request) string { return "ann" })
	require.NoError(t, err)
	defer backend.Close(t.Context())

	w := httptest.NewRecorder()
	mux.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/credits", strings.NewReader(`{"cents":5}`)))
	require.Equal(t, http.StatusAccepted, w.Code)
	eventually(t, "the job", func() bool { return backend.Stats().Completed == 1 })
	require.NoError(t, forgetOldCredits(t.Context(), pool))
	require.NoError(t, applyCredit(t.Context(), pool, path.Base(w.Header().Get("Location")), "ann", 5))
	assert.Equal(t, 5, query[int](t, pool, `SELECT cents FROM account`))
}

func BenchmarkOnce(b *testing.B) {
	pool := migrated(b)
	for i := 0; b.Loop(); i++ {
		_, err := postgres.Once(b.Context(), pool, "c", strconv.Itoa(i), func(pgx.Tx) error { return nil })
		require.NoError(b, err)
	}
}

func TestOnceEach(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), migrated(t)
	fresh := func(fail error, ids ...string) (got []int) {
		applied, err := postgres.OnceEach(ctx, pool, "c", ids, func(_ pgx.Tx, fresh []int) error { got = fresh; return fail })
		assert.Equal(t, fail, err)
		assert.Equal(t, fail == nil && got != nil, applied > 0 && applied == len(got))
		return got
	}
	assert.Equal(t, []int{0, 1}, fresh(assert.AnError, "z", "a"))
	assert.Equal(t, []int{0, 1, 3}, fresh(nil, "z", "a", "z", "\x00"))
	assert.Equal(t, []int{1}, fresh(nil, "a", "b", "\x00"))
	assert.Nil(t, fresh(nil, "b", "a"))
	assert.Nil(t, fresh(nil))
	assert.Panics(t, func() { _, _ = postgres.OnceEach(ctx, pool, "c", nil, nil) })

	// Batches that overlap in opposite orders neither deadlock nor repeat an event.
	var up []string
	for i := range 2000 {
		up = append(up, strconv.Itoa(i))
	}
	down := slices.Clone(up)
	slices.Reverse(down)
	var applied atomic.Int64
	testkit.Race(func() { applied.Add(int64(len(fresh(nil, up...)))) }, func() { applied.Add(int64(len(fresh(nil, down...)))) })
	assert.EqualValues(t, len(up), applied.Load())
}
