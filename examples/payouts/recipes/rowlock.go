package recipes

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Transfer locks both rows, decides, and writes. Use row locks when a rule
// spans rows or conflicts are common. Locking in the order of the ids keeps two
// opposite transfers from deadlocking, and ctx bounds the wait.
func Transfer(ctx context.Context, db *pgxpool.Pool, from, to string, cents int64) error {
	return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		balances := map[string]int64{}
		var id string
		var balance int64
		rows, _ := tx.Query(ctx, `SELECT id, balance FROM account WHERE id IN ($1, $2) ORDER BY id FOR UPDATE`, from, to)
		if _, err := pgx.ForEachRow(rows, []any{&id, &balance}, func() error { balances[id] = balance; return nil }); err != nil {
			return err
		}
		if len(balances) != 2 || cents <= 0 || balances[from] < cents {
			return ErrDeclined
		}
		_, err := tx.Exec(ctx, `
			UPDATE account SET version = version + 1,
				balance = CASE id WHEN $1 THEN balance - $3 ELSE balance + $3 END
			WHERE id IN ($1, $2)`, from, to, cents)
		return err
	})
}
