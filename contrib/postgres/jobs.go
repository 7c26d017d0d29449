package postgres

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/keyed/coalesce"
)

// JobsConfig configures [Jobs]. Its zero value is ready to use. Give every
// process that serves a kind the same limits.
//
// The limits are approximate, because submissions do not wait for one another to
// be counted. One scope cannot lock the others out: at a limit, a scope that holds
// under 1% of it is still accepted, until the total is 10% over.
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
	// not started or wait for a retry. Zero means 10,000.
	MaxQueue int

	// RescueAfter is how long a running job may go without a heartbeat before its
	// process counts as dead. It is queued again a moment later.
	// It does not limit how long a job runs. Zero means 10 s; the least is 1 s.
	RescueAfter time.Duration
}

// Jobs is a durable [job.Backend]. Any process on the same database answers for
// any job, and those that have registered its kind run it.
//
// A job that fails is retried as [job.Config.Retry] says. It may also run again
// after a crash, or when its process loses the database, so its effects must bear
// repeating: [Once] with the job's ID sees to that. Only the latest run's outcome
// is kept. After 5 runs were lost in that way, the job fails with 503.
//
// A job's context has its submitter's log fields and trace, but no other values.
// If the database cannot be reached, an error wraps a problem with status 503.
type Jobs struct {
	// Our table says what a job is and how it stands. River's row only says that
	// it needs a run, so River's clean-up cannot touch a key or a result, and a row
	// that is lost or stuck can be replaced.
	cfg   JobsConfig
	id    string // names this process as a kind's reporter
	river *river.Client[pgx.Tx]
	tick  time.Duration // between heartbeats, and between rounds of upkeep

	// Jobs may hold every connection of the caller's pool, and a flood of requests
	// must not delay a heartbeat. So each has a pool of its own.
	shared   *pgxpool.Pool // the caller's, for requests after Close
	requests *pgxpool.Pool
	own      *pgxpool.Pool // for River, runs and upkeep
	inserts  *coalesce.Loader[*job.Submission, outcome]
	writer   *writer

	work       context.Context // the parent of every job's context
	abandon    context.CancelCauseFunc
	stop       context.CancelFunc // ends the upkeep, which then stops River
	stopped    chan struct{}
	registered chan struct{}  // tells the upkeep of a new kind
	borrowers  sync.WaitGroup // calls that use requests

	mu       sync.Mutex
	kinds    map[string]*kind
	runs     map[*run]struct{}
	stats    job.Stats // the name and the totals
	closed   bool
	retiring bool          // requests is about to be closed
	closers  int           // calls of Close that have not given up
	idle     chan struct{} // closed, and forgotten, when no job runs
}

var _ interface {
	job.Backend
	job.Finder
} = (*Jobs)(nil)

const ownConns, requestConns = 4, 4

// OpenJobs returns a backend that runs each kind's jobs from the moment that
// [job.New] registers it, until Close. [Migrate] must have run. ctx bounds only
// the call.
//
// It opens up to 9 connections of its own with pool's settings, so it goes on
// working when pool is exhausted. They get pool's hooks for connecting, and not
// those for acquiring and releasing.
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
		cfg: cfg, id: rand.Text(), shared: pool, tick: min(cfg.RescueAfter/5, 2*time.Second),
		stopped: make(chan struct{}), registered: make(chan struct{}, 1),
		kinds: map[string]*kind{}, runs: map[*run]struct{}{}, stats: job.Stats{Name: cfg.Name},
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
	if b.requests, err = privatePool(b.shared, requestConns); err != nil {
		return err
	}
	if err = checkSchema(ctx, b.requests); err == nil {
		err = b.startRiver(ctx)
	}
	if err != nil {
		b.requests.Close()
		return err
	}
	// Submissions leave a connection free for polls.
	b.inserts = coalesce.NewLoader(coalesce.LoaderConfig{Name: b.cfg.Name, MaxBatch: batchSize, InFlight: requestConns - 1, Timeout: requestLimit}, b.insertTogether)
	b.writer = newWriter(b.cfg.Name, b.own, b.cfg.RescueAfter)
	b.work, b.abandon = context.WithCancelCause(context.Background())
	ctx, b.stop = context.WithCancel(context.Background())
	go b.keepUp(ctx)
	return nil
}

// Register implements [job.Backend].
func (b *Jobs) Register(name string, run job.Runner) {
	if run == nil {
		panic("postgres: Register: run is nil")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.kinds[name] != nil {
		panic(fmt.Sprintf("postgres: kind %q is already registered", name))
	}
	b.kinds[name] = newKind(name, run, b.cfg)
	select {
	case b.registered <- struct{}{}:
	default:
	}
}

// Stats returns a snapshot without asking the database. Queued, Stored and
// OldestWait are for the registered kinds in all processes. They are a couple of
// seconds old, and Stored up to 20 s for each million jobs. One process reports a
// kind, and the others have its figures in QueuedElsewhere and StoredElsewhere too.
// The rest counts what this process did, and Waiting is 0.
func (b *Jobs) Stats() job.Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.stats
	s.Running = len(b.runs)
	for _, k := range b.kinds {
		s.Queued, s.Stored, s.OldestWait = s.Queued+k.queued.counted, s.Stored+k.stored.counted, max(s.OldestWait, k.oldestWait)
		if b.retiring || time.Now().After(k.reportsUntil) {
			s.QueuedElsewhere, s.StoredElsewhere = s.QueuedElsewhere+k.queued.counted, s.StoredElsewhere+k.stored.counted
		}
	}
	return s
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
