package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A querier is a pool or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// readCommitted overrides a stricter default, under which our statements would
// fail each other.
var readCommitted = pgx.TxOptions{IsoLevel: pgx.ReadCommitted}

// privatePool returns a new pool that connects as like does, with another size.
//
// It keeps the hooks that set a connection up, which may fetch a password or
// choose a role. It drops those that run for each use: they are written for the
// application's requests, and may demand a tenant that our contexts do not have.
func privatePool(like *pgxpool.Pool, size int32) (*pgxpool.Pool, error) {
	cfg := like.Config()
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = size, 0, 0
	cfg.BeforeAcquire, cfg.PrepareConn, cfg.AfterRelease = nil, nil, nil //nolint:staticcheck // applications still set BeforeAcquire
	cfg.ConnConfig.OnNotification = nil                                  // it would take what LISTEN waits for
	return pgxpool.NewWithConfig(context.Background(), cfg)
}

// atomically runs the statements that queue adds as one read-committed
// transaction, in one round trip. The server never waits for this process in the
// middle of it, so a process that freezes holds no lock.
func atomically(ctx context.Context, pool *pgxpool.Pool, queue func(*pgx.Batch)) error {
	var batch pgx.Batch
	batch.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
	queue(&batch)
	batch.Queue(`COMMIT`)
	return pool.SendBatch(ctx, &batch).Close()
}

// execute runs one statement [atomically], and returns how many rows it changed.
func execute(ctx context.Context, pool *pgxpool.Pool, sql string, args ...any) (rows int64, err error) {
	err = atomically(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(sql, args...).Exec(func(tag pgconn.CommandTag) error {
			rows = tag.RowsAffected()
			return nil
		})
	})
	if err != nil {
		return 0, err
	}
	return rows, nil
}
