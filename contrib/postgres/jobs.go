package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/pprof"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/job"
)

// JobsConfig configures [Jobs]. Its zero value is ready to use. Give every
// process that serves a kind the same limits.
type JobsConfig struct {
	// Name appears in refusals, Stats and pprof labels.
	Name string

	// Workers is how many jobs of each kind this process runs at once.
	// Zero means 16.
	Workers int

	// Retention is how long a job and its key are kept once it has finished.
	// Zero means 24 hours.
	Retention time.Duration

	// MaxJobs bounds the jobs of each kind in the database, finished or not.
	// Nothing is forgotten early to make room: new jobs are refused with
	// [job.ErrFull]. Zero means 1,000,000.
	MaxJobs int

	// MaxQueue refuses new jobs of a kind in the same way while that many have
	// not started. Submissions that race may each take the last place.
	// Zero means 10,000.
	MaxQueue int

	// RescueAfter is how long a running job may go without a heartbeat before its
	// process counts as dead. River then takes up to 40 s more to run it again.
	// It does not limit how long a job runs. Zero means 10 s; the least is 1 s.
	RescueAfter time.Duration
}

// Jobs is a durable [job.Backend]. Any process on the same database answers for
// any job, and those that have registered its kind run it.
//
// A job may run again after a crash, or when its process loses the database, so
// its effects must bear repeating: [Once] with the job's ID sees to that. Only
// the latest run's outcome is kept. After 5 such runs the job fails with 503.
// An error, a panic or the time limit fails a job for good, as it does in memory.
//
// A job's context has none of the values of the request that submitted it.
type Jobs struct {
	// Our table says what a job is and how it stands. River's row only says that
	// it needs a run, so River's clean-up cannot touch a key or a result.
	cfg   JobsConfig
	pool  *pgxpool.Pool // the caller's, for requests
	own   *pgxpool.Pool // for River and heartbeats, which busy jobs must not starve
	river *river.Client[pgx.Tx]
	tick  time.Duration // between heartbeats, and between rounds of upkeep

	work       context.Context // the parent of every job's context
	abandon    context.CancelCauseFunc
	stop       context.CancelFunc // ends the upkeep, which then stops River
	stopped    chan struct{}
	registered chan struct{} // tells the upkeep of a new kind

	mu      sync.Mutex
	runners map[string]job.Runner
	stats   job.Stats
	closed  bool
	closers int           // calls of Close that wait
	idle    chan struct{} // closed, and forgotten, when no job runs
}

var _ job.Backend = (*Jobs)(nil)

// OpenJobs returns a backend that runs each kind's jobs from the moment that
// [job.New] registers it, until Close. [Migrate] must have run. ctx bounds only
// the call.
//
// Requests use pool. Queueing and heartbeats use up to 5 more connections with
// the same settings, one of them for LISTEN.
//
// It panics if pool is nil or a setting is out of range.
func OpenJobs(ctx context.Context, pool *pgxpool.Pool, cfg JobsConfig) (*Jobs, error) {
	if pool == nil {
		panic("postgres: OpenJobs: pool is nil")
	}
	cfg.Workers = setting("Workers", cfg.Workers, 16, 1)
	cfg.Retention = setting("Retention", cfg.Retention, 24*time.Hour, time.Millisecond)
	cfg.MaxJobs = setting("MaxJobs", cfg.MaxJobs, 1_000_000, 1)
	cfg.MaxQueue = setting("MaxQueue", cfg.MaxQueue, 10_000, 1)
	cfg.RescueAfter = setting("RescueAfter", cfg.RescueAfter, 10*time.Second, time.Second)
	if cfg.Workers > river.QueueNumWorkersMax {
		panic(fmt.Sprintf("postgres: JobsConfig.Workers must be at most %d, got %d", river.QueueNumWorkersMax, cfg.Workers))
	}

	b := &Jobs{
		cfg: cfg, pool: pool, tick: min(cfg.RescueAfter/5, 2*time.Second),
		stopped: make(chan struct{}), registered: make(chan struct{}, 1),
		runners: map[string]job.Runner{}, stats: job.Stats{Name: cfg.Name},
	}
	if err := b.start(ctx); err != nil {
		return nil, fmt.Errorf("postgres: OpenJobs: %w", err)
	}
	return b, nil
}

func setting[T int | time.Duration](name string, value, standard, least T) T {
	if value = cmp.Or(value, standard); value < least {
		panic(fmt.Sprintf("postgres: JobsConfig.%s must be at least %v, got %v", name, least, value))
	}
	return value
}

func (b *Jobs) start(ctx context.Context) (err error) {
	if err := checkSchema(ctx, b.pool); err != nil {
		return err
	}
	if b.own, err = privatePool(b.pool, 4); err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, &worker{b: b})
	b.river, err = river.NewClient(riverpgxv5.New(b.own), &river.Config{
		Schema:  schema,
		Logger:  slog.Default(),
		Workers: workers,
		// Each kind gets a queue when it is registered, so that no process takes
		// a job that it cannot run. River will not start with none, and on 32 bits
		// its jitter overflows if this one is polled much more rarely.
		Queues:                      map[string]river.QueueConfig{"no|kind": {MaxWorkers: 1, FetchPollInterval: 10 * time.Second}},
		MaxAttempts:                 5,
		JobTimeout:                  -1, // the runner has the time limit
		RescueStuckJobsAfter:        b.cfg.RescueAfter,
		CompletedJobRetentionPeriod: time.Hour,
	})
	if err == nil {
		err = b.river.Start(context.Background())
	}
	if err != nil {
		b.own.Close()
		return err
	}
	b.work, b.abandon = context.WithCancelCause(context.Background())
	ctx, b.stop = context.WithCancel(context.Background())
	go b.keepUp(ctx)
	return nil
}

// Register implements [job.Backend].
func (b *Jobs) Register(kind string, run job.Runner) {
	if run == nil {
		panic("postgres: Register: run is nil")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.runners[kind] != nil {
		panic(fmt.Sprintf("postgres: kind %q is already registered", kind))
	}
	b.runners[kind] = run
	select {
	case b.registered <- struct{}{}:
	default:
	}
}

// keepUp does the periodic work until ctx ends, then shuts River down.
func (b *Jobs) keepUp(ctx context.Context) {
	pprof.SetGoroutineLabels(b.labels())
	defer close(b.stopped)
	defer b.own.Close()
	defer b.river.Stop(context.Background()) //nolint:errcheck // fails only if its context ends

	ticker := time.NewTicker(b.tick)
	defer ticker.Stop()
	serving := map[string]bool{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-b.registered:
		case <-ticker.C:
		}
		b.mu.Lock()
		kinds := slices.Collect(maps.Keys(b.runners))
		b.mu.Unlock()

		var err error
		for _, kind := range kinds {
			if !serving[kind] {
				failure := b.serve(ctx, kind)
				serving[kind], err = failure == nil, errors.Join(err, failure)
			}
		}
		if err = errors.Join(err, b.sweep(ctx, kinds)); err != nil && ctx.Err() == nil {
			slog.Error("asynckit: job upkeep failed, and will be tried again", "name", b.cfg.Name, "error", err)
		}
	}
}

// serve starts fetching a kind's jobs.
func (b *Jobs) serve(ctx context.Context, kind string) error {
	err := b.river.Queues().Add(kind, river.QueueConfig{MaxWorkers: b.cfg.Workers})
	if err != nil {
		// A queue that failed to start keeps its name, which would fail the next try.
		err = errors.Join(err, b.river.Queues().Remove(ctx, kind))
	}
	return err
}

// Close refuses new jobs with [job.ErrClosed] and waits for the ones that this
// process is running. Queued jobs stay for other processes. The pool stays open.
//
// If ctx ends first, the error matches ctx.Err() and counts the running jobs.
// When the last waiting call gives up, their contexts end, and each one whose
// function then fails is queued again. A later call waits for that.
func (b *Jobs) Close(ctx context.Context) error {
	b.mu.Lock()
	b.closed = true
	b.mu.Unlock()
	b.stop()

	err := b.drain(ctx)
	if err == nil {
		// Every outcome is stored, so nothing is lost if ctx cuts this short.
		select {
		case <-b.stopped:
		case <-ctx.Done():
		}
	}
	return err
}

// drain waits until no job runs. The last call to give up cancels the jobs.
func (b *Jobs) drain(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closers++
	for b.stats.Running > 0 && ctx.Err() == nil {
		if b.idle == nil {
			b.idle = make(chan struct{})
		}
		idle := b.idle
		b.mu.Unlock()
		select {
		case <-idle:
		case <-ctx.Done():
		}
		b.mu.Lock()
	}
	b.closers--
	if b.stats.Running == 0 {
		return nil
	}
	if b.closers == 0 {
		b.abandon(fault.Canceled("postgres: the backend was closed"))
	}
	err := fault.ContextErr(ctx)
	if !errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("%w: %w", ctx.Err(), err)
	}
	return fmt.Errorf("postgres: close gave up with %d unfinished: %w", b.stats.Running, err)
}

// Stats returns a snapshot without asking the database. Queued, Stored and
// OldestWait are for the registered kinds in all processes, as of a couple of
// seconds ago. The rest counts what this process did, and Waiting is 0.
func (b *Jobs) Stats() job.Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.stats
}

// count adds to one of the totals in b.stats.
func (b *Jobs) count(total *uint64, n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*total += uint64(n)
}

// labels returns the pprof labels of the backend's goroutines.
func (b *Jobs) labels() context.Context {
	return pprof.WithLabels(context.Background(), pprof.Labels("asynckit.kind", "job", "asynckit.name", b.cfg.Name))
}
