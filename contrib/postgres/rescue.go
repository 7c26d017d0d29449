package postgres

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"

	"github.com/asynckit/asynckit/fault/problem"
)

const (
	requeueBatch = 100 // jobs in one transaction
	// maxLostRuns ends a job that may itself be what kills its processes.
	maxLostRuns = 5
)

// A rescuer queues the jobs again that would otherwise never finish. River's own
// rescue will not do: only its leader runs it, with the leader's settings, and that
// may be a process of another service.
type rescuer struct {
	b *Jobs
	// When the database last answered, and since when it has done so without a break.
	lastAnswer, answeringSince time.Time
}

func (r *rescuer) rescue(ctx context.Context, k *kind) error {
	b := r.b
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	stranded, err := b.findStranded(ctx, k)
	if err != nil {
		return err
	}
	if time.Since(r.lastAnswer) > b.cfg.RescueAfter/2 {
		r.answeringSince = time.Now()
	}
	r.lastAnswer = time.Now()
	if len(stranded) > 0 {
		if _, err := b.requeue(ctx, b.own, false, `state = 'queued' AND id = ANY ($1) AND river_id = ANY ($2) FOR UPDATE SKIP LOCKED`,
			slices.Collect(maps.Values(stranded)), slices.Collect(maps.Keys(stranded))); err != nil {
			return err
		}
	}
	// An outage lets every lease lapse. Live processes get time for a heartbeat first.
	if time.Since(r.answeringSince) < 2*b.tick {
		return nil
	}
	for n := requeueBatch; n == requeueBatch && err == nil; {
		n, err = b.requeue(ctx, b.own, true,
			`kind = $1 AND state = 'running' AND coalesce(lease_until < now(), true) LIMIT $2 FOR UPDATE SKIP LOCKED`, k.name, requeueBatch)
	}
	return err
}

// findStranded returns queued jobs that River will not deliver, by the id of their
// River row. That row is stuck with a process that died just after fetching it, or
// that could not put it back, or it is gone. Looking at the oldest jobs is enough,
// because the others drain away.
func (b *Jobs) findStranded(ctx context.Context, k *kind) (map[int64]string, error) {
	overdue := map[int64]string{}
	var now time.Time
	err := atomically(ctx, b.own, func(batch *pgx.Batch) {
		batch.Queue(`
			SELECT river_id, id, now() FROM asynckit.job
			WHERE kind = $1 AND state = 'queued' AND created_at < now() - $2::interval AND coalesce(due_at < now() - $2::interval, true)
			ORDER BY created_at LIMIT $3`, k.name, b.cfg.RescueAfter, requeueBatch).Query(func(rows pgx.Rows) error {
			var riverID int64
			var id string
			_, err := pgx.ForEachRow(rows, []any{&riverID, &id, &now}, func() error { overdue[riverID] = id; return nil })
			return err
		})
	})
	if err != nil || len(overdue) == 0 {
		return nil, err
	}
	listed, err := b.river.JobList(ctx, river.NewJobListParams().IDs(slices.Collect(maps.Keys(overdue))...).First(len(overdue)))
	if err != nil {
		return nil, err
	}
	for _, row := range listed.Jobs {
		stuck := row.State == rivertype.JobStateRunning && (row.AttemptedAt == nil || now.Sub(*row.AttemptedAt) > b.cfg.RescueAfter)
		if row.FinalizedAt == nil && !stuck {
			delete(overdue, row.ID)
		}
	}
	return overdue, nil
}

// A displaced job is one that needs a new River row.
type displaced struct {
	ID, Kind string
	RiverID  int64
	Rescues  int
}

// requeue queues the jobs that the SQL in where selects and locks, and returns how
// many it found. Each gets a new River row, and whoever holds the old one can no
// longer claim the job. If their runs were lost, that uses up an attempt.
func (b *Jobs) requeue(ctx context.Context, pool *pgxpool.Pool, lost bool, where string, args ...any) (found int, err error) {
	var jobs []displaced
	var failed int64
	err = transact(ctx, pool, "", func(tx pgx.Tx) (err error) {
		rows, _ := tx.Query(ctx, `SELECT id, kind, river_id, rescues FROM asynckit.job WHERE `+where, args...)
		if jobs, err = pgx.CollectRows(rows, pgx.RowToStructByPos[displaced]); len(jobs) == 0 {
			return err
		}
		var statements pgx.Batch
		var params []river.InsertManyParams
		for _, j := range jobs {
			if err := b.cancelRiverRow(ctx, tx, j.RiverID); err != nil {
				return err
			}
			if lost && j.Rescues+1 >= maxLostRuns {
				failed++
				statements.Queue(`UPDATE asynckit.job SET state = 'failed', problem = $2, `+setFinished+` WHERE id = $1`,
					j.ID, encodeProblem(problem.Interrupted()))
			} else {
				params = append(params, riverRow(j.Kind, j.ID))
			}
		}
		if len(params) > 0 {
			riverIDs, err := b.insertRiverRows(ctx, tx, params)
			if err != nil {
				return err
			}
			for id, riverID := range riverIDs {
				statements.Queue(`
					UPDATE asynckit.job SET `+setQueued+`, due_at = now(), river_id = $2,
						attempt = attempt + $3::boolean::integer, rescues = rescues + $3::boolean::integer
					WHERE id = $1`, id, riverID, lost)
			}
		}
		return tx.SendBatch(ctx, &statements).Close()
	})
	if err != nil {
		return 0, err
	}
	b.count(&b.stats.Failed, failed)
	if lost {
		for _, j := range jobs {
			slog.Warn("asynckit: a job's process stopped answering", "job_kind", j.Kind, "job_id", j.ID, "lost_runs", j.Rescues+1, "limit", maxLostRuns)
		}
	}
	return len(jobs), nil
}
