package otelasync_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"go.opentelemetry.io/otel/metric/noop"

	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
)

// bench times an operation with the SDK, and with a provider that discards.
// Neither records spans.
func bench(b *testing.B, prepare func(*otelasync.Telemetry) func()) {
	run := func(name string, cfg otelasync.Config) {
		b.Run(name, func(b *testing.B) {
			op := prepare(otelasync.New(cfg))
			b.ReportAllocs()
			for b.Loop() {
				op()
			}
		})
	}
	provider, _ := exporter()
	run("sdk", otelasync.Config{MeterProvider: provider})
	run("noop", otelasync.Config{MeterProvider: noop.NewMeterProvider()})
}

func BenchmarkExecutor(b *testing.B) {
	bench(b, func(tel *otelasync.Telemetry) func() {
		ex := otelasync.Executor(tel, "mail", direct{})
		return func() { _ = ex.Submit(background, func(context.Context) {}) }
	})
}

func BenchmarkFuture(b *testing.B) {
	bench(b, func(tel *otelasync.Telemetry) func() {
		return func() {
			otelasync.Future(background, tel, "quote", func(context.Context) *future.Future[int] { return future.Completed(1) })
		}
	})
}

func BenchmarkGuard(b *testing.B) {
	bench(b, func(tel *otelasync.Telemetry) func() {
		return func() { otelasync.Guard[int](background, tel, "quote", nil).Resume(1) }
	})
}

func BenchmarkObserver(b *testing.B) {
	bench(b, func(tel *otelasync.Telemetry) func() {
		o, r := otelasync.Observer(tel), httptest.NewRequest(http.MethodGet, "/accounts/1", nil)
		r.Pattern = "GET /accounts/{id}"
		return func() { o.End(o.Start(r), asynchttp.Event{Outcome: asynchttp.Succeeded, Status: http.StatusOK}) }
	})
}
