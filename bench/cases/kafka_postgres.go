package cases

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

// kafkaConnections is the size of the pool, and so the number of workers.
const kafkaConnections = 16

// A kafkaSink stores each record once, in a row of its own.
type kafkaSink struct{ db postgres.DB }

func init() {
	load := kafkaLoad{records: 50_000, partitions: 4, keys: 1000}
	few := load
	few.records = 2000 // one at a time, the rate does not depend on their number
	const what = "One record of 1000 keys, stored once in PostgreSQL with commits that reach the disk, in batches, "
	for _, c := range []Case{
		{
			Name: "kafka/into-postgres", What: what + "beside our own consumer of single records.", Target: 5,
			Peers: []Peer{{"kafka.New", few.intoPostgres(kafkaSink.singly)}},
		},
		{
			Name: "kafka/into-postgres-beside-loop", What: what + "beside a loop that writes each poll in one transaction.", Target: 1,
			Peers: []Peer{{"franz-go, a transaction a poll", load.intoPostgres(kafkaSink.byPoll)}},
		},
	} {
		c.N, c.Metric, c.Ours = 1, "ns/record", load.intoPostgres(kafkaSink.inBatches)
		add(c)
	}

	load.randomIDs = true
	add(Case{
		Name: "kafka/into-postgres-beside-loop/random-ids", What: "The same, when an event's id is random and not its offset.", Varied: true,
		N: 1, Metric: "ns/record", Ours: load.intoPostgres(kafkaSink.inBatches),
		Peers: []Peer{{"franz-go, a transaction a poll", load.intoPostgres(kafkaSink.byPoll)}},
	})
}

func (l kafkaLoad) intoPostgres(consume func(kafkaSink, context.Context, []string, func(*kgo.Record))) func(*testing.B) {
	return func(b *testing.B) {
		ctx := b.Context()
		cfg, err := pgxpool.ParseConfig(postgrestest.NewServer(b, "fsync = on").URL())
		check(err)
		cfg.MaxConns = kafkaConnections
		pool, err := pgxpool.NewWithConfig(ctx, cfg)
		check(err)
		defer pool.Close()
		check(postgres.Migrate(ctx, pool))
		_, err = pool.Exec(ctx, `CREATE TABLE event (key bytea NOT NULL, value bytea NOT NULL)`)
		check(err)
		kafkaConnect(ctx, pool)
		l.run(func(ctx context.Context, brokers []string, stored func(*kgo.Record)) {
			_, err := pool.Exec(ctx, `TRUNCATE event, asynckit.processed_event`)
			check(err)
			consume(kafkaSink{pool}, ctx, brokers, stored)
		})(b)
	}
}

// kafkaConnect opens each of the pool's connections and uses it once. A running
// service's connections have long since read the catalog and prepared their statements.
func kafkaConnect(ctx context.Context, pool *pgxpool.Pool) {
	for i := range kafkaConnections {
		conn, err := pool.Acquire(ctx)
		check(err)
		defer conn.Release()
		r := &kgo.Record{Partition: -1, Offset: int64(2 * i), Key: []byte{}, Value: []byte{}}
		kafkaSink{conn}.storeOne(ctx, r)
		r.Offset++
		kafkaSink{conn}.store(ctx, []*kgo.Record{r}, func(*kgo.Record) {})
	}
}

func kafkaEventID(r *kgo.Record) string {
	if len(r.Headers) > 0 {
		return string(r.Headers[0].Value)
	}
	return fmt.Sprintf("%d-%d", r.Partition, r.Offset)
}

func (s kafkaSink) singly(ctx context.Context, brokers []string, stored func(*kgo.Record)) {
	cfg := kafkaConfig(brokers)
	cfg.Workers = kafkaConnections
	check(kafka.New(cfg, func(ctx context.Context, r *kgo.Record) error {
		s.storeOne(ctx, r)
		stored(r)
		return nil
	}).Run(ctx))
}

func (s kafkaSink) inBatches(ctx context.Context, brokers []string, stored func(*kgo.Record)) {
	cfg := kafkaConfig(brokers)
	cfg.Workers = kafkaConnections
	check(kafka.NewBatch(cfg, kafka.BatchConfig{}, func(ctx context.Context, records []*kgo.Record) error {
		s.store(ctx, records, stored)
		return nil
	}).Run(ctx))
}

func (s kafkaSink) byPoll(ctx context.Context, brokers []string, stored func(*kgo.Record)) {
	kafkaPollFetches(ctx, brokers, func(fetches kgo.Fetches) { s.store(ctx, fetches.Records(), stored) })
}

func (s kafkaSink) storeOne(ctx context.Context, r *kgo.Record) {
	_, err := postgres.Once(ctx, s.db, "g", kafkaEventID(r), func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO event VALUES ($1, $2)`, r.Key, r.Value)
		return err
	})
	check(err)
}

func (s kafkaSink) store(ctx context.Context, records []*kgo.Record, stored func(*kgo.Record)) {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = kafkaEventID(r)
	}
	_, err := postgres.OnceEach(ctx, s.db, "g", ids, func(tx pgx.Tx, fresh []int) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"event"}, []string{"key", "value"}, pgx.CopyFromSlice(len(fresh), func(i int) ([]any, error) {
			return []any{records[fresh[i]].Key, records[fresh[i]].Value}, nil
		}))
		return err
	})
	check(err)
	for _, r := range records {
		stored(r)
	}
}
