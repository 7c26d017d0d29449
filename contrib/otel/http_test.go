package otelasync_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/asynckit/asynckit/admission"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

const route = "http_request_method=GET,http_route=/accounts/{id}"

func routed(h http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET example.com/accounts/{id}", h)
	return mux
}

func attr(span sdktrace.ReadOnlySpan, key attribute.Key) any {
	set := attribute.NewSet(span.Attributes()...)
	if v, ok := set.Value(key); ok {
		return v.AsInterface()
	}
	return nil
}

func TestRequestsUnderAServerSpan(t *testing.T) {
	testkit.CaptureLogs(t)
	const slow = time.Hour
	for name, tt := range map[string]struct {
		work, leave   time.Duration // when the result comes, and when the client goes
		value         any
		err           error
		timeoutStatus int

		outcome           string
		wait              float64
		status, errorType any
		description       string
	}{
		"value":       {work: 2 * time.Second, outcome: "success", wait: 2, status: 200},
		"own 502":     {value: asynchttp.Response{Status: 502}, outcome: "error", status: 502, errorType: "502"},
		"404":         {err: &asynchttp.Problem{Status: 404}, outcome: "error", status: 404},
		"500":         {err: errors.New("bad \xff byte"), outcome: "error", status: 500, errorType: "error", description: "bad \uFFFD byte"},
		"refusal":     {err: errRefused, outcome: "refused", status: 503, errorType: "refused", description: "full"},
		"timeout":     {work: slow, outcome: "timeout", wait: 29, status: 504, errorType: "timeout", description: "timed out"},
		"timeout 408": {work: slow, timeoutStatus: 408, outcome: "timeout", wait: 29, status: 408, errorType: "timeout", description: "timed out"},
		"disconnect":  {work: slow, leave: 4 * time.Second, outcome: "cancelled", wait: 3},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				tel := otelasync.New(otelasync.Config{MeterProvider: r.meters}) // finds the server span's provider
				cfg := asynchttp.Config{Observer: otelasync.Observer(tel), TimeoutStatus: tt.timeoutStatus}
				var seen trace.SpanContext
				h := otelhttp.NewHandler(routed(asynchttp.Handle(cfg, func(req *http.Request) *future.Future[any] {
					seen = trace.SpanContextFromContext(req.Context())
					time.Sleep(time.Second)
					r.has(series{"http_pending{" + route + "}": 1})
					return future.Go(req.Context(), func(ctx context.Context) (any, error) {
						select {
						case <-time.After(tt.work):
							return tt.value, tt.err
						case <-ctx.Done():
							return nil, ctx.Err()
						}
					})
				})), "api", otelhttp.WithTracerProvider(r.tracers), otelhttp.WithMeterProvider(r.meters))

				ctx, leave := context.WithCancel(background)
				defer leave()
				if tt.leave > 0 {
					time.AfterFunc(tt.leave, leave)
				}
				h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodGet, "/accounts/secret", nil))
				synctest.Wait()

				ended := "{outcome=" + tt.outcome + "," + route + "}"
				if tt.errorType != nil {
					ended = strings.Replace(ended, "http_request", fmt.Sprintf("error_type=%v,http_request", tt.errorType), 1)
				}
				r.has(series{
					"http_pending{" + route + "}":               0,
					"http_duration_seconds_count" + ended:       1,
					"http_duration_seconds_sum" + ended:         1 + tt.wait,
					"http_suspend_duration_seconds_sum" + ended: 1,
					"http_wait_duration_seconds_sum" + ended:    tt.wait,
				})
				assert.Zero(r, r.sum("http_late"))
				assert.NotContains(r, get(r.endpoint, "/").Body.String(), "secret")

				require.Len(r, r.spans.Ended(), 2)
				span, server := r.spans.Ended()[0], r.spans.Ended()[1]
				assert.Equal(r, "asynchttp GET /accounts/{id}", span.Name())
				assert.Equal(r, trace.SpanKindInternal, span.SpanKind())
				assert.Equal(r, server.SpanContext(), span.Parent())
				assert.Equal(r, span.SpanContext(), seen)
				assert.Equal(r, 1+tt.wait, span.EndTime().Sub(span.StartTime()).Seconds())
				assert.Equal(r, "/accounts/{id}", attr(span, "http.route"))
				assert.Equal(r, tt.outcome, attr(span, "asynckit.outcome"))
				assert.Equal(r, tt.outcome, attr(server, "asynckit.outcome"))
				assert.EqualValues(r, tt.status, attr(span, "http.response.status_code"))
				assert.Equal(r, tt.errorType, attr(span, "error.type"))
				assert.Equal(r, tt.errorType != nil, span.Status().Code == codes.Error)
				assert.Contains(r, span.Status().Description, tt.description)
			})
		})
	}
}

func TestAStreamThatFailsAfterItsHeadersIsAnError(t *testing.T) {
	testkit.CaptureLogs(t)
	r := newRig(t)
	for _, err := range []error{nil, errBoom} {
		w := get(routed(asynchttp.Stream(asynchttp.Config{Observer: otelasync.Observer(r.tel)}, func(_ *http.Request, send func(int) error) error {
			return errors.Join(send(1), err)
		})), "/accounts/1")
		assert.Equal(t, http.StatusOK, w.Code)
	}
	r.has(series{
		"http_pending{" + route + "}":                                               0,
		"http_duration_seconds_count{outcome=success," + route + "}":                1,
		"http_duration_seconds_count{outcome=error,error_type=error," + route + "}": 1,
	})
	assert.Equal(t, codes.Error, r.spans.Ended()[1].Status().Code)
}

func TestOtelhttpSeesTheRouteThroughOurMiddleware(t *testing.T) {
	r := newRig(t)
	h := mdc.Middleware(deadline.Middleware(time.Minute, admission.New(admission.Config{}).Middleware(routed(asynchttp.Func(asynchttp.Config{}, ok)))))
	get(otelhttp.NewHandler(h, "api", otelhttp.WithTracerProvider(r.tracers), otelhttp.WithMeterProvider(r.meters)), "/accounts/1")
	assert.Regexp(t, `http_server_request_duration_seconds_count\{[^}]*http_route="/accounts/\{id\}"`, get(r.endpoint, "/").Body.String())
}

func ok(*http.Request) (int, error) { return 1, nil }

func TestAClientCannotMakeSeries(t *testing.T) {
	r := newRig(t)
	h := asynchttp.Func(asynchttp.Config{Observer: otelasync.Observer(r.tel)}, ok) // under no router
	for _, word := range []string{"ONE", "TWO", "get"} {
		h.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(word, "/"+word, nil))
	}
	r.has(series{"http_duration_seconds_count{outcome=success,http_request_method=_OTHER}": 3})
	require.Len(t, r.spans.Ended(), 3)
	assert.Equal(t, "asynchttp", r.spans.Ended()[0].Name())
}

func TestObserversCombine(t *testing.T) {
	a, b, unstarted := newRig(t), newRig(t), newRig(t)
	first, second := otelasync.Observer(a.tel), otelasync.Observer(b.tel)
	get(routed(asynchttp.Func(asynchttp.Config{Observer: asynchttp.Observer{
		Start: func(r *http.Request) context.Context { return second.Start(r.WithContext(first.Start(r))) },
		End: func(ctx context.Context, e asynchttp.Event) {
			otelasync.Observer(unstarted.tel).End(ctx, e)
			second.End(ctx, e)
			first.End(ctx, e)
		},
	}}, ok)), "/accounts/1")
	for _, r := range []*rig{a, b} {
		r.has(series{"http_pending{" + route + "}": 0, "http_duration_seconds_count{outcome=success," + route + "}": 1})
		assert.Len(t, r.spans.Ended(), 1)
	}
	assert.Empty(t, unstarted.scrape())
}
