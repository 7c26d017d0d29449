package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	maxEventID  = 1024 // well within what an index entry holds
	deleteBatch = 5000 // rows a statement, so that no transaction is long
)

// A DB begins transactions: a *pgxpool.Pool, a *pgx.Conn, or a pgx.Tx, in which
// the new one is a savepoint.
type DB interface {
	Begin(context.Context) (pgx.Tx, error)
}

// Once applies an event's effect unless the consumer has already done so, and
// reports whether it did. It records the event's id in the transaction that it
// gives to effect, so both commit or neither does. An error or a panic from
// effect rolls back and goes to the caller, and the event may be tried again.
//
// A call for an id that another has under way waits for it. Only what effect
// does through tx happens once. After an error from the commit itself, such as
// the end of ctx, the outcome is unknown: calling again is always safe.
//
// The id is 1 to 1024 bytes of any value. Each consumer has its own ids.
func Once(ctx context.Context, db DB, consumer, id string, effect func(tx pgx.Tx) error) (applied bool, err error) {
	switch {
	case effect == nil:
		panic("postgres: Once: effect is nil")
	case id == "": // all events without an id would pass for the first
		return false, errors.New("postgres: Once: the event id is empty")
	case len(id) > maxEventID:
		return false, fmt.Errorf("postgres: Once: the event id has %d bytes, over the limit of %d", len(id), maxEventID)
	}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		tag, err := tx.Exec(ctx, `
			INSERT INTO asynckit.processed_event (consumer, id) VALUES ($1, $2)
			ON CONFLICT DO NOTHING`, consumer, []byte(id))
		if err != nil {
			return fmt.Errorf("postgres: Once: recording event %q: %w", id, err)
		}
		if applied = tag.RowsAffected() == 1; !applied {
			return nil
		}
		return effect(tx)
	})
	return applied && err == nil, err
}

// Prune forgets the ids that [Once] recorded for a consumer more than age ago,
// and returns how many. Such an event would be applied again, so age must be
// longer than any replay can reach back, such as a Kafka topic's retention.
// It deletes in batches, and what it has deleted stays so after an error.
func Prune(ctx context.Context, pool *pgxpool.Pool, consumer string, age time.Duration) (int64, error) {
	if age <= 0 { // an unset setting must not erase every id
		return 0, fmt.Errorf("postgres: Prune: age must be positive, got %v", age)
	}
	n, err := deleteInBatches(ctx, pool, "asynckit.processed_event", "consumer = $1 AND processed_at < now() - $2::interval", consumer, age)
	if err != nil {
		err = fmt.Errorf("postgres: Prune: %w", err)
	}
	return n, err
}

// deleteInBatches deletes the rows that match, except those that another
// process is deleting. Table and where are SQL, and never from input.
func deleteInBatches(ctx context.Context, pool *pgxpool.Pool, table, where string, args ...any) (total int64, err error) {
	sql := fmt.Sprintf(`
		DELETE FROM %[1]s WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM %[1]s WHERE %[2]s LIMIT %[3]d FOR UPDATE SKIP LOCKED))`, table, where, deleteBatch)
	for {
		tag, err := pool.Exec(ctx, sql, args...)
		total += tag.RowsAffected()
		if err != nil || tag.RowsAffected() < deleteBatch {
			return total, err
		}
	}
}
