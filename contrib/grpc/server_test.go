package grpcasync_test

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	grpcasync "github.com/asynckit/asynckit/contrib/grpc"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

const pushbackKey = "grpc-retry-pushback-ms"

func TestErrorsAreMappedAndLeakNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		err               error
		code              codes.Code
		message, pushback string
		logged            bool
	}{
		"plain":     {errSecret, codes.Internal, "Internal Server Error", "", true},
		"cancelled": {context.Canceled, codes.Internal, "Internal Server Error", "", true}, // and not by the caller
		"timeout":   {fault.Timeout("hunter2"), codes.DeadlineExceeded, "Gateway Timeout", "", false},
		"refusal":   {&fault.RefusedError{Name: "hunter2", Delay: 2500*time.Millisecond - 1}, codes.Unavailable, "Service Unavailable", "2500", false},
		"rate":      {&fault.RefusedError{Reason: fault.ErrRateLimited}, codes.ResourceExhausted, "Too Many Requests", "1000", false},
		"problem":   {&problem.Problem{Status: 404, Detail: "No order \xff."}, codes.NotFound, "No order \uFFFD.", "", false},
		"status":    {status.Error(codes.AlreadyExists, "taken"), codes.AlreadyExists, "taken", "", false},
		"nil code":  {noStatus{}, codes.Internal, "Internal Server Error", "", true},
	} {
		t.Run(name, func(t *testing.T) {
			c := protected(t, grpcasync.Config{}, replying("", fmt.Errorf("hunter2: %w", tc.err)))
			bothKinds(t, func(t *testing.T, call callFunc) {
				logs := testkit.CaptureLogs(t)
				var trailer metadata.MD
				_, err := call(c, metadata.AppendToOutgoingContext(bg, "x-request-id", "abc"), grpc.Trailer(&trailer))
				assert.Equal(t, []string{"abc"}, trailer["x-request-id"])
				st := status.Convert(err)
				assert.Equal(t, tc.code, st.Code())
				assert.Equal(t, tc.message, st.Message())
				assert.NotContains(t, fmt.Sprint(st.Proto(), trailer), "hunter2")
				assert.Equal(t, tc.pushback, strings.Join(trailer[pushbackKey], ","))
				assert.Equal(t, tc.logged, strings.Contains(logs.String(), "hunter2"))
			})
		})
	}
}

type noStatus struct{}

func (noStatus) Error() string              { return "no status" }
func (noStatus) GRPCStatus() *status.Status { return nil }

func TestProblemMapsByItsStatus(t *testing.T) {
	for httpStatus, code := range map[int]codes.Code{
		400: codes.InvalidArgument, 401: codes.Unauthenticated, 403: codes.PermissionDenied, 404: codes.NotFound,
		409: codes.Aborted, 412: codes.FailedPrecondition, 416: codes.OutOfRange, 422: codes.InvalidArgument,
		429: codes.ResourceExhausted, 499: codes.Canceled, 500: codes.Internal, 501: codes.Unimplemented,
		503: codes.Unavailable, 504: codes.DeadlineExceeded,
	} {
		_, err := protected(t, grpcasync.Config{}, replying("", &problem.Problem{Status: httpStatus, Code: "why"})).call(bg)
		st := status.Convert(err)
		assert.Equal(t, code, st.Code(), httpStatus)
		require.Len(t, st.Details(), 1)
		assert.Equal(t, "why", st.Details()[0].(*errdetails.ErrorInfo).GetReason())
	}
}

func TestDownstreamStatusIsNotPassedOn(t *testing.T) {
	testkit.CaptureLogs(t)
	for downstream, want := range map[codes.Code]codes.Code{
		codes.Unauthenticated: codes.Internal, codes.Unavailable: codes.Internal, codes.DeadlineExceeded: codes.DeadlineExceeded,
	} {
		back, _ := dependent(t, dependency.Config{}, replying("", status.Error(downstream, "hunter2")))
		bothKinds(t, func(t *testing.T, call callFunc) {
			_, err := protected(t, grpcasync.Config{}, &service{handle: func(ctx context.Context, _ int64) (string, error) {
				return call(back, ctx)
			}}).call(bg)
			assert.Equal(t, want, status.Code(err))
			assert.NotContains(t, err.Error(), "hunter2")
		})
	}
}

func TestPanicIsInternalAndFreesItsPlace(t *testing.T) {
	gate := admission.New(admission.Config{FixedLimit: 1})
	c := protected(t, grpcasync.Config{Admission: gate}, &service{handle: func(context.Context, int64) (string, error) { panic(errSecret) }})
	bothKinds(t, func(t *testing.T, call callFunc) {
		logs := testkit.CaptureLogs(t)
		_, err := call(c, bg)
		assert.Equal(t, codes.Internal, status.Code(err))
		assert.NotContains(t, err.Error(), "hunter2")
		assert.Equal(t, 1, strings.Count(logs.String(), `"level":"ERROR"`))
		assert.Zero(t, gate.Stats().InFlight)
	})
}

func TestRequestID(t *testing.T) {
	s := &service{handle: func(ctx context.Context, _ int64) (string, error) { return mdc.RequestID(ctx), nil }}
	c := protected(t, grpcasync.Config{}, s)
	bothKinds(t, func(t *testing.T, call callFunc) {
		for _, key := range []string{"X-Request-Id", "x-correlation-id"} {
			id, err := call(c, metadata.AppendToOutgoingContext(t.Context(), key, " abc "))
			require.NoError(t, err)
			assert.Equal(t, "abc", id)
		}
		id, err := call(c, metadata.AppendToOutgoingContext(t.Context(), "x-request-id", strings.Repeat("x", 200)))
		require.NoError(t, err)
		assert.Len(t, id, 26, "a new one")
	})
}

func TestTimeoutIsForUnaryCalls(t *testing.T) {
	s := &service{handle: func(ctx context.Context, _ int64) (string, error) {
		if at, ok := ctx.Deadline(); ok {
			return time.Until(at).Round(30 * time.Second).String(), nil
		}
		return "none", nil
	}}
	hour, cancel := context.WithTimeout(bg, time.Hour)
	defer cancel()
	for _, tc := range []struct {
		timeout time.Duration
		ctx     context.Context
		call    callFunc
		want    string
	}{
		{0, bg, client.call, "30s"}, {0, hour, client.call, "30s"}, {2 * time.Hour, hour, client.call, "1h0m0s"},
		{-1, bg, client.call, "none"}, {0, t.Context(), client.open, "none"},
	} {
		got, err := tc.call(protected(t, grpcasync.Config{Timeout: tc.timeout}, s), tc.ctx)
		require.NoError(t, err)
		assert.Equal(t, tc.want, got)
	}
}

func TestEndOfContextExplainsAnError(t *testing.T) {
	logs, entered := testkit.CaptureLogs(t), make(chan struct{}, 2)
	s := &service{handle: func(ctx context.Context, _ int64) (string, error) {
		entered <- struct{}{}
		<-ctx.Done()
		return "", errSecret
	}}
	gate := admission.New(admission.Config{})
	ctx, cancel := context.WithCancel(bg)
	done := protected(t, grpcasync.Config{Admission: gate}, s).start(ctx)
	receive(t, entered)
	cancel()
	assert.Equal(t, codes.Canceled, status.Code(receive(t, done)))
	require.NoError(t, gate.Close(bg))

	_, err := protected(t, grpcasync.Config{Timeout: time.Millisecond}, s).call(bg)
	assert.Equal(t, codes.DeadlineExceeded, status.Code(err))
	assert.Empty(t, logs.String())
}

func TestAdmission(t *testing.T) {
	gate := admission.New(admission.Config{FixedLimit: 1, MaxQueue: -1})
	s, entered, release := holding(t)
	srv := newServer(s, grpcasync.ServerOptions(grpcasync.Config{Admission: gate})...)
	healthpb.RegisterHealthServer(srv, health.NewServer())
	c := dial(t, run(t, srv))

	stream := background(func() error { _, err := c.open(t.Context()); return err })
	receive(t, entered)
	first := c.start(bg) // the open stream holds no place
	receive(t, entered)

	bothKinds(t, func(t *testing.T, call callFunc) {
		var trailer metadata.MD
		_, err := call(c, bg, grpc.Trailer(&trailer))
		assert.Equal(t, codes.Unavailable, status.Code(err))
		assert.Len(t, trailer[pushbackKey], 1)
	})
	assert.Equal(t, serving, check(t, c, ""))
	_, now := watch(t, c)
	assert.Equal(t, serving, now)

	release()
	require.NoError(t, receive(t, first))
	require.NoError(t, receive(t, stream))
	assert.Zero(t, gate.Stats().InFlight)
}

func TestMethodIsTheRoute(t *testing.T) {
	gate := admission.New(admission.Config{})
	_, err := protected(t, grpcasync.Config{Admission: gate}, replying("", nil)).call(bg)
	require.NoError(t, err)
	var routes []string
	for _, route := range gate.Stats().Routes {
		routes = append(routes, route.Name)
	}
	assert.Contains(t, routes, unaryMethod)
}

// Admission learns a route's latency from its successes, and "no" is one.
func TestOnlyServerFaultsAreFailuresForAdmission(t *testing.T) {
	for code, success := range map[codes.Code]bool{codes.NotFound: true, codes.Internal: false} {
		gate := admission.New(admission.Config{})
		c := protected(t, grpcasync.Config{Admission: gate}, replying("", status.Error(code, "no")))
		for range 50 {
			_, err := c.call(bg)
			require.Equal(t, code, status.Code(err))
		}
		assert.Equal(t, success, gate.Stats().Routes[0].Latency > 0, code)
	}
}

func TestEarlierInterceptorSetsThePriority(t *testing.T) {
	gate := admission.New(admission.Config{FixedLimit: 1, MaxQueue: 1, MaxWait: time.Hour})
	s, entered, release := holding(t)
	identify := grpc.ChainUnaryInterceptor(func(ctx context.Context, req any, _ *grpc.UnaryServerInfo, next grpc.UnaryHandler) (any, error) {
		if len(metadata.ValueFromIncomingContext(ctx, "vip")) > 0 {
			ctx = admission.WithPriority(ctx, admission.High)
		}
		return next(ctx, req)
	})
	c := dial(t, run(t, newServer(s, append([]grpc.ServerOption{identify}, grpcasync.ServerOptions(grpcasync.Config{Admission: gate})...)...)))
	first := c.start(bg)
	receive(t, entered)
	normal := c.start(bg)
	eventually(t, func() bool { return gate.Stats().Waiting == 1 })
	vip := c.start(metadata.AppendToOutgoingContext(bg, "vip", "yes"))
	assert.Equal(t, codes.Unavailable, status.Code(receive(t, normal)))
	release()
	assert.NoError(t, receive(t, first))
	assert.NoError(t, receive(t, vip))
}

// The back end is slower than either limit. Only the front's own may count against it.
func TestImpatientClientOpensNoBreaker(t *testing.T) {
	for _, impatient := range []bool{true, false} {
		slow := &service{handle: func(ctx context.Context, _ int64) (string, error) { <-ctx.Done(); return "", ctx.Err() }}
		back, d := dependent(t, dependency.Config{Breaker: breaker.Config{MinCalls: 1, OpenFor: time.Hour}}, slow, unaryMethod)
		cfg, wait := grpcasync.Config{Admission: admission.New(admission.Config{})}, 10*time.Millisecond
		if !impatient {
			cfg.Timeout, wait = wait, patience
		}
		front := protected(t, cfg, &service{handle: func(ctx context.Context, _ int64) (string, error) { return back.call(ctx) }})
		for tries := 0; slow.calls.Load() < 25 && d.Breaker().State() == breaker.Closed; tries++ {
			require.Less(t, tries, 2000)
			ctx, cancel := context.WithTimeout(bg, wait)
			_, err := front.call(ctx)
			cancel()
			require.Equal(t, codes.DeadlineExceeded, status.Code(err))
		}
		require.NoError(t, cfg.Admission.Close(bg))
		assert.Equal(t, impatient, d.Breaker().State() == breaker.Closed)
	}
}

// A service that keeps a reserve gives up before the deadline that it was sent.
func TestAnEarlyTimeoutUnderAClientsDeadlineOpensNoBreaker(t *testing.T) {
	for _, fromClient := range []bool{true, false} {
		early := &service{handle: func(context.Context, int64) (string, error) {
			return "", status.Error(codes.DeadlineExceeded, "only the reserve is left")
		}}
		back, d := dependent(t, dependency.Config{Breaker: breaker.Config{MinCalls: 1, OpenFor: time.Hour}}, early)
		for tries := 0; early.calls.Load() == 0; tries++ {
			require.Less(t, tries, 20)
			ctx, cancel := context.WithTimeout(bg, time.Second)
			if fromClient {
				ctx = deadline.FromClient(ctx)
			}
			_, err := back.call(ctx)
			cancel()
			require.Equal(t, codes.DeadlineExceeded, status.Code(err))
		}
		assert.Equal(t, fromClient, d.Breaker().State() == breaker.Closed)
	}
}

func TestGoexitIsAnswered(t *testing.T) {
	bothKinds(t, func(t *testing.T, call callFunc) {
		s := &service{handle: func(context.Context, int64) (string, error) {
			runtime.Goexit()
			return "", nil
		}}
		c, ln := coordinator(shutdown.Config{}), listen(t)
		grpcasync.Serve(c, "grpc", newServer(s, grpcasync.ServerOptions(grpcasync.Config{})...), ln)
		client := dial(t, ln.Addr().String())
		err := receive(t, background(func() error { _, err := call(client, bg); return err }))
		assert.Equal(t, codes.Internal, status.Code(err))
		require.NoError(t, receive(t, stop(c)))
	})
}
