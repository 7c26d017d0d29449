package otelasync_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	otelasync "github.com/asynckit/asynckit/contrib/otel"
)

func TestTheDefaultPropagatorCarriesATrace(t *testing.T) {
	r := newRig(t)
	ctx, span := r.tracers.Tracer("test").Start(background, "submit")
	defer span.End()
	p, fields := otelasync.Propagator(r.tel), map[string]string{}

	p.Inject(ctx, fields)
	got := trace.SpanContextFromContext(p.Extract(background, fields))
	assert.Equal(t, span.SpanContext().WithRemote(true), got)

	assert.False(t, trace.SpanContextFromContext(p.Extract(background, nil)).IsValid())
	assert.False(t, trace.SpanContextFromContext(p.Extract(background, map[string]string{"traceparent": "junk"})).IsValid())
}

func TestAConfiguredPropagatorIsUsedAlone(t *testing.T) {
	bag, err := baggage.Parse("plan=gold")
	require.NoError(t, err)
	ctx, span := newRig(t).tracers.Tracer("test").Start(baggage.ContextWithBaggage(background, bag), "submit")
	defer span.End()

	fields := map[string]string{}
	otelasync.Propagator(otelasync.New(otelasync.Config{Propagator: propagation.Baggage{}})).Inject(ctx, fields)
	assert.Equal(t, map[string]string{"baggage": "plan=gold"}, fields)
}
