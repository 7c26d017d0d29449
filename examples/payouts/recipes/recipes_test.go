package recipes

import (
	"context"
	_ "embed"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/deadline/retry"
)

//go:embed schema.sql
var schema string

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open returns a database in which accounts a and b have 100 each.
func open(t *testing.T) (context.Context, *pgxpool.Pool) {
	t.Parallel()
	db := postgrestest.Pool(t)
	_, err := db.Exec(t.Context(), schema+`INSERT INTO account VALUES ('a', 100), ('b', 100)`)
	require.NoError(t, err)
	return t.Context(), db
}

func get[T any](t *testing.T, db *pgxpool.Pool, sql string) (v T) {
	require.NoError(t, db.QueryRow(t.Context(), sql).Scan(&v))
	return v
}

const balances = `SELECT array_agg(balance ORDER BY id) FROM account`

// winners runs 50 calls at once and counts those that succeed. The rest must fail with refusal.
func winners(t *testing.T, refusal error, call func(i int) error) int64 {
	var wg sync.WaitGroup
	var won atomic.Int64
	for i := range 50 {
		wg.Go(func() {
			if err := call(i); err == nil {
				won.Add(1)
			} else {
				assert.ErrorIs(t, err, refusal)
			}
		})
	}
	wg.Wait()
	return won.Load()
}

func TestWithdrawNeverOverdraws(t *testing.T) {
	ctx, db := open(t)
	assert.EqualValues(t, 10, winners(t, ErrDeclined, func(int) error { return Withdraw(ctx, db, "a", 10) }))
	assert.ErrorIs(t, Withdraw(ctx, db, "b", -1), ErrDeclined)
	assert.ErrorIs(t, Withdraw(ctx, db, "nobody", 1), ErrDeclined)
	assert.Equal(t, []int{0, 100}, get[[]int](t, db, balances))
}

func TestAdjustLosesNoUpdate(t *testing.T) {
	ctx, db := open(t)
	var seen []int64
	balance, err := Adjust(ctx, db, "a", func(balance int64) int64 {
		if seen = append(seen, balance); len(seen) == 1 {
			require.NoError(t, Withdraw(ctx, db, "a", 30))
		} else if len(seen) == 2 {
			require.NoError(t, Transfer(ctx, db, "a", "b", 30))
		}
		return balance * 2
	})
	require.NoError(t, err)
	assert.Equal(t, []int64{100, 70, 40}, seen)
	assert.EqualValues(t, 80, balance)

	won := winners(t, retry.ErrExhausted, func(int) error {
		_, err := Adjust(ctx, db, "b", func(balance int64) int64 { return balance + 1 })
		return err
	})
	assert.Positive(t, won)
	assert.Equal(t, []int64{80, 130 + won}, get[[]int64](t, db, balances))

	_, err = Adjust(ctx, db, "nobody", func(int64) int64 { return 0 })
	assert.ErrorIs(t, err, pgx.ErrNoRows)
	assert.NotErrorIs(t, err, retry.ErrExhausted)
}

func TestTransferNeitherDeadlocksNorOverdraws(t *testing.T) {
	ctx, db := open(t)
	ids := []string{"a", "b"}
	assert.EqualValues(t, 50, winners(t, nil, func(i int) error { return Transfer(ctx, db, ids[i%2], ids[1-i%2], 1) }))
	assert.EqualValues(t, 1, winners(t, ErrDeclined, func(int) error { return Transfer(ctx, db, "a", "b", 60) }))
	assert.ErrorIs(t, Transfer(ctx, db, "a", "a", 1), ErrDeclined)
	assert.ErrorIs(t, Transfer(ctx, db, "a", "b", -1), ErrDeclined)
	assert.ErrorIs(t, Transfer(ctx, db, "a", "nobody", 1), ErrDeclined)
	assert.Equal(t, []int{40, 160}, get[[]int](t, db, balances))
}

func TestAStalledHolderIsFencedOff(t *testing.T) {
	ctx, db := open(t)
	require.NoError(t, postgres.Migrate(ctx, db))
	publish := func(build func(context.Context) (string, error)) error {
		lease := postgres.NewLease(db, postgres.LeaseConfig{Name: "daily", TTL: time.Hour})
		defer lease.Close(ctx)
		return Publish(ctx, db, lease, "daily", build)
	}

	err := publish(func(context.Context) (string, error) {
		// The hour passes, unnoticed by this holder, and another publishes.
		_, err := db.Exec(ctx, `UPDATE asynckit.lease_grant SET expires_at = now()`)
		require.NoError(t, err)
		return "stale", publish(func(context.Context) (string, error) { return "fresh", nil })
	})
	assert.ErrorIs(t, err, postgres.ErrLeaseLost)
	assert.ErrorIs(t, publish(func(context.Context) (string, error) { return "", assert.AnError }), assert.AnError)
	assert.Equal(t, "fresh", get[string](t, db, `SELECT body FROM report`))
}
