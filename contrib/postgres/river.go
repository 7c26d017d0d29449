package postgres

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
)

const (
	// fetchCooldown is the least time between two fetches of a kind, each of up to
	// Workers jobs. River's default would cap 16 workers at 160 jobs a second.
	// It is set for each queue: the client's own setting also paces notifications,
	// and commits that notify take turns across the whole server.
	fetchCooldown = time.Millisecond
	// fetchPoll bounds the wait of a job that no notification announces: a retry,
	// one of a burst, or any job behind a pooler.
	fetchPoll = 200 * time.Millisecond
)

// runArgs is all that River knows of a job.
type runArgs struct {
	ID string `json:"id"`
}

func (runArgs) Kind() string { return "asynckit_job" }

func (b *Jobs) startRiver(ctx context.Context) error {
	pooled, err := behindPooler(ctx, b.requests)
	if err != nil {
		return err
	}
	if b.own, err = pgxpool.NewWithConfig(context.Background(), riverPoolConfig(b.shared, pooled)); err != nil {
		return err
	}
	workers := river.NewWorkers()
	river.AddWorker(workers, &worker{b: b})
	b.river, err = river.NewClient(riverpgxv5.New(b.own), &river.Config{
		Schema:   schema,
		Logger:   slog.New(warningsOnly{slog.Default().Handler()}),
		Workers:  workers,
		PollOnly: pooled,
		// Each kind gets a queue when it is registered, so that no process takes
		// a job that it cannot run. River will not start with none, and on 32 bits
		// its jitter overflows if this one is polled much more rarely.
		Queues:                      map[string]river.QueueConfig{"no|kind": {MaxWorkers: 1, FetchPollInterval: 10 * time.Second}},
		JobTimeout:                  -1, // the runner has the time limit
		CompletedJobRetentionPeriod: time.Hour,
		CancelledJobRetentionPeriod: time.Hour,
	})
	if err == nil {
		err = b.river.Start(context.Background())
	}
	if err != nil {
		b.own.Close()
	}
	return err
}

func riverPoolConfig(like *pgxpool.Pool, pooled bool) *pgxpool.Config {
	cfg := privateConfig(like, ownConns)
	if prepare := cfg.AfterConnect; !pooled {
		// River's statements take the session's isolation level. Behind a pooler the
		// session is not ours to change, and River repeats what fails.
		cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) (err error) {
			if prepare != nil {
				err = prepare(ctx, conn)
			}
			if err == nil {
				_, err = conn.Exec(ctx, `SET default_transaction_isolation = 'read committed'`)
			}
			return err
		}
	}
	return cfg
}

// warningsOnly drops River's routine lines, which come every few seconds on a busy process.
type warningsOnly struct{ slog.Handler }

func (h warningsOnly) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelWarn && h.Handler.Enabled(ctx, level)
}

func (h warningsOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warningsOnly{h.Handler.WithAttrs(attrs)}
}

func (h warningsOnly) WithGroup(name string) slog.Handler {
	return warningsOnly{h.Handler.WithGroup(name)}
}

// serve starts fetching a kind's jobs.
func (b *Jobs) serve(ctx context.Context, kind string) error {
	err := b.river.Queues().Add(kind, river.QueueConfig{MaxWorkers: b.cfg.Workers, FetchCooldown: fetchCooldown, FetchPollInterval: fetchPoll})
	if err != nil {
		// A queue that failed to start keeps its name, which would fail the next try.
		err = errors.Join(err, b.river.Queues().Remove(ctx, kind))
	}
	return err
}

func riverRow(kind, id string) river.InsertManyParams {
	return river.InsertManyParams{Args: runArgs{ID: id}, InsertOpts: &river.InsertOpts{Queue: kind}}
}

// insertRiverRows returns the new rows' ids by job. River does not promise their order.
func (b *Jobs) insertRiverRows(ctx context.Context, tx pgx.Tx, params []river.InsertManyParams) (map[string]int64, error) {
	rows, err := b.river.InsertManyTx(ctx, tx, params)
	ids := make(map[string]int64, len(rows))
	for _, row := range rows {
		var args runArgs
		err = cmp.Or(err, json.Unmarshal(row.Job.EncodedArgs, &args))
		ids[args.ID] = row.Job.ID
	}
	return ids, err
}

func (b *Jobs) cancelRiverRow(ctx context.Context, tx pgx.Tx, id int64) error {
	if _, err := b.river.JobCancelTx(ctx, tx, id); !errors.Is(err, river.ErrNotFound) {
		return err
	}
	return nil
}
