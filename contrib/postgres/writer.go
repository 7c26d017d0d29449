package postgres

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/keyed/coalesce"
)

// A writer runs the statements of runs: claims, heartbeats and outcomes. Those
// that arrive together share a transaction. With a commit for each, a process
// could finish only a few hundred jobs a second when commits take milliseconds.
type writer struct {
	pool    *pgxpool.Pool
	limit   time.Duration // for a write
	batches *coalesce.Loader[*statement, bool]
}

// A statement changes one job's row, and returns some of it into dest.
type statement struct {
	sql        string
	args, dest []any
}

// leastWriteLimit lets a large result be stored, however short the lease.
const leastWriteLimit = 3 * time.Second

func newWriter(name string, pool *pgxpool.Pool, lease time.Duration) *writer {
	// Half the lease, so that a heartbeat on a dead connection leaves time for another.
	limit := min(max(lease/2, leastWriteLimit), queryLimit)
	w := &writer{pool: pool, limit: limit}
	w.batches = coalesce.NewLoader(coalesce.LoaderConfig{Name: name, MaxBatch: batchSize, MaxKeys: math.MaxInt, Timeout: limit},
		func(ctx context.Context, batch []*statement) (map[*statement]bool, error) {
			return w.send(ctx, batch, true)
		})
	return w
}

// write runs s, and reports whether it matched its row. After an error, s.dest
// may still be written to.
func (w *writer) write(s *statement) (matched bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), w.limit)
	defer cancel()
	matched, err = w.batches.Load(ctx, s)
	if sqlState(err) == "" || isOutage(err) {
		return matched, err
	}
	// The batch may have failed over another statement, or met a locked row.
	results, err := w.send(ctx, []*statement{s}, false)
	return results[s], err
}

func (w *writer) send(ctx context.Context, statements []*statement, shared bool) (map[*statement]bool, error) {
	matched := make(map[*statement]bool, len(statements))
	err := atomically(ctx, w.pool, func(batch *pgx.Batch) {
		if shared {
			batch.Queue(briefLockWait)
		}
		for _, s := range statements {
			batch.Queue(s.sql, s.args...).QueryRow(func(row pgx.Row) error {
				err := row.Scan(s.dest...)
				if matched[s] = err == nil; errors.Is(err, pgx.ErrNoRows) {
					return nil
				}
				return err
			})
		}
	})
	if err != nil {
		return nil, err
	}
	return matched, nil
}
