// Package recipes holds four ways to keep a row right when several processes
// write it, for copying. Their tables are in schema.sql. They assume
// PostgreSQL's default isolation, read committed.
package recipes

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrDeclined means that an amount is not positive, an account does not exist,
// or there is too little in it.
var ErrDeclined = errors.New("declined")

// Withdraw is a conditional update: the check and the change are one statement,
// so nothing can come between them. Use it whenever the rule fits in SQL.
func Withdraw(ctx context.Context, db *pgxpool.Pool, account string, cents int64) error {
	tag, err := db.Exec(ctx, `
		UPDATE account SET balance = balance - $2, version = version + 1
		WHERE id = $1 AND $2::bigint BETWEEN 1 AND balance`, account, cents)
	if err == nil && tag.RowsAffected() == 0 {
		return ErrDeclined
	}
	return err
}
