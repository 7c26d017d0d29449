package cases

import (
	"context"
	"fmt"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
)

// Plain River does less in these cases: it has no scopes, keys or limits, and it
// keeps no result. Its tables are those that Migrate makes.

const durableClients = 16

// A durableLoad is one state of the database.
type durableLoad struct {
	slowCommits bool // each takes 5 ms, as with a replica in another zone
	stored      int  // finished jobs that are there from the start
	inTx        bool // each submission has a transaction of the caller's
}

func init() {
	const run = "Run an empty durable job from a backlog, on 16 workers."
	add(Case{
		Name: "job/durable run", What: run, Target: 10, N: 480,
		Ours:  durableRunOurs,
		Peers: []Peer{{"River's defaults", func(b *testing.B) { durableRunRiver(b, 0) }}},
	}, Case{
		Name: "job/durable run/tuned River", What: run, Varied: true, N: 3000,
		Ours: durableRunOurs,
		Peers: []Peer{
			{"River, 5 ms cooldown", func(b *testing.B) { durableRunRiver(b, 5*time.Millisecond) }},
			{"River, 1 ms cooldown", func(b *testing.B) { durableRunRiver(b, time.Millisecond) }},
		},
	})
	for name, load := range map[string]durableLoad{
		"":                                    {},
		"/5 ms commits":                       {slowCommits: true},
		"/900,000 stored":                     {stored: 900_000},
		"/in a transaction":                   {inTx: true},
		"/in a transaction with 5 ms commits": {inTx: true, slowCommits: true},
	} {
		c := Case{
			Name: "job/durable submit" + name, What: "Submit a durable job from one of 16 clients, while the workers are busy.", Varied: name != "", N: 3000,
			Ours:  func(b *testing.B) { durableSubmitOurs(b, load) },
			Peers: []Peer{{"River", func(b *testing.B) { durableSubmitRiver(b, load) }}},
		}
		if !load.inTx {
			c.Target = 0.7
		}
		add(c)
	}
}

// durablePool has a connection for each client, to a database in the given state.
func durablePool(b *testing.B, load durableLoad) *pgxpool.Pool {
	logger := slog.Default()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	b.Cleanup(func() { slog.SetDefault(logger) })

	var url string
	if load.stored == 0 {
		url = migratedDatabase(b)
	} else {
		url = filledDatabase(b, load.stored)
	}
	url += "&pool_max_conns=" + strconv.Itoa(durableClients)
	if load.slowCommits {
		url += "&commit_delay=5000&commit_siblings=0"
	}
	pool, err := pgxpool.New(b.Context(), url)
	check(err)
	b.Cleanup(pool.Close)
	return pool
}

// filled has the databases of filledDatabase, which are too slow to make for each round.
var filled = map[int]string{}

// filledDatabase has so many finished jobs in our table and in River's, and no others.
func filledDatabase(b *testing.B, jobs int) (url string) {
	if filled[jobs] == "" {
		filled[jobs] = migratedDatabase(b)
		runSQL(b, filled[jobs], fmt.Sprintf(`
			INSERT INTO asynckit.job (id, kind, scope, key, fingerprint, state, result, river_id, retention, expires_at)
			SELECT 'job_' || upper(left(md5(n::text), 26)), 'report', 'ann', md5(n::text) || md5(n::text), md5(n::text) || md5(n::text),
				'completed', '{}', 0, '1 day', now() + '1 day'::interval + n * '1 ms'::interval
			FROM generate_series(1, %[1]d) n;
			INSERT INTO asynckit.river_job (kind, args, max_attempts, state, finalized_at)
			SELECT 'report', '{}', 25, 'completed', now() FROM generate_series(1, %[1]d)`, jobs), "VACUUM ANALYZE", "CHECKPOINT")
	}
	runSQL(b, filled[jobs], `DELETE FROM asynckit.job WHERE river_id <> 0`, fmt.Sprint(`DELETE FROM asynckit.river_job WHERE id > `, jobs), "VACUUM")
	return filled[jobs]
}

func durableResource(b *testing.B, pool *pgxpool.Pool, fn func()) *job.Resource[jobPayload, struct{}] {
	backend, err := postgres.OpenJobs(b.Context(), pool, postgres.JobsConfig{MaxQueue: max(10_000, 2*b.N)})
	check(err)
	b.Cleanup(func() { check(backend.Close(context.Background())) })
	return job.New(job.Config[jobPayload]{Backend: backend, Kind: "report"}, func(context.Context, *job.Job[jobPayload]) (struct{}, error) {
		fn()
		return struct{}{}, nil
	})
}

var durablePayload = jobPayload{Year: 2026, Accounts: []string{"GB29NWBK60161331926819"}}

func (jobPayload) Kind() string { return "report" }

// durableSubmits times submit, after enough calls to open the connections.
func durableSubmits(b *testing.B, pool *pgxpool.Pool, load durableLoad, submit func(tx pgx.Tx, key string) error) {
	var keys atomic.Int64
	one := func() {
		key := strconv.FormatInt(keys.Add(1), 10)
		if load.inTx {
			check(pgx.BeginFunc(b.Context(), pool, func(tx pgx.Tx) error { return submit(tx, key) }))
		} else {
			check(submit(nil, key))
		}
	}
	spread(b, durableClients, func(int, int) {
		for range 5 {
			one()
		}
	})
	b.ResetTimer()
	spread(b, durableClients, func(_, ops int) {
		for range ops {
			one()
		}
	})
	b.StopTimer()
}

func durableSubmitOurs(b *testing.B, load durableLoad) {
	pool := durablePool(b, load)
	r := durableResource(b, pool, func() { <-b.Context().Done() })
	durableSubmits(b, pool, load, func(tx pgx.Tx, key string) (err error) {
		req := job.Request[jobPayload]{Scope: "ann", Key: key, Input: durablePayload}
		if tx != nil {
			_, err = postgres.SubmitTx(b.Context(), tx, r, req)
		} else {
			_, err = r.Submit(b.Context(), req)
		}
		return err
	})
}

func durableSubmitRiver(b *testing.B, load durableLoad) {
	pool := durablePool(b, load)
	client := durableRiver(b, pool, 0, func() { <-b.Context().Done() })
	check(client.Start(context.Background()))
	durableSubmits(b, pool, load, func(tx pgx.Tx, _ string) (err error) {
		if tx != nil {
			_, err = client.InsertTx(b.Context(), tx, durablePayload, nil)
		} else {
			_, err = client.Insert(b.Context(), durablePayload, nil)
		}
		return err
	})
}

func durableRiver(b *testing.B, pool *pgxpool.Pool, cooldown time.Duration, fn func()) *river.Client[pgx.Tx] {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[jobPayload]) error { fn(); return nil }))
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Schema: "asynckit", Logger: slog.Default(), Workers: workers, FetchCooldown: cooldown,
		Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: jobWorkers}},
	})
	check(err)
	b.Cleanup(func() { check(client.Stop(context.Background())) })
	return client
}

// A durableBacklog holds the first jobs until the rest are queued, and then times those.
type durableBacklog struct {
	released chan struct{}
	started  atomic.Int64
}

func (d *durableBacklog) work() {
	d.started.Add(1)
	<-d.released
}

func (d *durableBacklog) run(b *testing.B, submit func()) {
	await := func(started int) {
		for d.started.Load() < int64(started) {
			time.Sleep(time.Millisecond)
		}
	}
	spread(b, jobWorkers, func(_, ops int) {
		for range ops + 1 {
			submit()
		}
	})
	await(jobWorkers)
	b.ResetTimer()
	close(d.released)
	await(jobWorkers + b.N)
	b.StopTimer()
}

func durableRunOurs(b *testing.B) {
	backlog := &durableBacklog{released: make(chan struct{})}
	r := durableResource(b, durablePool(b, durableLoad{}), backlog.work)
	backlog.run(b, func() {
		_, err := r.Submit(b.Context(), job.Request[jobPayload]{Scope: "ann", Input: durablePayload})
		check(err)
	})
}

func durableRunRiver(b *testing.B, cooldown time.Duration) {
	backlog := &durableBacklog{released: make(chan struct{})}
	client := durableRiver(b, durablePool(b, durableLoad{}), cooldown, backlog.work)
	check(client.Start(context.Background()))
	backlog.run(b, func() {
		_, err := client.Insert(b.Context(), durablePayload, nil)
		check(err)
	})
}
