//go:build unix

package cases

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"testing"
	"time"

	"github.com/asynckit/asynckit/shutdown"
)

// A shutdownService serves until SIGTERM, drains, and returns when its process could exit.
type shutdownService func(ctx context.Context, srv *http.Server, ln net.Listener) error

func shutdownOurs(ctx context.Context, srv *http.Server, ln net.Listener) error {
	c := shutdown.New(shutdown.Config{Delay: -1, Logger: slog.New(slog.DiscardHandler)})
	c.Serve("api", srv, ln)
	return c.Run(ctx)
}

func shutdownByHand(ctx context.Context, srv *http.Server, ln net.Listener) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	go func() { _ = srv.Serve(ln) }()
	<-ctx.Done()
	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	return srv.Shutdown(ctx)
}

// shutdownExit signals this process while a request has the given time to go,
// and reports how long after that request the service returns.
func shutdownExit(service shutdownService, remaining time.Duration) func(*testing.B) {
	return func(b *testing.B) {
		var beyond time.Duration
		for range b.N {
			ln, err := net.Listen("tcp", "127.0.0.1:0")
			check(err)
			worked := make(chan time.Time, 1)
			srv := &http.Server{Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
				time.Sleep(5 * time.Millisecond) // the service has long been waiting for its signal
				check(syscall.Kill(os.Getpid(), syscall.SIGTERM))
				time.Sleep(remaining)
				worked <- time.Now()
			})}
			client, err := net.Dial("tcp", ln.Addr().String())
			check(err)
			_, err = io.WriteString(client, "GET / HTTP/1.1\r\nHost: bench\r\n\r\n")
			check(err)
			check(service(context.Background(), srv, ln))
			beyond += time.Since(<-worked)
			check(client.Close())
		}
		b.ReportMetric(float64(beyond)/float64(b.N), "exit-ns")
	}
}

func init() {
	for variant, remaining := range map[string]time.Duration{"": 40 * time.Millisecond, "/5ms": 5 * time.Millisecond, "/300ms": 300 * time.Millisecond} {
		add(Case{
			Name: "shutdown/exit" + variant, Varied: variant != "", N: 1, Metric: "exit-ns",
			What:  "The time from SIGTERM to exit beyond the work itself, a request with " + remaining.String() + " to go.",
			Ours:  shutdownExit(shutdownOurs, remaining),
			Peers: []Peer{{"Server.Shutdown", shutdownExit(shutdownByHand, remaining)}},
		})
	}
}
