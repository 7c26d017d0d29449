package shutdown_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/shutdown"
)

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()              // stands in for SIGTERM
	addr := "127.0.0.1:0" // a service would use ":8080"
	mux := http.NewServeMux()
	mail := bulkhead.NewPool(bulkhead.PoolConfig{Name: "mail", Workers: 4})
	consume := func(ctx context.Context) error {
		<-ctx.Done()
		fmt.Println("consumer stopped")
		return ctx.Err()
	}
	closeDB := func(context.Context) error {
		fmt.Println("database closed")
		return nil
	}

	c := shutdown.New(shutdown.Config{})
	c.Add(shutdown.Drain, "mail", mail.Close)
	c.Add(shutdown.Release, "db", closeDB)
	mux.Handle("GET /readyz", c.Readiness())
	c.Serve("api", &http.Server{Addr: addr, Handler: mux}, nil)
	c.Go(shutdown.Intake, "consumer", consume)
	err := c.Run(ctx)

	fmt.Println(err)
	// Output:
	// consumer stopped
	// database closed
	// <nil>
}

func ExampleCoordinator_Shutdown() {
	stuck := make(chan struct{})
	defer close(stuck)

	c := shutdown.New(shutdown.Config{Grace: 100 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	c.Add(shutdown.Flush, "telemetry", func(context.Context) error {
		<-stuck
		return nil
	})
	fmt.Println(c.Shutdown(context.Background()))
	// Output: shutdown: "telemetry" in Flush: did not finish in time
}

func ExampleDraining() {
	news := make(chan string)
	http.HandleFunc("GET /news", func(w http.ResponseWriter, r *http.Request) {
		select {
		case item := <-news:
			fmt.Fprintln(w, item)
		case <-shutdown.Draining(r.Context()):
			w.WriteHeader(http.StatusNoContent) // the client polls again, at another instance
		case <-r.Context().Done():
		}
	})
}

func ExampleHold() {
	audit := func(context.Context) { /* writes to the database */ }
	http.HandleFunc("POST /logins", func(_ http.ResponseWriter, r *http.Request) {
		ctx, release := context.WithoutCancel(r.Context()), shutdown.Hold(r.Context())
		go func() {
			defer release()
			audit(ctx)
		}()
	})
}
