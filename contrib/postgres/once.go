package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	maxEventID  = 1024 // well within what an index entry holds
	deleteBatch = 5000 // rows a statement, so that no transaction is long
	onceTries   = 20   // each one that fails means that a duplicate got through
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
// The transaction has db's default isolation level. If the database cannot be
// reached, the error wraps a problem with status 503.
//
// The id is 1 to 1024 bytes of any value. Each consumer has its own ids.
func Once(ctx context.Context, db DB, consumer, id string, effect func(tx pgx.Tx) error) (applied bool, err error) {
	if effect == nil {
		panic("postgres: Once: effect is nil")
	}
	n, err := OnceEach(ctx, db, consumer, []string{id}, func(tx pgx.Tx, _ []int) error { return effect(tx) })
	return n == 1, err
}

// OnceEach is [Once] for a batch of events, in one transaction. It calls effect
// with the indexes in ids, in rising order, of the events that are new, and returns
// how many those were. Of an id that the batch repeats, only the first is new.
// If none is, effect is skipped.
func OnceEach(ctx context.Context, db DB, consumer string, ids []string, effect func(tx pgx.Tx, fresh []int) error) (applied int, err error) {
	if effect == nil {
		panic("postgres: OnceEach: effect is nil")
	}
	for _, id := range ids {
		switch {
		case id == "": // all events without an id would pass for the first
			return 0, errors.New("postgres: Once: the event id is empty")
		case len(id) > maxEventID:
			return 0, fmt.Errorf("postgres: Once: the event id has %d bytes, over the limit of %d", len(id), maxEventID)
		}
	}
	if len(ids) == 0 {
		return 0, nil
	}
	_, nested := db.(pgx.Tx)
	for tries := 1; ; tries++ {
		var fresh []int
		var effectErr error
		err := pgx.BeginFunc(ctx, db, func(tx pgx.Tx) (err error) {
			if fresh, err = recordEvents(ctx, tx, consumer, ids); len(fresh) == 0 {
				return err
			}
			count := len(fresh) // effect may change the slice
			effectErr, applied = effect(tx, fresh), count
			return effectErr
		})
		switch {
		case err == nil:
			return applied, nil
		case effectErr != nil:
			return 0, effectErr
		// Above read committed, an id that a duplicate has just committed fails the
		// statement. The effect has not run, and a new transaction will see the id.
		case len(fresh) == 0 && sqlState(err) == serializationFailure && !nested && tries < onceTries:
		default:
			return 0, fmt.Errorf("postgres: Once: recording event %q: %w", ids[0], explain(ctx, err))
		}
	}
}

// recordEvents inserts ids, and returns the indexes of those that were not there.
func recordEvents(ctx context.Context, tx pgx.Tx, consumer string, ids []string) (fresh []int, err error) {
	first := make(map[string]int, len(ids))
	raw := make([][]byte, len(ids))
	for i, id := range slices.Backward(ids) {
		first[id], raw[i] = i, []byte(id)
	}
	// In order, so that two batches that overlap cannot wait for each other.
	rows, _ := tx.Query(ctx, `
		INSERT INTO asynckit.processed_event (consumer, id)
		SELECT $1::text, id FROM unnest($2::bytea[]) AS id ORDER BY id
		ON CONFLICT DO NOTHING RETURNING id`, consumer, raw)
	fresh, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (int, error) {
		var id []byte
		err := row.Scan(&id)
		return first[string(id)], err
	})
	slices.Sort(fresh)
	return fresh, err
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
		deleted, err := execute(ctx, pool, sql, args...)
		if total += deleted; err != nil || deleted < deleteBatch {
			return total, err
		}
	}
}
