package otelasync

import (
	"context"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/propagation"

	"github.com/asynckit/asynckit/telemetry"
)

// Propagator returns what carries a trace from a submitter to its job, or from a
// record's headers to its handler. Set it as the Propagator of their Config.
func Propagator(t *Telemetry) telemetry.Propagator {
	need(t != nil, "Propagator", "t")
	return propagator{t}
}

type propagator struct{ t *Telemetry }

func (p propagator) Inject(ctx context.Context, fields map[string]string) {
	p.format().Inject(ctx, propagation.MapCarrier(fields))
}

func (p propagator) Extract(ctx context.Context, fields map[string]string) context.Context {
	return p.format().Extract(ctx, propagation.MapCarrier(fields))
}

func (p propagator) format() propagation.TextMapPropagator {
	if p.t.format != nil {
		return p.t.format
	}
	// Until a program sets the global propagator, that one carries nothing.
	return propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, otel.GetTextMapPropagator())
}
