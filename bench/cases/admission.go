package cases

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/platinummonkey/go-concurrency-limits/core"
	"github.com/platinummonkey/go-concurrency-limits/limit"
	"github.com/platinummonkey/go-concurrency-limits/limiter"
	"github.com/platinummonkey/go-concurrency-limits/strategy"

	"github.com/asynckit/asynckit/admission"
)

func init() {
	add(
		admissionAdmit(Case{
			Name: "admission/admit", What: "Admit a request and release it, with room under a self-tuning limit.", Target: 1.5,
		}, admissionLoad{ctx: background, callers: 1}),
		Case{
			Name: "admission/refuse", What: "Refuse a request at a full limit with no queue.",
			Ours:  admissionRefuse(admissionOurs),
			Peers: []Peer{{"failsafe-go", admissionRefuse(admissionFailsafeTry)}, {"go-concurrency-limits", admissionRefuse(admissionGradient)}},
		},
		Case{
			Name: "admission/middleware", What: "Pass a request through the middleware to a handler that answers 204, without a network.", Target: 2,
			Ours: admissionServe(func(h http.Handler) http.Handler { return admission.New(admission.Config{}).Middleware(h) }),
			Peers: []Peer{{"failsafe-go", admissionServe(func(h http.Handler) http.Handler {
				return failsafehttp.NewHandler(h, adaptivelimiter.NewWithDefaults[*http.Response]()) //nolint:bodyclose // a type argument, not a response
			})}},
		},
	)

	for _, v := range []struct {
		name  string
		procs int
		load  admissionLoad
	}{
		{"cancellable", 0, admissionLoad{ctx: cancellable, callers: 1}},
		{"deep", 0, admissionLoad{ctx: deep, callers: 1}},
		{"callers=8,procs=1", 1, admissionLoad{ctx: cancellable, callers: 8}},
		{"callers=8,procs=2", 2, admissionLoad{ctx: cancellable, callers: 8}},
		{"callers=8,procs=8", 8, admissionLoad{ctx: cancellable, callers: 8}},
		{"callers=8,task=1µs", 2, admissionLoad{ctx: cancellable, callers: 8, task: time.Microsecond}},
		{"callers=8,task=100µs", 2, admissionLoad{ctx: cancellable, callers: 8, task: 100 * time.Microsecond}},
		{"callers=16,task=5ms", 2, admissionLoad{ctx: cancellable, callers: 16, task: 5 * time.Millisecond}},
	} {
		add(admissionAdmit(Case{
			Name: "admission/admit/" + v.name, What: "Admit a request, run its task and release it, under a self-tuning limit.",
			Varied: true, Procs: v.procs,
		}, v.load))
	}

	for _, n := range []int{10, 100, 1000} {
		add(Case{
			Name: fmt.Sprint("admission/admit/routes=", n), What: "Admit a request of one of many routes, and release it.",
			Varied: true, Ours: admissionRoutes(admissionOurs, n), Peers: []Peer{{"failsafe-go", admissionRoutes(admissionFailsafe, n)}},
		}, admissionQueued(Case{
			Name: fmt.Sprint("admission/queue/tenants=", n), What: "One of 1000 callers waits for one of 4 places, in its tenant's turn.",
		}, func(b *testing.B, gate admissionGate) {
			run := gate(4, true)
			spread(b, 1000, func(caller, ops int) {
				ctx := admission.WithTenant(context.Background(), fmt.Sprint(caller%n))
				for range ops {
					check(run(ctx, runtime.Gosched))
				}
			})
		}))
	}

	for _, callers := range []int{64, 640} {
		add(admissionQueued(Case{
			Name: fmt.Sprint("admission/queue/callers=", callers), What: "Wait for one of 4 places, yield and release it.",
		}, func(b *testing.B, gate admissionGate) {
			run := gate(4, true)
			ctx := cancellable(b)
			spread(b, callers, func(_, ops int) {
				for range ops {
					check(run(ctx, runtime.Gosched))
				}
			})
		}))
	}
	add(
		admissionQueued(Case{
			Name: "admission/queue/hand-off", What: "The time from a release until the waiter runs.", Metric: "p99-ns", N: 2000,
		}, admissionHandOff),
		admissionQueued(Case{
			Name: "admission/queue/memory", What: "The memory of a waiting request, with its goroutine.", Metric: "live-B", N: 1000,
		}, admissionMemory),
	)
}

// An admissionGate makes a limiter, self-tuning if fixed is 0, and returns a
// function that runs a task under it.
type admissionGate func(fixed int, queue bool) func(ctx context.Context, task func()) error

func admissionOurs(fixed int, queue bool) func(context.Context, func()) error {
	cfg := admission.Config{FixedLimit: fixed, MaxWait: -1}
	if queue {
		cfg.MaxWait = time.Minute
	}
	c := admission.New(cfg)
	return func(ctx context.Context, task func()) error {
		ticket, err := c.Admit(ctx)
		if err == nil {
			task()
			ticket.Release()
		}
		return err
	}
}

func admissionFailsafeLimiter(fixed int) adaptivelimiter.AdaptiveLimiter[any] {
	b := adaptivelimiter.NewBuilder[any]()
	if n := uint(fixed); n > 0 {
		b = b.WithLimits(n, n, n)
	}
	return b.Build()
}

func admissionFailsafe(fixed int, _ bool) func(context.Context, func()) error {
	l := admissionFailsafeLimiter(fixed)
	return func(ctx context.Context, task func()) error {
		permit, err := l.AcquirePermitWithMaxWait(ctx, time.Minute)
		if err == nil {
			task()
			permit.Record()
		}
		return err
	}
}

// admissionFailsafeTry is failsafe-go's cheapest way in. It never waits.
func admissionFailsafeTry(fixed int, _ bool) func(context.Context, func()) error {
	l := admissionFailsafeLimiter(fixed)
	return func(_ context.Context, task func()) error {
		permit, ok := l.TryAcquirePermit()
		if !ok {
			return adaptivelimiter.ErrExceeded
		}
		task()
		permit.Record()
		return nil
	}
}

func admissionGradient(fixed int, _ bool) func(context.Context, func()) error {
	log, metrics := limit.NoopLimitLogger{}, core.EmptyMetricRegistryInstance
	var algorithm core.Limit = limit.NewDefaultGradient2Limit("", log, metrics)
	if fixed > 0 {
		algorithm = limit.NewFixedLimit("", fixed, metrics)
	}
	// A threshold of 1 ns makes it learn from short requests too, as the others do.
	l, err := limiter.NewDefaultLimiter(algorithm, int64(time.Second), int64(time.Second), 1, 100, strategy.NewSimpleStrategy(1), log, metrics)
	check(err)
	return func(ctx context.Context, task func()) error {
		listener, ok := l.Acquire(ctx)
		if !ok {
			return adaptivelimiter.ErrExceeded
		}
		task()
		listener.OnSuccess()
		return nil
	}
}

type admissionLoad struct {
	ctx     func(*testing.B) context.Context
	callers int
	task    time.Duration
}

func admissionAdmit(c Case, load admissionLoad) Case {
	with := func(gate admissionGate) func(*testing.B) {
		return func(b *testing.B) {
			run, ctx, task := gate(0, true), load.ctx(b), func() { work(load.task) }
			spread(b, load.callers, func(_, ops int) {
				for range ops {
					check(run(ctx, task))
				}
			})
		}
	}
	c.Ours, c.Peers = with(admissionOurs), []Peer{{"failsafe-go", with(admissionFailsafe)}, {"go-concurrency-limits", with(admissionGradient)}}
	return c
}

func admissionRoutes(gate admissionGate, n int) func(*testing.B) {
	return func(b *testing.B) {
		run, routes := gate(0, true), make([]context.Context, n)
		for i := range routes {
			routes[i] = admission.WithRoute(context.Background(), fmt.Sprint("GET /things/", i))
			check(run(routes[i], func() {}))
		}
		b.ResetTimer()
		for i := range b.N {
			check(run(routes[i%n], func() {}))
		}
	}
}

func admissionRefuse(gate admissionGate) func(*testing.B) {
	return func(b *testing.B) {
		run, ctx, admitted := gate(1, false), cancellable(b), func() { panic("admitted over the limit") }
		check(run(ctx, func() {
			for range b.N {
				_ = run(ctx, admitted)
			}
		}))
	}
}

func admissionServe(wrap func(http.Handler) http.Handler) func(*testing.B) {
	return func(b *testing.B) {
		served := 0
		h := wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			served++
			w.WriteHeader(http.StatusNoContent)
		}))
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(cancellable(b), http.MethodGet, "/users/1234/posts", nil)
		for range b.N {
			h.ServeHTTP(w, r)
		}
		if served != b.N {
			b.Fatalf("served %d of %d", served, b.N)
		}
	}
}

func admissionQueued(c Case, run func(*testing.B, admissionGate)) Case {
	c.Varied = true
	c.Ours = func(b *testing.B) { run(b, admissionOurs) }
	c.Peers = []Peer{{"failsafe-go", func(b *testing.B) { run(b, admissionFailsafe) }}}
	return c
}

func admissionHandOff(b *testing.B, gate admissionGate) {
	run, ctx, samples := gate(1, true), cancellable(b), make([]time.Duration, b.N)
	for i := range samples {
		var waiter sync.WaitGroup
		var released time.Time
		check(run(ctx, func() {
			waiter.Go(func() { check(run(ctx, func() { samples[i] = time.Since(released) })) })
			runtime.Gosched()
			work(10 * time.Microsecond) // for the waiter to join the queue
			released = time.Now()
		}))
		waiter.Wait()
	}
	reportP99(b, samples)
}

func admissionMemory(b *testing.B, gate admissionGate) {
	ctx := cancellable(b)
	reportLive(b, func() func() {
		var callers sync.WaitGroup
		var run func(context.Context, func()) error
		end := make(chan struct{})
		for i := range b.N {
			if i%1000 == 0 {
				run = gate(1, true) // so that no queue overflows
			}
			run := run
			callers.Go(func() { check(run(ctx, func() { <-end })) })
		}
		time.Sleep(10 * time.Millisecond) // for the callers to join the queue
		return func() {
			close(end)
			callers.Wait()
		}
	})
}
