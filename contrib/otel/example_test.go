package otelasync_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/asynckit/asynckit/bulkhead"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/shutdown"
)

// show prints the series of a Prometheus endpoint that begin with each prefix.
func show(metrics http.Handler, prefixes ...string) {
	text := get(metrics, "/metrics").Body.String()
	for _, prefix := range prefixes {
		for line := range strings.Lines(text) {
			if strings.HasPrefix(line, prefix) {
				fmt.Print(line)
			}
		}
	}
}

func balance(context.Context) (int, error) { return 42, nil }

func Example() {
	provider, metrics := exporter() // the SDK, with its Prometheus exporter

	tel := otelasync.New(otelasync.Config{MeterProvider: provider})

	pool := bulkhead.NewPool(bulkhead.PoolConfig{Name: "bank", Workers: 8})
	otelasync.Observe(tel, pool)                   // its Stats
	timed := otelasync.Executor(tel, "bank", pool) // its tasks' wait and work

	cfg := asynchttp.Config{Observer: otelasync.Observer(tel)}
	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{id}", asynchttp.Handle(cfg, func(r *http.Request) *future.Future[int] {
		return future.GoOn(r.Context(), timed, balance)
	}))
	handler := otelhttp.NewHandler(mux, "api") // the server span

	get(handler, "/accounts/7")
	_ = pool.Close(context.Background())
	show(metrics, "asynckit_pool_limit", "asynckit_executor_work_duration_seconds_count", "asynckit_http_duration_seconds_count")
	// Output:
	// asynckit_pool_limit{asynckit_name="bank"} 8
	// asynckit_executor_work_duration_seconds_count{asynckit_name="bank"} 1
	// asynckit_http_duration_seconds_count{asynckit_outcome="success",http_request_method="GET",http_route="/accounts/{id}"} 1
}

func ExampleFuture() {
	provider, metrics := exporter()
	tel, ctx := otelasync.New(otelasync.Config{MeterProvider: provider}), context.Background()
	fetchQuote := func(ctx context.Context) (int, error) { // from a bank that is down
		<-ctx.Done()
		return 0, ctx.Err()
	}

	quote := otelasync.Future(ctx, tel, "quote", func(ctx context.Context) *future.Future[int] {
		return future.Go(ctx, fetchQuote).OrTimeout(10 * time.Millisecond)
	})

	_, err := quote.Await(ctx)
	fmt.Println(err)
	show(metrics, "asynckit_future_duration_seconds_count")
	// Output:
	// future: timed out
	// asynckit_future_duration_seconds_count{asynckit_name="quote",asynckit_outcome="timeout"} 1
}

func ExampleGuard() {
	provider, metrics := exporter()
	tel, ctx := otelasync.New(otelasync.Config{MeterProvider: provider}), context.Background()

	g := otelasync.Guard(ctx, tel, "approval", func(by string, _ error) { fmt.Println("approved by", by) })
	show(metrics, "asynckit_guard_pending")
	g.Resume("risk")
	show(metrics, "asynckit_guard_pending")
	// Output:
	// asynckit_guard_pending{asynckit_name="approval"} 1
	// approved by risk
	// asynckit_guard_pending{asynckit_name="approval"} 0
}

func ExampleHook() {
	provider, metrics := exporter()
	tel := otelasync.New(otelasync.Config{MeterProvider: provider})
	mail := bulkhead.NewPool(bulkhead.PoolConfig{Name: "mail", Workers: 8})
	c := shutdown.New(shutdown.Config{Delay: -1})

	c.Add(shutdown.Drain, "mail", otelasync.Hook(tel, "mail", mail.Close))
	c.Add(shutdown.Flush, "metrics", provider.ForceFlush)

	fmt.Println(c.Shutdown(context.Background()))
	show(metrics, "asynckit_shutdown_hook_duration_seconds_count")
	// Output:
	// <nil>
	// asynckit_shutdown_hook_duration_seconds_count{asynckit_name="mail",asynckit_outcome="success"} 1
}
