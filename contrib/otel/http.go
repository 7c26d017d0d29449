package otelasync

import (
	"context"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/asynckit/asynckit/future/asynchttp"
)

// Observer returns an [asynchttp.Config.Observer] that measures and traces each
// request, labelled by method and by the route in [http.Request.Pattern].
//
// Its span is an internal one that lasts until the response or the disconnect,
// and is the parent of the work's spans. It leaves the server span and the trace
// headers to middleware such as otelhttp, but gives the enclosing span the
// outcome too: middleware takes a disconnect, which writes nothing, for a 200.
//
// The span's status is an error for a timeout or a 5xx response, and then has the
// text of the inner error, which the client did not see.
func Observer(t *Telemetry) asynchttp.Observer {
	need(t != nil, "Observer", "t")
	return asynchttp.Observer{Start: t.startRequest, End: t.endRequest, Late: t.lateRequest}
}

// A request is what Start hands to End and Late.
type request struct {
	*operation
	span, outer trace.Span
}

// A requestKey is specific to a Telemetry, so that two can watch one request.
type requestKey struct{ t *Telemetry }

func (t *Telemetry) startRequest(r *http.Request) context.Context {
	ctx := r.Context()
	name, kvs := describe(r)
	req := &request{operation: t.requests.prepare(kvs...), outer: trace.SpanFromContext(ctx)}
	ctx, req.span = t.tracer(req.outer).Start(ctx, name, trace.WithAttributes(kvs...))
	req.begin(ctx)
	return context.WithValue(ctx, requestKey{t}, req)
}

func (t *Telemetry) endRequest(ctx context.Context, e asynchttp.Event) {
	req, ok := ctx.Value(requestKey{t}).(*request)
	if !ok {
		return
	}
	defer req.span.End()
	with := req.end(ctx, e.Outcome)
	t.requestSuspend.Record(ctx, e.Suspend.Seconds(), with)
	t.requestWait.Record(ctx, e.Wait.Seconds(), with)

	outcome := outcomeKey.String(e.Outcome.String())
	req.outer.SetAttributes(outcome)
	req.span.SetAttributes(outcome)
	if e.Status != 0 {
		req.span.SetAttributes(semconv.HTTPResponseStatusCode(e.Status))
	}
	switch {
	case e.Err != nil && (e.Status >= 500 || e.Outcome == asynchttp.TimedOut):
		req.span.SetAttributes(semconv.ErrorTypeKey.String(e.Outcome.String()))
		req.span.SetStatus(codes.Error, strings.ToValidUTF8(e.Err.Error(), "\uFFFD")) // or OTLP cannot encode the batch
	case e.Status >= 500: // a Response that chose its status
		req.span.SetAttributes(semconv.ErrorTypeOther)
		req.span.SetStatus(codes.Error, "")
	}
}

func (t *Telemetry) lateRequest(ctx context.Context, _ string, _ error) {
	if req, ok := ctx.Value(requestKey{t}).(*request); ok {
		req.countLate(ctx)
	}
}

func (t *Telemetry) tracer(outer trace.Span) trace.Tracer {
	switch {
	case t.tracers != nil:
		return t.tracers.Tracer(scope)
	case outer.IsRecording():
		return outer.TracerProvider().Tracer(scope)
	}
	return otel.Tracer(scope)
}

// describe returns the name of r's span and its labels. A client chooses the
// method, so only the standard ones are told apart.
func describe(r *http.Request) (name string, kvs []attribute.KeyValue) {
	name, method := "asynchttp", semconv.HTTPRequestMethodOther
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch,
		http.MethodDelete, http.MethodConnect, http.MethodOptions, http.MethodTrace, "QUERY":
		name, method = name+" "+r.Method, semconv.HTTPRequestMethodKey.String(r.Method)
	}
	slash := strings.IndexByte(r.Pattern, '/') // after the pattern's method and host
	if slash < 0 {
		return name, []attribute.KeyValue{method}
	}
	route := r.Pattern[slash:]
	return name + " " + route, []attribute.KeyValue{method, semconv.HTTPRoute(route)}
}
