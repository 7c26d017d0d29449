package postgres_test

import (
	"context"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
)

type Credit struct {
	Cents int64 `json:"cents"`
}

// serveCredits adds a durable job to mux. The caller closes the backend.
func serveCredits(ctx context.Context, pool *pgxpool.Pool, mux *http.ServeMux, userOf func(*http.Request) string) (*postgres.Jobs, error) {
	if err := postgres.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	backend, err := postgres.OpenJobs(ctx, pool, postgres.JobsConfig{})
	if err != nil {
		return nil, err
	}
	credits := job.New(job.Config[Credit]{Backend: backend, Kind: "credit", Scope: userOf},
		func(ctx context.Context, j *job.Job[Credit]) (string, error) {
			return "credited", applyCredit(ctx, pool, j.ID, j.Scope, j.Input.Cents)
		})
	mux.Handle("/credits", credits)
	mux.Handle("/credits/{id}", credits)
	return backend, nil
}

// applyCredit has one effect for each id, however often it is called.
func applyCredit(ctx context.Context, pool *pgxpool.Pool, id, user string, cents int64) error {
	_, err := postgres.Once(ctx, pool, "credits", id, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `UPDATE account SET cents = cents + $1 WHERE owner = $2`, cents, user)
		return err
	})
	return err
}

func forgetOldCredits(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := postgres.Prune(ctx, pool, "credits", 30*24*time.Hour)
	return err
}

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	backend, err := serveCredits(ctx, pool, mux, func(*http.Request) string { return "the only user" })
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()
	defer backend.Close(ctx)

	log.Print(forgetOldCredits(ctx, pool))
	log.Print(http.ListenAndServe("localhost:8080", mux))
}
