package postgres

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"math"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/job"
)

const (
	queryLimit = time.Minute // for statements that no request bounds
	storeTries = 30          // a tick apart, before a finished run is given up
	// ownsRun matches a job's row while run $2 is its latest and has not finished.
	ownsRun = `id = $1 AND run = $2 AND state = 'running'`
)

var errRunEnded = fault.Canceled("postgres: the job was cancelled or taken over")

// runArgs is all that River knows of a job.
type runArgs struct {
	ID string `json:"id"`
}

func (runArgs) Kind() string { return "asynckit_job" }

// worker is the River worker for jobs of every kind.
type worker struct {
	river.WorkerDefaults[runArgs]
	b *Jobs
}

// Timeout is what River's rescuer asks before it takes a job for stuck: it spares
// one that has no timeout. A fixed answer would have to exceed the longest job,
// and a crash would cost that long. So a job has none while its lease holds.
// Each heartbeat records the lease's new end as the job's output.
func (w *worker) Timeout(j *river.Job[runArgs]) time.Duration {
	var until time.Time
	_ = json.Unmarshal(j.Output(), &until) // there is none before the first heartbeat
	if time.Since(*j.AttemptedAt) < w.b.cfg.RescueAfter || time.Now().Before(until) {
		return -1
	}
	return w.b.cfg.RescueAfter
}

// Work runs a job. Whatever becomes of the job, River is told of success,
// unless the job needs another run.
func (w *worker) Work(ctx context.Context, j *river.Job[runArgs]) error {
	b := w.b
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return river.JobSnooze(0) // back to the queue, without using up an attempt
	}
	runner := b.runners[j.Queue]
	b.stats.Running++
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.stats.Running--; b.stats.Running == 0 {
			if b.idle != nil {
				close(b.idle)
				b.idle = nil
			}
		}
	}()

	r := &run{b: b, id: j.Args.ID, riverID: j.ID}
	task, err := r.claim()
	if errors.Is(err, pgx.ErrNoRows) {
		return nil // it has finished, or is gone
	}
	if err != nil {
		return err
	}
	r.watch(runner, task, ctx.Done())
	if r.finished && r.storeErr == nil {
		return nil
	}

	owned, err := r.update(`state = 'queued', started_at = NULL, lease_until = NULL, progress = 0`)
	if err = errors.Join(r.storeErr, err); err == nil && owned {
		return river.JobSnooze(0)
	}
	return err
}

// A run is one process's turn at a job. Its number fences it: once another run
// has claimed the job, or a client has cancelled it, no write of this one matches.
type run struct {
	b        *Jobs
	id       string
	riverID  int64
	number   int
	progress atomic.Uint64 // the bits of a float64

	// Set by finish, which is over when the runner returns.
	finished bool
	storeErr error
}

func (r *run) claim() (job.Task, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryLimit)
	defer cancel()
	task := job.Task{Ref: job.Ref{ID: r.id}, Finish: r.finish}
	task.Progress = func(fraction float64) { r.progress.Store(math.Float64bits(fraction)) }

	var scope, input []byte
	var params [][]byte
	err := r.b.own.QueryRow(ctx, `
		UPDATE asynckit.job
		SET state = 'running', run = run + 1, started_at = now(), lease_until = now() + $2::interval, progress = 0
		WHERE id = $1 AND `+unfinished+`
		RETURNING run, kind, scope, params, input`,
		r.id, r.b.cfg.RescueAfter).Scan(&r.number, &task.Kind, &scope, &params, &input)
	task.Scope, task.Input = string(scope), input
	if len(params) > 0 {
		task.Params = map[string]string{}
	}
	for ; len(params) >= 2; params = params[2:] {
		task.Params[string(params[0])] = string(params[1])
	}
	return task, err
}

// watch calls the runner, and sends heartbeats until it returns. River closes
// hint when the job is cancelled, but only the job's row decides that.
func (r *run) watch(runner job.Runner, task job.Task, hint <-chan struct{}) {
	ctx, stop := context.WithCancelCause(r.b.work)
	defer stop(nil)
	returned := make(chan struct{})
	go func() {
		defer close(returned) // after a Goexit too
		pprof.SetGoroutineLabels(r.b.labels())
		runner(ctx, task)
	}()

	ticker := time.NewTicker(r.b.tick)
	defer ticker.Stop()
	for {
		select {
		case <-returned:
			return
		case <-hint:
			hint = nil
		case <-ticker.C:
		}
		if err := r.heartbeat(); errors.Is(err, pgx.ErrNoRows) {
			stop(errRunEnded)
			<-returned
			return
		} else if err != nil {
			slog.Warn("asynckit: a job's heartbeat failed", "job_id", r.id, "error", err)
		}
	}
}

// heartbeat stores the progress and extends the lease. It returns
// [pgx.ErrNoRows] if the job is no longer this run's.
func (r *run) heartbeat() error {
	ctx, cancel := context.WithTimeout(context.Background(), r.b.cfg.RescueAfter)
	defer cancel()
	var until time.Time
	err := r.b.own.QueryRow(ctx, `
		UPDATE asynckit.job SET progress = $3, lease_until = now() + $4::interval
		WHERE `+ownsRun+` RETURNING lease_until`,
		r.id, r.number, math.Float64frombits(r.progress.Load()), r.b.cfg.RescueAfter).Scan(&until)
	if err == nil {
		_, err = r.b.river.JobUpdate(ctx, r.riverID, &river.JobUpdateParams{Output: until})
	}
	return err
}

// finish stores the outcome. It rides out a short loss of the database, since
// the alternative is to do the work again.
func (r *run) finish(result json.RawMessage, p *job.Problem) {
	r.finished = true
	state, total := job.Completed, &r.b.stats.Completed
	if p != nil {
		state, total = job.Failed, &r.b.stats.Failed
	}
	for tries := 1; ; tries++ {
		var owned bool
		owned, r.storeErr = r.update(`state = $3, result = $4, problem = $5, `+setFinished, state, []byte(result), encodeProblem(p))
		if owned {
			r.b.count(total, 1)
		}
		if r.storeErr == nil {
			return
		}
		slog.Warn("asynckit: storing a job's outcome failed", "job_id", r.id, "error", r.storeErr)
		if tries == storeTries {
			return
		}
		select {
		case <-time.After(r.b.tick):
		case <-r.b.work.Done():
			return
		}
	}
}

// update sets columns of the job's row, with args from $3, if it is still this run's.
func (r *run) update(set string, args ...any) (owned bool, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryLimit)
	defer cancel()
	tag, err := r.b.own.Exec(ctx, `UPDATE asynckit.job SET `+set+` WHERE `+ownsRun, append([]any{r.id, r.number}, args...)...)
	return tag.RowsAffected() == 1, err
}
