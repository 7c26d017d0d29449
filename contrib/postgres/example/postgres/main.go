// This program is the opening example of docs/postgres.md.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
)

type OrderPlaced struct {
	OrderID int64 `json:"order_id"`
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := postgres.Migrate(ctx, pool); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, item text)`); err != nil {
		return err
	}
	backend, err := postgres.OpenJobs(ctx, pool, postgres.JobsConfig{})
	if err != nil {
		return err
	}
	defer backend.Close(ctx)

	// An error from this function is retried, on whichever pod is free.
	events := job.New(job.Config[OrderPlaced]{Backend: backend, Kind: "order-placed"},
		func(_ context.Context, j *job.Job[OrderPlaced]) (struct{}, error) {
			// Publish to your broker here, with j.ID as the event's id.
			_, err := fmt.Println("published order", j.Input.OrderID)
			return struct{}{}, err
		})

	// The order and its job are committed together, or not at all.
	var status job.Status[struct{}]
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
		var event OrderPlaced
		if err := tx.QueryRow(ctx, `INSERT INTO orders (item) VALUES ($1) RETURNING id`, "book").Scan(&event.OrderID); err != nil {
			return err
		}
		status, err = postgres.SubmitTx(ctx, tx, events, job.Request[OrderPlaced]{Input: event})
		return err
	})
	if err != nil {
		return err
	}
	_, err = events.Wait(ctx, "", status.ID) // a service would answer its client instead
	return err
}
