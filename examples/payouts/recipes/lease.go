package recipes

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
)

// Publish builds a report and stores it, one process at a time. Use a lease for
// work that is too long for a transaction. Its tables come from postgres.Migrate.
func Publish(ctx context.Context, db *pgxpool.Pool, lease *postgres.Lease, name string, build func(context.Context) (string, error)) error {
	return lease.Do(ctx, func(ctx context.Context, token postgres.Token) error {
		body, err := build(ctx)
		if err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
			// This process may have been paused, and another may have published since.
			if err := token.Check(ctx, tx); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `
				INSERT INTO report VALUES ($1, $2)
				ON CONFLICT (name) DO UPDATE SET body = excluded.body`, name, body)
			return err
		})
	})
}
