package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	// ErrHeld means that the lease is someone else's for now.
	ErrHeld = errors.New("the lease is held")
	// ErrFenced means that a later holder of the lease has already written.
	ErrFenced = errors.New("the lease has passed on")
)

// Acquire takes a lease for d, by the database's clock, and returns a token
// higher than any before it. Use a lease for work too long for a transaction.
// Never delete its row: the tokens would start again.
func Acquire(ctx context.Context, db *pgxpool.Pool, name string, d time.Duration) (token int64, err error) {
	err = db.QueryRow(ctx, `
		INSERT INTO lease VALUES ($1, 1, now() + $2::interval)
		ON CONFLICT (name) DO UPDATE SET token = lease.token + 1, expires = excluded.expires
		WHERE lease.expires <= now()
		RETURNING token`, name, d).Scan(&token)
	if errors.Is(err, pgx.ErrNoRows) {
		return 0, ErrHeld
	}
	return token, err
}

// Publish writes under a lease. A holder can stall past its lease and not know
// it, so what is written to must refuse a token lower than one that it has seen.
func Publish(ctx context.Context, db *pgxpool.Pool, name, body string, token int64) error {
	tag, err := db.Exec(ctx, `
		INSERT INTO report VALUES ($1, $2, $3)
		ON CONFLICT (name) DO UPDATE SET body = excluded.body, token = excluded.token
		WHERE report.token <= excluded.token`, name, body, token)
	if err == nil && tag.RowsAffected() == 0 {
		return ErrFenced
	}
	return err
}
