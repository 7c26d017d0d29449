// Command shutdown serves until Ctrl-C or SIGTERM. Try: curl localhost:8080/slow
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/shutdown"
)

func main() {
	c := shutdown.New(shutdown.Config{})
	c.Add(shutdown.Release, "db", func(context.Context) error {
		fmt.Println("database closed") // only after the last handler has returned
		return nil
	})

	mux := http.NewServeMux()
	mux.Handle("GET /readyz", c.Readiness())
	mux.HandleFunc("GET /slow", func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(3 * time.Second)
		fmt.Fprintln(w, "finished")
	})
	c.Serve("api", &http.Server{Addr: "localhost:8080", Handler: mux}, nil)

	if err := c.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
