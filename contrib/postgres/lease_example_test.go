package postgres_test

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/shutdown"
)

// One process leads. If it loses the lease, it waits for another turn.
func ExampleLease_leader() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	c := shutdown.New(shutdown.Config{})

	leader := postgres.NewLease(pool, postgres.LeaseConfig{Name: "leader"})
	c.Add(shutdown.Drain, "leader lease", leader.Close)
	c.Go(shutdown.Intake, "leader", func(ctx context.Context) error {
		for {
			err := leader.Do(ctx, func(ctx context.Context, _ postgres.Token) error {
				<-ctx.Done() // the leader's work, until it is told to stop
				return nil
			})
			if !errors.Is(err, postgres.ErrLeaseLost) {
				return err
			}
		}
	})
	log.Print(c.Run(context.Background()))
}

func ExampleEvery() {
	pool, err := pgxpool.New(context.Background(), os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	c := shutdown.New(shutdown.Config{})

	c.Go(shutdown.Intake, "prune", postgres.Every(pool, "prune", time.Hour, func(ctx context.Context) error {
		_, err := postgres.Prune(ctx, pool, "credits", 30*24*time.Hour)
		return err
	}))
	log.Print(c.Run(context.Background()))
}
