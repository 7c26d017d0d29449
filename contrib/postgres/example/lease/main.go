// Command lease shows a task that one process runs, and a limit that all share.
// Start it several times with the same DATABASE_URL, and stop it with Ctrl-C.
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/shutdown"
)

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
	c := shutdown.New(shutdown.Config{})

	// One of the processes does this every five seconds.
	c.Go(shutdown.Intake, "report", postgres.Every(pool, "report", 5*time.Second, func(context.Context) error {
		log.Print("writing the report")
		return nil
	}))

	// All the processes together make at most ten calls to the bank at once.
	bank := postgres.NewLease(pool, postgres.LeaseConfig{Name: "bank", Slots: 10})
	c.Add(shutdown.Drain, "bank", bank.Close)
	pay := func(w http.ResponseWriter, r *http.Request) {
		err := bank.Do(r.Context(), func(context.Context, postgres.Token) error {
			time.Sleep(100 * time.Millisecond) // the call, which should take the context
			return nil
		})
		if err != nil {
			http.Error(w, "try again later", http.StatusServiceUnavailable)
		}
	}

	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	log.Printf("try: curl -i http://%s", ln.Addr())
	c.Serve("http", &http.Server{Handler: http.HandlerFunc(pay), ReadHeaderTimeout: 10 * time.Second}, ln)
	return c.Run(ctx)
}
