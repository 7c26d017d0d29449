package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/future/job"
)

// Pieces of SQL on asynckit.job. Every time is the database's.
const (
	recordColumns = `id, state, created_at, started_at, finished_at, expires_at, progress, result, problem`
	unexpired     = `(expires_at IS NULL OR expires_at > now())`
	unfinished    = `state IN ('queued', 'running')`
	matchesRef    = `id = $1 AND kind = $2 AND scope = $3`
	setFinished   = `finished_at = now(), expires_at = now() + retention, progress = 0, input = NULL, params = NULL`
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

// Submit implements [job.Backend]. A job is committed before it returns. After
// an error that is no refusal, that may or may not have happened.
func (b *Jobs) Submit(ctx context.Context, s job.Submission) (job.Record, error) {
	if err := fault.ContextErr(ctx); err != nil {
		return job.Record{}, err
	}
	for {
		if s.Key != "" {
			if rec, err := b.byKey(ctx, s); !errors.Is(err, job.ErrNotFound) {
				return rec, err
			}
		}
		rec, err := b.insert(ctx, s)
		if errors.Is(err, job.ErrNotFound) {
			continue // a duplicate got in first
		}
		if _, refused := errors.AsType[*job.RefusedError](err); refused {
			b.count(&b.stats.Rejected, 1)
		}
		return rec, err
	}
}

// byKey returns the job that holds s's key. If that has expired, it frees the key.
func (b *Jobs) byKey(ctx context.Context, s job.Submission) (job.Record, error) {
	var fingerprint string
	var live bool
	rec, err := scanRecord(b.pool.QueryRow(ctx,
		`SELECT `+recordColumns+`, fingerprint, `+unexpired+` FROM asynckit.job WHERE key = $1`, s.Key), &fingerprint, &live)
	switch {
	case err != nil:
	case !live:
		err = pgx.BeginTxFunc(ctx, b.pool, readCommitted, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `DELETE FROM asynckit.job WHERE id = $1`, rec.ID)
			return err
		})
		if err == nil {
			err = job.ErrNotFound
		}
	case fingerprint != s.Fingerprint:
		err = job.ErrKeyReused
	default:
		return rec, nil
	}
	return job.Record{}, err
}

// insert stores and queues a job in one transaction, or returns ErrNotFound if
// its key is taken. The unique index makes a duplicate wait for the first one's
// transaction, so that a refusal, which rolls back, leaves the key to it.
func (b *Jobs) insert(ctx context.Context, s job.Submission) (rec job.Record, err error) {
	b.mu.Lock()
	known, closed := b.runners[s.Kind] != nil, b.closed
	b.mu.Unlock()
	if !known {
		return rec, fmt.Errorf("postgres: kind %q is not registered", s.Kind)
	}
	if closed {
		return rec, &fault.RefusedError{Name: b.cfg.Name, Reason: job.ErrClosed}
	}
	var params [][]byte
	for name, value := range s.Params {
		params = append(params, []byte(name), []byte(value))
	}

	err = pgx.BeginTxFunc(ctx, b.pool, readCommitted, func(tx pgx.Tx) error {
		queued, err := b.river.InsertTx(ctx, tx, runArgs{ID: s.ID}, &river.InsertOpts{Queue: s.Kind})
		if err != nil {
			return err
		}
		rec, err = scanRecord(tx.QueryRow(ctx, `
			INSERT INTO asynckit.job (id, kind, scope, key, fingerprint, params, input, river_id, retention)
			VALUES ($1, $2, $3, nullif($4, ''), $5, $6, $7, $8, $9)
			ON CONFLICT (key) DO NOTHING
			RETURNING `+recordColumns,
			s.ID, s.Kind, []byte(s.Scope), s.Key, s.Fingerprint, params, []byte(s.Input), queued.Job.ID, b.cfg.Retention))
		if err != nil {
			return err
		}
		// Last, because the kind's other submissions wait for this row.
		counted, err := tx.Exec(ctx, `
			INSERT INTO asynckit.job_count AS c (kind, stored)
			SELECT $1, 1 WHERE NOT EXISTS (SELECT FROM asynckit.job WHERE kind = $1 AND state = 'queued' OFFSET $2)
			ON CONFLICT (kind) DO UPDATE SET stored = c.stored + 1 WHERE c.stored < $3`,
			s.Kind, b.cfg.MaxQueue, b.cfg.MaxJobs)
		if err == nil && counted.RowsAffected() == 0 {
			err = &fault.RefusedError{Name: b.cfg.Name, Reason: job.ErrFull}
		}
		return err
	})
	if err != nil {
		return job.Record{}, err
	}
	return rec, nil
}

// Get implements [job.Backend]. Progress is as of the job's last heartbeat.
func (b *Jobs) Get(ctx context.Context, ref job.Ref) (job.Record, error) {
	return scanRecord(b.pool.QueryRow(ctx,
		`SELECT `+recordColumns+` FROM asynckit.job WHERE `+matchesRef+` AND `+unexpired,
		ref.ID, ref.Kind, []byte(ref.Scope)))
}

// Cancel implements [job.Backend], whichever process runs the job.
func (b *Jobs) Cancel(ctx context.Context, ref job.Ref) (rec job.Record, err error) {
	err = pgx.BeginTxFunc(ctx, b.pool, readCommitted, func(tx pgx.Tx) (err error) {
		var riverID int64
		rec, err = scanRecord(tx.QueryRow(ctx, `
			UPDATE asynckit.job SET state = 'cancelled', `+setFinished+`
			WHERE `+matchesRef+` AND `+unfinished+`
			RETURNING `+recordColumns+`, river_id`,
			ref.ID, ref.Kind, []byte(ref.Scope)), &riverID)
		if err != nil {
			return err
		}
		if _, err = b.river.JobCancelTx(ctx, tx, riverID); errors.Is(err, river.ErrNotFound) {
			return nil
		}
		return err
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

// sweep deletes expired jobs, fails those that River has given up, and
// refreshes the stats. Every process does so, for its own kinds.
func (b *Jobs) sweep(ctx context.Context, kinds []string) error {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()

	// A kind at a time, so that no statement locks two rows of job_count.
	for _, kind := range kinds {
		if _, err := deleteInBatches(ctx, b.own, "asynckit.job", "kind = $1 AND expires_at <= now()", kind); err != nil {
			return err
		}
	}
	orphans, err := b.own.Exec(ctx, `
		UPDATE asynckit.job SET state = 'failed', problem = $2, `+setFinished+`
		WHERE id IN (
			SELECT id FROM asynckit.job j
			WHERE kind = ANY ($1) AND `+unfinished+` AND (lease_until IS NULL OR lease_until < now())
				AND NOT EXISTS (SELECT FROM asynckit.river_job r WHERE r.id = j.river_id AND r.finalized_at IS NULL)
			FOR UPDATE SKIP LOCKED)`,
		kinds, encodeProblem(problem.Interrupted()))
	if err != nil {
		return err
	}
	b.count(&b.stats.Failed, orphans.RowsAffected())

	var queued, stored int
	var oldest time.Duration
	err = b.own.QueryRow(ctx, `
		SELECT count(*), coalesce(now() - min(created_at), '0'),
			(SELECT coalesce(sum(stored), 0)::bigint FROM asynckit.job_count WHERE kind = ANY ($1))
		FROM asynckit.job WHERE kind = ANY ($1) AND state = 'queued'`, kinds).Scan(&queued, &oldest, &stored)
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stats.Queued, b.stats.OldestWait, b.stats.Stored = queued, oldest, stored
	return nil
}

func encodeProblem(p *job.Problem) []byte {
	if p == nil {
		return nil
	}
	encoded, _ := json.Marshal(p) // strings and an int
	return encoded
}
