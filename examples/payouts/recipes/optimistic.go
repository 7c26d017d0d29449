package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/deadline/retry"
)

// ErrConflict means that another writer changed the row first.
var ErrConflict = errors.New("the account has changed")

// Only a conflict is retried. After any other error the update may have
// happened, and a second one would apply the change twice.
var onConflict = retry.Policy{
	Attempts: 10,
	Base:     5 * time.Millisecond,
	RetryIf:  func(err error) bool { return errors.Is(err, ErrConflict) },
}

// Adjust is an optimistic update: it holds no lock or connection while change
// runs, writes only if the version is still the one that it read, and otherwise
// starts again. Use it when the rule is Go code and conflicts are rare.
func Adjust(ctx context.Context, db *pgxpool.Pool, account string, change func(balance int64) int64) (int64, error) {
	return retry.Do(ctx, onConflict, func(ctx context.Context) (int64, error) {
		var balance, version int64
		err := db.QueryRow(ctx, `SELECT balance, version FROM account WHERE id = $1`, account).Scan(&balance, &version)
		if err != nil {
			return 0, err
		}
		balance = change(balance)
		tag, err := db.Exec(ctx, `
			UPDATE account SET balance = $3, version = version + 1
			WHERE id = $1 AND version = $2`, account, version, balance)
		if err == nil && tag.RowsAffected() == 0 {
			err = ErrConflict
		}
		return balance, err
	})
}
