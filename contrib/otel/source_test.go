package otelasync_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.opentelemetry.io/otel"

	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/telemetry"
)

type source struct{ metrics []telemetry.Metric }

func (s *source) Metrics() telemetry.Snapshot {
	return telemetry.Snapshot{Kind: "queue", Name: "orders", Metrics: s.metrics}
}

func TestASourcesPointsComeAndGo(t *testing.T) {
	r := newRig(t)
	s := &source{[]telemetry.Metric{
		{Name: "handled", Unit: "{record}", Type: telemetry.Total, Points: []telemetry.Point{{Value: 7}}},
		{Name: "lag", Unit: "{record}", Type: telemetry.Level},
	}}
	stop := otelasync.ObserveSource(r.tel, s)
	assert.Equal(t, series{"queue_handled_total{name=orders}": 7}, r.scrape())

	s.metrics[1].Points = []telemetry.Point{
		{Value: 3, Labels: map[string]string{"partition": "0"}},
		{Value: 4, Labels: map[string]string{"partition": "1"}},
	}
	r.has(series{"queue_lag{name=orders,partition=0}": 3, "queue_lag{name=orders,partition=1}": 4})

	s.metrics[1].Points = s.metrics[1].Points[1:]
	assert.NotContains(t, r.scrape(), "queue_lag{name=orders,partition=0}")
	stop()
	assert.Empty(t, r.scrape())
}

func TestAMetricThatAppearsLaterIsAnError(t *testing.T) {
	var handled error
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { handled = err }))
	r, s := newRig(t), &source{[]telemetry.Metric{{Name: "lag"}}}
	otelasync.ObserveSource(r.tel, s)
	s.metrics = append(s.metrics, telemetry.Metric{Name: "surprise"})
	r.scrape()
	assert.ErrorContains(t, handled, `the metric "surprise" was not in the first snapshot`)
}
