package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/asynckit/asynckit/future/parallel"
)

// A Querier runs queries: a *pgxpool.Pool, a *pgx.Conn or a pgx.Tx.
type Querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Rows returns a query's rows as a source for [parallel.Stream], which reads them
// as it has room. scan turns a row into an item, as [pgx.RowTo] and
// [pgx.RowToStructByName] do. Each run of the source runs the query again.
//
// The query holds its connection until its last row has been read, so work on
// the items needs other connections. A stream that ends early cancels the query.
// By default pgx then closes the connection, which ends a transaction on it.
//
// If the database cannot be reached, the error wraps a problem with status 503.
func Rows[T any](db Querier, scan pgx.RowToFunc[T], sql string, args ...any) parallel.Source[T] {
	if db == nil || scan == nil {
		panic("postgres: Rows: db or scan is nil")
	}
	return func(ctx context.Context, yield func(T) bool) error {
		rows, err := db.Query(ctx, sql, args...)
		if err != nil {
			return explain(ctx, err)
		}
		defer rows.Close()
		for rows.Next() {
			item, err := scan(rows)
			if err != nil || !yield(item) {
				return err
			}
		}
		return explain(ctx, rows.Err())
	}
}
