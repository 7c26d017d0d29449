package postgres

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const connectLimit, pingLimit = 5 * time.Second, 2 * time.Second

// A querier is a pool or a transaction.
type querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// readCommitted overrides a stricter default, under which our statements would
// fail each other.
var readCommitted = pgx.TxOptions{IsoLevel: pgx.ReadCommitted}

// privatePool returns a new pool with the settings of [privateConfig].
func privatePool(like *pgxpool.Pool, size int32) (*pgxpool.Pool, error) {
	return pgxpool.NewWithConfig(context.Background(), privateConfig(like, size))
}

// privateConfig returns the settings of a pool that connects as like does, with another size.
//
// It keeps the hooks that set a connection up, which may fetch a password or
// choose a role. It drops those that run for each use: they are written for the
// application's requests, and may demand a tenant that our contexts do not have.
func privateConfig(like *pgxpool.Pool, size int32) *pgxpool.Config {
	cfg := like.Config()
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = size, 0, 0
	cfg.BeforeAcquire, cfg.PrepareConn, cfg.AfterRelease = nil, nil, nil //nolint:staticcheck // applications still set BeforeAcquire
	cfg.ConnConfig.OnNotification = nil                                  // it would take what LISTEN waits for
	// A connection that hangs, as after a failover, takes the place of a good one.
	cfg.ConnConfig.ConnectTimeout = cmp.Or(cfg.ConnConfig.ConnectTimeout, connectLimit)
	cfg.PingTimeout = cmp.Or(cfg.PingTimeout, pingLimit)
	return cfg
}

// behindPooler reports whether pool's connections lead to a pooler. They then
// share server sessions with other clients, and must not LISTEN or SET. A pooler
// shows itself by the process id that it makes up for each client.
func behindPooler(ctx context.Context, pool *pgxpool.Pool) (pooled bool, err error) {
	err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		return conn.QueryRow(ctx, `SELECT pg_backend_pid() <> $1::bigint`, int64(conn.Conn().PgConn().PID())).Scan(&pooled)
	})
	return pooled, err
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

// queryRow runs one statement [atomically], and scans its row. It returns
// [pgx.ErrNoRows] if there is none.
func queryRow(ctx context.Context, pool *pgxpool.Pool, scan func(pgx.Row) error, sql string, args ...any) error {
	return atomically(ctx, pool, func(batch *pgx.Batch) { batch.Queue(sql, args...).QueryRow(scan) })
}

// into returns a function that scans a row into dest.
func into(dest ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(dest...) }
}

// transact runs fn in a read-committed transaction, after the statements in
// settings. If this process freezes, the server ends the transaction and frees its locks.
func transact(ctx context.Context, pool *pgxpool.Pool, settings string, fn func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{
		BeginQuery:  `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '5s';` + settings,
		CommitQuery: `SET LOCAL lock_timeout = 0; COMMIT`, // commits that notify take turns at a lock
	}, fn)
}
