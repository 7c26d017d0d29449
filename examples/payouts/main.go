// Payouts reads payout requests from Kafka and books each in PostgreSQL exactly
// once, in order for each account. Run as many copies as the topic has
// partitions, and stop or kill them at any time.
//
//	DATABASE_URL=postgres:///payouts go run . -brokers localhost:9092
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

// group names this service to Kafka, and its event ids to PostgreSQL.
const group = "payouts"

func main() {
	brokers := flag.String("brokers", "", "Kafka brokers, as `host:port,...` (required)")
	topic := flag.String("topic", "payouts", "the topic of requests")
	session := flag.Duration("session", 45*time.Second, "how long the group waits for a process that has died")
	batch := flag.Int("batch", 500, "the most requests in one transaction")
	flag.Parse()
	slog.SetDefault(slog.New(mdc.NewHandler(slog.NewJSONHandler(os.Stderr, nil))))

	if err := run(context.Background(), os.Getenv("DATABASE_URL"), *brokers, *topic, *batch, *session); err != nil {
		slog.Error("payouts failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, databaseURL, brokers, topic string, batch int, session time.Duration) error {
	if strings.Trim(brokers, ", ") == "" || strings.TrimSpace(topic) == "" || databaseURL == "" {
		return errors.New("-brokers, -topic and DATABASE_URL must not be empty")
	}
	if batch < 1 {
		return errors.New("-batch must be at least 1")
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return fmt.Errorf("DATABASE_URL: %w", err)
	}
	books := ledger{pool}
	if err := books.migrate(ctx); err != nil {
		pool.Close()
		return err
	}

	consumer := kafka.NewBatch(kafka.Config{
		Brokers:    strings.Split(brokers, ","),
		Group:      group,
		Topics:     []string{topic},
		Options:    []kgo.Opt{kgo.SessionTimeout(session), kgo.HeartbeatInterval(session / 15)},
		Workers:    int(pool.Config().MaxConns), // more would only wait for a connection
		DeadLetter: books.setAside,
	}, kafka.BatchConfig{Size: batch}, books.pay)

	c := shutdown.New(shutdown.Config{Delay: -1}) // no load balancer has to notice
	c.Go(shutdown.Intake, "consumer", consumer.Run)
	c.Add(shutdown.Release, "database", func(context.Context) error {
		pool.Close()
		return nil
	})
	return c.Run(ctx)
}
