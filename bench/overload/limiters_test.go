package overload

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/priority"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	gcl "github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/asynckit/asynckit/admission"
)

// An admitFunc lets a request in. Its release takes the work's error.
type admitFunc func(ctx context.Context, critical bool) (release func(error), err error)

// A limiter is a contender. What start sets going must end with its context.
type limiter struct {
	name  string
	start func(context.Context) admitFunc
}

var ours = limiter{"asynckit", func(context.Context) admitFunc {
	c := admission.New(admission.Config{})
	return func(ctx context.Context, critical bool) (func(error), error) {
		if critical {
			ctx = admission.WithPriority(ctx, admission.Critical)
		}
		ticket, err := c.Admit(ctx)
		return ticket.Fail, err
	}
}}

var peers = []limiter{
	// The defaults, with the prioritizer and the queue that its documentation describes.
	{"failsafe-go", func(ctx context.Context) admitFunc {
		return failsafe(ctx, time.Second, adaptivelimiter.NewBuilder[any]())
	}},
	// A higher start and ceiling, and windows a tenth as long.
	{"failsafe-go tuned", func(ctx context.Context) admitFunc {
		return failsafe(ctx, 100*time.Millisecond, adaptivelimiter.NewBuilder[any]().
			WithLimits(1, 5000, 100).WithRecentWindow(100*time.Millisecond, time.Second, 50))
	}},
	{"Gradient2", gradient2},
}

func failsafe(ctx context.Context, calibrate time.Duration, b adaptivelimiter.Builder[any]) admitFunc {
	prioritizer := adaptivelimiter.NewPrioritizer()
	l := b.WithQueueing(2, 3).BuildPrioritized(prioritizer)
	prioritizer.ScheduleCalibrations(ctx, calibrate)
	return func(ctx context.Context, critical bool) (func(error), error) {
		p := priority.Medium
		if critical {
			p = priority.VeryHigh
		}
		permit, err := l.AcquirePermitWithPriority(ctx, p)
		return func(err error) {
			// The backend runs late work to its end, so that time is a true sample.
			if errors.Is(err, errBackend) {
				permit.Drop()
			} else {
				permit.Record()
			}
		}, err
	}
}

var errLimited = errors.New("limit reached")

// gradient2 is go-concurrency-limits with its defaults. It has no priorities.
func gradient2(context.Context) admitFunc {
	log, metrics := limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance
	l, err := gcl.NewDefaultLimiter(limit.NewDefaultGradient2Limit("", log, metrics),
		int64(time.Second), int64(time.Second), int64(100*time.Microsecond), 100, strategy.NewSimpleStrategy(20), log, metrics)
	if err != nil {
		panic(err)
	}
	return func(ctx context.Context, _ bool) (func(error), error) {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return nil, errLimited
		}
		return func(err error) {
			switch {
			case err == nil:
				listener.OnSuccess()
			case errors.Is(err, errBackend):
				listener.OnIgnore()
			default:
				listener.OnDropped()
			}
		}, nil
	}
}

// A middleware is a contender in front of a whole service.
type middleware struct {
	name string
	wrap func(context.Context, http.Handler) http.Handler
}

// middlewares has ours first.
var middlewares = []middleware{
	{"asynckit", func(_ context.Context, next http.Handler) http.Handler {
		return admission.New(admission.Config{}).Middleware(next)
	}},
	{"no limiter", func(_ context.Context, next http.Handler) http.Handler { return next }},
	// The better of its two set-ups above, with one limiter for the service, as ours has.
	{"failsafe-go tuned", func(ctx context.Context, next http.Handler) http.Handler {
		admit := peers[1].start(ctx)
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			c := r.Context().Value(clientKey{}).(*client)
			release, err := admit(r.Context(), c.important)
			if err != nil {
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
			if next.ServeHTTP(w, r); c.status == http.StatusInternalServerError {
				err = errBackend
			}
			release(err)
		})
	}},
}
