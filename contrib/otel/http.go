package otelasync

import (
	"context"
	"net/http"
	"slices"
	"strconv"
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
// A timeout, a 5xx response, and a stream or a body that fails halfway are the
// server's errors. Their durations and spans have error.type: the outcome, or the
// status of a 5xx [asynchttp.Response], whose outcome counts as "error". The
// span's status has the text of the inner error, which the client did not see.
// The duration of an [asynchttp.Stream] is its whole life.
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
	result, errorType := judge(e)
	if errorType != "" {
		// Late may be reading the operation, and its pending count keeps its labels.
		failed := *req.operation
		failed.kvs = append(slices.Clip(failed.kvs), semconv.ErrorTypeKey.String(errorType))
		req = &request{&failed, req.span, req.outer}
	}
	with := req.end(ctx, result)
	t.requestSuspend.Record(ctx, e.Suspend.Seconds(), with)
	t.requestWait.Record(ctx, e.Wait.Seconds(), with)

	outcome := outcomeKey.String(result.String())
	req.outer.SetAttributes(outcome)
	req.span.SetAttributes(outcome)
	if e.Status != 0 {
		req.span.SetAttributes(semconv.HTTPResponseStatusCode(e.Status))
	}
	if errorType != "" {
		text := ""
		if e.Err != nil {
			text = strings.ToValidUTF8(e.Err.Error(), "\uFFFD") // or OTLP cannot encode the batch
		}
		req.span.SetAttributes(semconv.ErrorTypeKey.String(errorType))
		req.span.SetStatus(codes.Error, text)
	}
}

// judge returns a request's outcome, and its error.type if the server failed.
func judge(e asynchttp.Event) (_ asynchttp.Outcome, errorType string) {
	switch {
	case e.Outcome == asynchttp.Canceled:
	case e.Err == nil && e.Status >= 500: // a Response that chose its status
		return asynchttp.Failed, strconv.Itoa(e.Status)
	case e.Err != nil && (e.Status >= 500 || e.Outcome == asynchttp.TimedOut),
		e.Err != nil && e.Status < 400: // an abort, or a stream or a reader that failed after its status
		return e.Outcome, e.Outcome.String()
	}
	return e.Outcome, ""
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
