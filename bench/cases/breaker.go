package cases

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/sony/gobreaker/v2"

	"github.com/asynckit/asynckit/admission/breaker"
)

var errBreakerDown = errors.New("down")

// A breakerJob is calls through one breaker that opens at half of a window.
type breakerJob struct {
	ctx       func(*testing.B) context.Context
	callers   int
	window    int
	failEvery int // one call in this many fails; 0 for none
	task      time.Duration
	timed     bool // ours also looks for slow calls, which no peer does
	open      bool // the breaker is open, and refuses every call
}

func init() {
	base := breakerJob{ctx: background, callers: 1, window: 100}
	closed := base.asCase("closed", "One successful call through a closed breaker.")
	closed.Target = 2
	open := base
	open.open = true
	add(closed, open.asCase("open", "One call that an open breaker refuses."))

	vary := func(name string, procs int, change func(*breakerJob)) {
		job := base
		change(&job)
		c := job.asCase("closed/"+name, "One call through a closed breaker: "+name+".")
		c.Varied, c.Procs = true, procs
		add(c)
	}
	vary("cancellable", 0, func(j *breakerJob) { j.ctx = cancellable })
	vary("deep", 0, func(j *breakerJob) { j.ctx = deep })
	vary("window=1000", 0, func(j *breakerJob) { j.window = 1000 })
	vary("timed", 0, func(j *breakerJob) { j.timed = true })
	vary("task=1µs", 0, func(j *breakerJob) { j.task = time.Microsecond })
	vary("failures=1%", 0, func(j *breakerJob) { j.failEvery = 100 })
	vary("failures=10%", 0, func(j *breakerJob) { j.failEvery = 10 })
	vary("failures=1%,callers=8", 2, func(j *breakerJob) { j.failEvery, j.callers = 100, 8 })
	for _, procs := range []int{1, 2, 8} {
		vary(fmt.Sprintf("callers=8,procs=%d", procs), procs, func(j *breakerJob) { j.callers = 8 })
	}
}

func (j breakerJob) asCase(name, what string) Case {
	return Case{
		Name: "breaker/" + name, What: what, Ours: j.ours,
		Peers: []Peer{{"failsafe-go", j.failsafe}, {"gobreaker", j.gobreaker}},
	}
}

// run makes b.N calls, each of which must end as the job says.
func (j breakerJob) run(b *testing.B, refusal error, call func(fn func(context.Context) (int, error)) error) {
	b.ResetTimer()
	spread(b, j.callers, func(_, ops int) {
		var want error
		fn := func(context.Context) (int, error) {
			if j.task > 0 {
				work(j.task)
			}
			return 1, want
		}
		good := 0
		for range ops {
			want = nil
			if good++; good == j.failEvery {
				want, good = errBreakerDown, 0
			}
			if err := call(fn); j.open && !errors.Is(err, refusal) || !j.open && err != want { //nolint:errorlint // it must be that very error
				panic(fmt.Sprint("unexpected result: ", err))
			}
		}
	})
}

func (j breakerJob) ours(b *testing.B) {
	cfg := breaker.Config{Window: j.window, OpenFor: time.Hour}
	if j.timed {
		cfg.SlowCall = time.Minute
	}
	ctx, cb := j.ctx(b), breaker.New(cfg)
	for j.open && cb.State() == breaker.Closed {
		_, _ = breaker.Do(ctx, cb, func(context.Context) (int, error) { return 0, errBreakerDown })
	}
	j.run(b, breaker.ErrOpen, func(fn func(context.Context) (int, error)) error {
		_, err := breaker.Do(ctx, cb, fn)
		return err
	})
}

// failsafe uses the breaker by hand, which is much cheaper than through an executor.
func (j breakerJob) failsafe(b *testing.B) {
	ctx := j.ctx(b)
	cb := circuitbreaker.NewBuilder[int]().WithFailureThresholdRatio(uint(j.window/2), uint(j.window)).WithDelay(time.Hour).Build()
	if j.open {
		cb.Open()
	}
	j.run(b, circuitbreaker.ErrOpen, func(fn func(context.Context) (int, error)) error {
		if !cb.TryAcquirePermit() {
			return circuitbreaker.ErrOpen
		}
		_, err := fn(ctx)
		if err != nil {
			cb.RecordFailure()
		} else {
			cb.RecordSuccess()
		}
		return err
	})
}

func (j breakerJob) gobreaker(b *testing.B) {
	ctx := j.ctx(b)
	cb := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{
		Timeout:     time.Hour,
		ReadyToTrip: func(c gobreaker.Counts) bool { return c.Requests >= 20 && 2*c.TotalFailures >= c.Requests },
	})
	for j.open && cb.State() == gobreaker.StateClosed {
		_, _ = cb.Execute(func() (int, error) { return 0, errBreakerDown })
	}
	j.run(b, gobreaker.ErrOpenState, func(fn func(context.Context) (int, error)) error {
		_, err := cb.Execute(func() (int, error) { return fn(ctx) })
		return err
	})
}
