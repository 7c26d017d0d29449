package postgres

import (
	"context"
	"encoding/json"
	"log/slog"
	"math"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/riverqueue/river"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/job"
)

const (
	storeTicks = 30 // for so many ticks a run tries to store its outcome
	// ownsRun matches a job's row while run $2 is its latest and has not finished.
	ownsRun = `id = $1 AND run = $2 AND state = 'running'`
)

var (
	errRunEnded  = fault.Canceled("postgres: the job was cancelled or taken over")
	defaultRetry = retry.Policy{Attempts: 25, Base: time.Second, Max: 5 * time.Minute}
)

// worker is the River worker for jobs of every kind.
type worker struct {
	river.WorkerDefaults[runArgs]
	b *Jobs
}

// Work runs a job. River is never told of a failure, and so counts no attempts:
// its row is either done with, or snoozed until the job needs another run.
func (w *worker) Work(ctx context.Context, j *river.Job[runArgs]) error {
	b := w.b
	r := &run{b: b, id: j.Args.ID, riverID: j.ID}
	b.mu.Lock()
	if b.closed {
		b.mu.Unlock()
		return river.JobSnooze(0)
	}
	runner := b.kinds[j.Queue].runner
	b.runs[r] = struct{}{}
	b.mu.Unlock()
	defer func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if delete(b.runs, r); len(b.runs) == 0 && b.idle != nil {
			close(b.idle)
			b.idle = nil
		}
	}()

	task, err := r.claim()
	if err != nil {
		slog.Warn("asynckit: starting a job failed, and will be tried again", "job_id", r.id, "error", err)
		return river.JobSnooze(b.tick)
	}
	if task == nil {
		return nil // the job has finished, is gone, or has a newer row
	}
	r.watch(runner, *task, ctx.Done())
	if !r.stored && b.work.Err() != nil {
		// Close queues the job too. Whichever comes second finds nothing to do.
		_, _ = r.update(setQueued + `, due_at = now()`)
		return river.JobSnooze(0)
	}
	return r.verdict // if nothing was stored, the job is no longer ours or will be rescued
}

// A run is one process's turn at a job. Its number fences it: once the job has
// been queued again or cancelled, no write of this run matches.
type run struct {
	b        *Jobs
	id       string
	riverID  int64
	number   int
	progress atomic.Uint64 // the bits of a float64

	// Set by finish or retry, which is over when the runner returns.
	stored  bool
	verdict error // for River
}

// claim makes the job this run's. The task is nil if the job is not to be run.
func (r *run) claim() (*job.Task, error) {
	task := &job.Task{Ref: job.Ref{ID: r.id}, Finish: r.finish, Retry: r.retry, Defaults: defaultRetry}
	task.Progress = func(fraction float64) { r.progress.Store(math.Float64bits(fraction)) }

	var scope, input []byte
	var params, fields [][]byte
	claimed, err := r.b.writer.write(&statement{
		sql: `
			UPDATE asynckit.job
			SET state = 'running', run = run + 1, started_at = now(), lease_until = now() + $3::interval
			WHERE id = $1 AND river_id = $2 AND state = 'queued'
			RETURNING run, attempt, kind, scope, params, fields, input`,
		args: []any{r.id, r.riverID, r.b.cfg.RescueAfter},
		dest: []any{&r.number, &task.Attempt, &task.Kind, &scope, &params, &fields, &input},
	})
	if !claimed {
		return nil, err
	}
	task.Scope, task.Input, task.Params, task.Fields = string(scope), input, fromPairs(params), fromPairs(fields)
	return task, nil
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
		// The heartbeat stores the progress and extends the lease.
		owned, err := r.update(`progress = $3, lease_until = now() + $4::interval`, math.Float64frombits(r.progress.Load()), r.b.cfg.RescueAfter)
		if err != nil {
			slog.Warn("asynckit: a job's heartbeat failed", "job_id", r.id, "error", err)
		} else if !owned {
			stop(errRunEnded)
			<-returned
			return
		}
	}
}

func (r *run) finish(result json.RawMessage, p *job.Problem) {
	state, total := job.Completed, &r.b.stats.Completed
	if p != nil {
		state, total = job.Failed, &r.b.stats.Failed
	}
	if r.store(`state = $3, result = $4, problem = $5, `+setFinished, string(state), []byte(result), encodeProblem(p)) {
		r.b.count(total, 1)
	}
}

func (r *run) retry(wait time.Duration) {
	r.verdict = river.JobSnooze(wait)
	r.store(setQueued+`, attempt = attempt + 1, due_at = now() + $3::interval`, wait)
}

// store is update for a run's outcome. It rides out a short loss of the database,
// since the alternative is to do the work again.
func (r *run) store(set string, args ...any) (owned bool) {
	for start, pause := time.Now(), firstPause; ; pause = min(2*pause, r.b.tick) {
		owned, err := r.update(set, args...)
		if r.stored = err == nil; r.stored {
			return owned
		}
		slog.Warn("asynckit: storing a job's outcome failed", "job_id", r.id, "error", err)
		if time.Since(start) > storeTicks*r.b.tick {
			return false
		}
		select {
		case <-time.After(pause):
		case <-r.b.work.Done():
			return false
		}
	}
}

// update sets columns of the job's row, with args from $3, if it is still this run's.
func (r *run) update(set string, args ...any) (owned bool, err error) {
	return r.b.writer.write(&statement{
		sql:  `UPDATE asynckit.job SET ` + set + ` WHERE ` + ownsRun + ` RETURNING run`,
		args: append([]any{r.id, r.number}, args...),
		dest: []any{nil},
	})
}
