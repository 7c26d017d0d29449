package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/future/job"
)

// Pieces of SQL on asynckit.job. Every time is the database's.
const (
	recordColumns = `id, state, created_at, started_at, finished_at, expires_at, progress, result, problem`
	unexpired     = `(expires_at IS NULL OR expires_at > statement_timestamp())` // now() stands still in a caller's transaction
	unfinished    = `state IN ('queued', 'running')`
	matchesRef    = `id = $1 AND kind = $2 AND scope = $3`
	setFinished   = `finished_at = now(), expires_at = now() + retention, progress = 0, input = NULL, params = NULL, fields = NULL`
	setQueued     = `state = 'queued', started_at = NULL, lease_until = NULL, progress = 0`
)

const (
	requestLimit = 10 * time.Second // for the statements of a request
	queryLimit   = time.Minute      // for those of the upkeep
)

// scanRecord reads recordColumns, then any further columns into more.
func scanRecord(row pgx.Row, more ...any) (rec job.Record, err error) {
	var created, started, finished, expires *time.Time
	var result, failure []byte
	err = row.Scan(append([]any{&rec.ID, &rec.State, &created, &started, &finished, &expires, &rec.Progress, &result, &failure}, more...)...)
	if errors.Is(err, pgx.ErrNoRows) {
		return rec, job.ErrNotFound
	}
	if err == nil && failure != nil {
		err = json.Unmarshal(failure, &rec.Problem)
	}
	rec.CreatedAt, rec.StartedAt, rec.FinishedAt, rec.ExpiresAt = utc(created), utc(started), utc(finished), utc(expires)
	rec.Result = result
	return rec, err
}

func utc(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.UTC()
}

// request calls fn with the pool for requests, and bounds the wait for a database
// that does not answer.
func (b *Jobs) request(ctx context.Context, fn func(context.Context, *pgxpool.Pool) error) error {
	pool := b.shared
	b.mu.Lock()
	if !b.retiring {
		pool = b.requests
		b.borrowers.Add(1)
		defer b.borrowers.Done()
	}
	b.mu.Unlock()
	limited, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	return explain(ctx, fn(limited, pool))
}

// Get implements [job.Backend]. Progress is as of the job's last heartbeat.
func (b *Jobs) Get(ctx context.Context, ref job.Ref) (rec job.Record, err error) {
	err = b.request(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return queryRow(ctx, pool, func(row pgx.Row) (err error) { rec, err = scanRecord(row); return err },
			`SELECT `+recordColumns+` FROM asynckit.job WHERE `+matchesRef+` AND `+unexpired,
			ref.ID, ref.Kind, []byte(ref.Scope))
	})
	return rec, err
}

// Find implements [job.Finder].
func (b *Jobs) Find(ctx context.Context, s job.Submission) (rec job.Record, err error) {
	err = b.request(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return queryRow(ctx, pool, func(row pgx.Row) (err error) { rec, err = scanRepeat(row, &s); return err }, selectByKey, s.Key)
	})
	return rec, err
}

const selectByKey = `SELECT ` + recordColumns + `, fingerprint FROM asynckit.job WHERE key = $1 AND ` + unexpired

// scanRepeat reads the row of selectByKey as the answer to s.
func scanRepeat(row pgx.Row, s *job.Submission) (job.Record, error) {
	var fingerprint string
	rec, err := scanRecord(row, &fingerprint)
	if err == nil && fingerprint != s.Fingerprint {
		return job.Record{}, job.ErrKeyReused
	}
	return rec, err
}

// Cancel implements [job.Backend], whichever process runs the job.
func (b *Jobs) Cancel(ctx context.Context, ref job.Ref) (rec job.Record, err error) {
	err = b.request(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		return transact(ctx, pool, "", func(tx pgx.Tx) (err error) {
			var riverID int64
			rec, err = scanRecord(tx.QueryRow(ctx, `
				UPDATE asynckit.job SET state = 'cancelled', `+setFinished+`
				WHERE `+matchesRef+` AND `+unfinished+`
				RETURNING `+recordColumns+`, river_id`,
				ref.ID, ref.Kind, []byte(ref.Scope)), &riverID)
			if err != nil {
				return err
			}
			return b.cancelRiverRow(ctx, tx, riverID)
		})
	})
	if errors.Is(err, job.ErrNotFound) {
		return b.Get(ctx, ref)
	}
	if err != nil {
		return job.Record{}, err
	}
	b.count(&b.stats.Canceled, 1)
	return rec, nil
}

// toPairs writes a map as names and values in turn, and fromPairs reads it back.
func toPairs(m map[string]string) (pairs [][]byte) {
	for name, value := range m {
		pairs = append(pairs, []byte(name), []byte(value))
	}
	return pairs
}

func fromPairs(pairs [][]byte) map[string]string {
	if len(pairs) == 0 {
		return nil
	}
	m := make(map[string]string, len(pairs)/2)
	for ; len(pairs) >= 2; pairs = pairs[2:] {
		m[string(pairs[0])] = string(pairs[1])
	}
	return m
}

func encodeProblem(p *job.Problem) []byte {
	if p == nil {
		return nil
	}
	encoded, _ := json.Marshal(p) // strings and an int
	return encoded
}
