// This program serves one route, and its metrics for Prometheus.
package main

import (
	"context"
	"log"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/asynckit/asynckit/admission"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/shutdown"
)

func main() {
	exporter, err := prometheus.New()
	if err != nil {
		log.Fatal(err)
	}
	tel := otelasync.New(otelasync.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))})

	// Observe exports a value's Stats, and an Observer times the requests.
	api := admission.New(admission.Config{Name: "api"})
	otelasync.Observe(tel, api)
	cfg := asynchttp.Config{Admission: api, Observer: otelasync.Observer(tel)}

	mux := http.NewServeMux()
	mux.Handle("GET /hello/{name}", asynchttp.Func(cfg, func(r *http.Request) (string, error) {
		return "hello, " + r.PathValue("name"), nil
	}))
	mux.Handle("GET /metrics", promhttp.Handler())

	c := shutdown.New(shutdown.Config{})
	c.Serve("http", &http.Server{Addr: "localhost:8080", Handler: mux, ReadHeaderTimeout: 10 * time.Second}, nil)
	if err := c.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
