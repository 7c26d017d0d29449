package otelasync_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	otelprom "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.uber.org/goleak"

	otelasync "github.com/asynckit/asynckit/contrib/otel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	background = context.Background()
	errBoom    = errors.New("boom")
)

// exporter returns a provider, and the Prometheus endpoint that reads from it.
func exporter() (*sdkmetric.MeterProvider, http.Handler) {
	registry := prometheus.NewPedanticRegistry()
	reader, err := otelprom.New(otelprom.WithRegisterer(registry), otelprom.WithoutScopeInfo(), otelprom.WithoutTargetInfo())
	if err != nil {
		panic(err)
	}
	return sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
}

func get(h http.Handler, path string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w
}

// A rig is a Telemetry on the real SDK.
type rig struct {
	*testing.T
	tel      *otelasync.Telemetry
	meters   *sdkmetric.MeterProvider
	tracers  *sdktrace.TracerProvider
	endpoint http.Handler
	spans    *tracetest.SpanRecorder
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, spans: tracetest.NewSpanRecorder()}
	r.meters, r.endpoint = exporter()
	r.tracers = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.tel = otelasync.New(otelasync.Config{MeterProvider: r.meters, TracerProvider: r.tracers})
	return r
}

// bubble runs test on a rig, in fake time.
func bubble(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) { test(newRig(t)) })
}

// series are values by name and labels, with "asynckit_" and the quotes left out.
type series map[string]float64

func (r *rig) scrape() series {
	w := get(r.endpoint, "/metrics")
	require.Equal(r, http.StatusOK, w.Code, w.Body.String())
	all := series{}
	for line := range strings.Lines(strings.NewReplacer("asynckit_", "", `"`, "").Replace(w.Body.String())) {
		if !strings.HasPrefix(line, "#") {
			space := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			require.NoError(r, err)
			all[line[:space]] = value
		}
	}
	return all
}

// has checks some of the series, to within the error of a queued task's age.
func (r *rig) has(want series) {
	r.Helper()
	got := r.scrape()
	for name, value := range want {
		if assert.Contains(r, got, name) {
			assert.InDelta(r, value, got[name], 0.005, name)
		}
	}
}

// sum adds up the series whose names begin with prefix.
func (r *rig) sum(prefix string) (total float64) {
	for name, value := range r.scrape() {
		if strings.HasPrefix(name, prefix) {
			total += value
		}
	}
	return total
}
