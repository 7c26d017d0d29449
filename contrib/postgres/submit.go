package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/asynckit/asynckit/future/job"
)

const (
	batchSize = 100 // submissions, or statements of runs, in one transaction

	// A key may be held by someone's open transaction. An insert that waited for
	// that would hold up the rest of its batch, and keep a connection from other
	// requests. So it gives up soon, and waits outside the database.
	briefLockWait         = `SET LOCAL lock_timeout = '20ms'`
	firstPause, lastPause = 10 * time.Millisecond, 500 * time.Millisecond
)

// An outcome is the answer to one submission.
type outcome struct {
	rec job.Record
	err error
}

// Submit implements [job.Backend]. A job is committed before it returns. After
// an error that is no refusal, that may or may not have happened.
//
// Submissions that arrive together share a transaction, and so the cost of its commit.
func (b *Jobs) Submit(ctx context.Context, s job.Submission) (job.Record, error) {
	for pause := time.Duration(0); ; pause = min(max(2*pause, firstPause), lastPause) {
		var got outcome
		err := b.request(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
			done, err := b.admit(ctx, &s)
			if err != nil {
				return err
			}
			defer done()
			if pause == 0 {
				got, err = b.inserts.Load(ctx, &s)
				return err
			}
			outcomes, err := b.insertTogether(ctx, []*job.Submission{&s})
			got = outcomes[&s]
			return err
		})
		if _, refused := errors.AsType[*job.RefusedError](err); refused {
			return b.refuse(err, &s, func() (job.Record, error) { return b.Find(ctx, s) })
		}
		// In a batch, the server's error may be about another submission.
		state := sqlState(err)
		if state != lockNotAvailable && state != deadlockDetected && (pause > 0 || state == "" || isOutage(err)) {
			return got.rec, cmp.Or(err, got.err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

// SubmitTx starts a job in the caller's transaction: the job exists, and runs,
// exactly if tx commits. The resource's backend must be a [*Jobs] on tx's database.
// In all else it is [job.Resource.Submit].
//
// The open transaction holds up only submissions with the same key. After a
// refusal or [job.ErrKeyReused], nothing was written and tx is still usable. Above
// read committed, a key that was taken after tx began is a serialization failure.
func SubmitTx[In, Out any](ctx context.Context, tx pgx.Tx, r *job.Resource[In, Out], req job.Request[In]) (job.Status[Out], error) {
	if tx == nil || r == nil {
		panic("postgres: SubmitTx: tx or r is nil")
	}
	return r.SubmitVia(ctx, req, func(backend job.Backend, s job.Submission) (job.Record, error) {
		// An interface, so that a type which embeds *Jobs will do.
		b, ok := backend.(interface {
			submitTx(context.Context, pgx.Tx, *job.Submission) (job.Record, error)
		})
		if !ok {
			return job.Record{}, fmt.Errorf("postgres: SubmitTx: the backend is a %T, not a *postgres.Jobs", backend)
		}
		return b.submitTx(ctx, tx, &s)
	})
}

func (b *Jobs) submitTx(ctx context.Context, tx pgx.Tx, s *job.Submission) (job.Record, error) {
	done := func() {}
	defer func() { done() }()
	err := b.request(ctx, func(ctx context.Context, _ *pgxpool.Pool) error {
		admitted, err := b.admit(ctx, s)
		if err == nil {
			done = admitted
		}
		return err
	})
	if _, refused := errors.AsType[*job.RefusedError](err); refused {
		return b.refuse(err, s, func() (job.Record, error) {
			rec, err := scanRepeat(tx.QueryRow(ctx, selectByKey, s.Key), s)
			return rec, explain(ctx, err)
		})
	}
	if err != nil {
		return job.Record{}, err
	}
	outcomes, err := b.insert(ctx, tx, []*job.Submission{s})
	return outcomes[s].rec, cmp.Or(explain(ctx, err), outcomes[s].err)
}

// refuse returns the refusal, unless s repeats a key: that needs no room.
func (b *Jobs) refuse(refusal error, s *job.Submission, find func() (job.Record, error)) (job.Record, error) {
	if s.Key != "" {
		if rec, err := find(); !errors.Is(err, job.ErrNotFound) {
			return rec, err
		}
	}
	b.count(&b.stats.Rejected, 1)
	return job.Record{}, refusal
}

// insertTogether is insert in a transaction of its own.
func (b *Jobs) insertTogether(ctx context.Context, batch []*job.Submission) (outcomes map[*job.Submission]outcome, err error) {
	// In order, so that two batches with the same keys cannot wait for each other.
	slices.SortStableFunc(batch, func(a, b *job.Submission) int { return cmp.Compare(a.Key, b.Key) })
	err = transact(ctx, b.requests, briefLockWait, func(tx pgx.Tx) (err error) {
		outcomes, err = b.insert(ctx, tx, batch)
		return err
	})
	if err != nil {
		return nil, err
	}
	return outcomes, nil
}

// insert stores and queues jobs. One whose key is taken gets that key's job.
//
// It does not look the keys up first. Most are new, and in a caller's serializable
// transaction the lookup would conflict with other transactions' inserts.
func (b *Jobs) insert(ctx context.Context, tx pgx.Tx, batch []*job.Submission) (map[*job.Submission]outcome, error) {
	params := make([]river.InsertManyParams, len(batch))
	for i, s := range batch {
		params[i] = riverRow(s.Kind, s.ID)
	}
	riverIDs, err := b.insertRiverRows(ctx, tx, params)
	if err != nil {
		return nil, err
	}
	outcomes := make(map[*job.Submission]outcome, len(batch))
	// A third round is needed only if a key's job goes between two statements.
	for round := 1; len(outcomes) < len(batch); round++ {
		var statements pgx.Batch
		for _, s := range batch {
			if _, answered := outcomes[s]; !answered {
				b.queueInsert(&statements, s, riverIDs[s.ID], round > 1, outcomes)
			}
		}
		if err := tx.SendBatch(ctx, &statements).Close(); err != nil {
			return nil, err
		}
	}

	var unused []int64
	for s, got := range outcomes {
		if got.rec.ID != s.ID {
			unused = append(unused, riverIDs[s.ID])
		}
	}
	if len(unused) > 0 {
		if _, err := b.river.JobDeleteManyTx(ctx, tx, river.NewJobDeleteManyParams().IDs(unused...).First(len(unused))); err != nil {
			return nil, err
		}
	}
	return outcomes, nil
}

// queueInsert adds the statements for s, which note its outcome if they find one.
func (b *Jobs) queueInsert(statements *pgx.Batch, s *job.Submission, riverID int64, keyTaken bool, outcomes map[*job.Submission]outcome) {
	note := func(rec job.Record, err error) error {
		switch {
		case err == nil, errors.Is(err, job.ErrKeyReused):
			outcomes[s] = outcome{rec, err}
		case !errors.Is(err, job.ErrNotFound):
			return err
		}
		return nil
	}
	if keyTaken {
		// Not a DELETE, whose trigger would lock the kind's count until the commit.
		statements.Queue(`UPDATE asynckit.job SET key = NULL WHERE key = $1 AND NOT `+unexpired, s.Key)
	}
	statements.Queue(`
		INSERT INTO asynckit.job (id, kind, scope, key, fingerprint, params, fields, input, river_id, retention)
		VALUES ($1, $2, $3, nullif($4, ''), $5, $6, $7, $8, $9, $10)
		ON CONFLICT (key) DO NOTHING
		RETURNING `+recordColumns,
		s.ID, s.Kind, []byte(s.Scope), s.Key, s.Fingerprint, toPairs(s.Params), toPairs(s.Fields), []byte(s.Input), riverID, b.cfg.Retention,
	).QueryRow(func(row pgx.Row) error { return note(scanRecord(row)) })
	if keyTaken {
		statements.Queue(selectByKey, s.Key).QueryRow(func(row pgx.Row) error { return note(scanRepeat(row, s)) })
	}
}
