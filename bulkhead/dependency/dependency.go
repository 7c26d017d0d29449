// Package dependency protects the calls to one downstream service. It puts a
// bulkhead, a timeout, a circuit breaker, retries and a hedge in the right order,
// with defaults that are safe.
//
// Keep one [Dependency] for each service. Call it through [Query] or [Command],
// or give [Dependency.Transport] to an [http.Client].
package dependency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

const (
	defaultTimeout = 10 * time.Second
	defaultLimit   = 1024
	defaultWait    = time.Second
)

// A RefusedError reports that a call was turned away, and its function never ran.
// It matches [breaker.ErrOpen], [bulkhead.ErrFull] or [bulkhead.ErrClosed].
type RefusedError = fault.RefusedError

// A PanicError reports that a hedged function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

// Config configures a [Dependency]. The zero Config is safe to use.
type Config struct {
	// Name appears in errors and in Stats.
	Name string
	// Timeout limits one attempt, from when it has its permit. For HTTP it limits
	// each silence of the other side. 0 means 10 s; negative means no limit.
	Timeout time.Duration
	// Limit is how many attempts may be in flight. 0 means 1024.
	Limit int
	// Wait is how long an attempt waits for a permit when Limit are in flight. At
	// most 1024 wait. 0 means 1 s; negative means no waiting.
	Wait time.Duration
	// Retry says how a failed query is repeated. A nil Budget means one of the
	// dependency's own, so that an outage adds a tenth to the load and no more.
	Retry retry.Policy
	// Breaker configures the circuit breaker. An error that its IsFailure declines
	// is an answer: it is not retried, and it counts as a success.
	Breaker breaker.Config
	// Hedge starts a second attempt beside a slow query, and takes the first
	// answer. A call has one hedge at most, which is paid from the budget.
	Hedge bool
	// HedgeAfter is when a query is slow. 0 means the 95th percentile of recent
	// queries, and no hedge until that is known; negative means at once.
	HedgeAfter time.Duration
}

// A Dependency stands for one downstream service. Make one with [New]. It is safe
// for concurrent use.
//
// Each attempt looks for an open breaker, then waits for a permit, and only then
// starts its clock and enters the breaker. In any other order the time spent in
// our own queue would be charged to the service, and load alone would open the
// breaker. Retries are outside all that, so a backoff holds no permit.
type Dependency struct {
	cfg        Config // with its defaults applied
	bulkhead   *bulkhead.Bulkhead
	breaker    *breaker.Breaker
	policy     retry.Policy // cfg.Retry, adapted to the errors that attempts return
	errTimeout error
	latency    latency
	usual      usualTime

	mu        sync.Mutex
	transport *http.Transport // made for the first Transport(nil)
}

// New returns a Dependency. It panics on an impossible setting.
func New(cfg Config) *Dependency {
	if cfg.Limit < 0 {
		panic(fmt.Sprintf("dependency: Config.Limit must not be negative, got %d", cfg.Limit))
	}
	if cfg.Retry.Attempts < 0 {
		panic(fmt.Sprintf("dependency: Config.Retry.Attempts must not be negative, got %d", cfg.Retry.Attempts))
	}
	if cfg.HedgeAfter != 0 && !cfg.Hedge {
		panic("dependency: Config.HedgeAfter is set, but Config.Hedge is not")
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	cfg.Limit = cmp.Or(cfg.Limit, defaultLimit)
	cfg.Wait = cmp.Or(cfg.Wait, defaultWait)
	cfg.Breaker.Name = cmp.Or(cfg.Breaker.Name, cfg.Name)
	if cfg.Retry.Budget == nil {
		cfg.Retry.Budget = retry.NewBudget(retry.BudgetConfig{Name: cfg.Name})
	}

	d := &Dependency{
		cfg:        cfg,
		bulkhead:   bulkhead.New(bulkhead.Config{Name: cfg.Name, Limit: cfg.Limit}),
		policy:     cfg.Retry,
		errTimeout: &timeoutError{name: cfg.Name, limit: cfg.Timeout},
	}
	d.policy.RetryIf, d.policy.OnRetry = d.retryIf, d.onRetry
	cfg.Breaker.IsFailure = d.isFailure
	d.breaker = breaker.New(cfg.Breaker)
	return d
}

// isFailure is the breaker's IsFailure. It notes its verdict in an attempt's
// failure, so that the user's function is asked once for the breaker and the retry.
func (d *Dependency) isFailure(err error) bool {
	if err == d.errTimeout { //nolint:errorlint // protect passes this very value
		return true
	}
	f := asFailure(err)
	ask := d.cfg.Breaker.IsFailure
	f.answer = timeouts.IsAnswer(f.err) || ask != nil && !ask(f.err)
	return !f.answer
}

func (d *Dependency) retryIf(err error) bool {
	f := asFailure(err)
	if f.answer || f.final {
		return false
	}
	if ask := d.cfg.Retry.RetryIf; ask != nil {
		return ask(f.err)
	}
	return !errors.Is(f.err, breaker.ErrOpen)
}

func (d *Dependency) onRetry(ctx context.Context, attempt int, err error, wait time.Duration) {
	f := asFailure(err)
	f.setAside()
	if tell := d.cfg.Retry.OnRetry; tell != nil {
		tell(ctx, attempt, f.err, wait)
	}
}

// Stats is a snapshot of a [Dependency].
type Stats struct {
	Bulkhead bulkhead.Stats // attempts in flight and waiting
	Breaker  breaker.Stats
	Budget   retry.Stats // retries and hedges
}

// Stats returns a snapshot.
func (d *Dependency) Stats() Stats {
	return Stats{Bulkhead: d.bulkhead.Stats(), Breaker: d.breaker.Stats(), Budget: d.cfg.Retry.Budget.Stats()}
}

// Breaker returns the circuit breaker, to force it open, to reset it, or to put
// it in front of work that needs no permit and no timeout.
func (d *Dependency) Breaker() *breaker.Breaker { return d.breaker }

// SetLimit changes how many attempts may be in flight. Those that are go on.
// It panics if n is below 1.
func (d *Dependency) SetLimit(n int) { d.bulkhead.SetLimit(n) }

// Close refuses new and waiting attempts with [bulkhead.ErrClosed], then waits for
// those in flight, including responses whose bodies are open. If ctx ends first,
// it returns an error that matches ctx.Err(). It may be called many times.
func (d *Dependency) Close(ctx context.Context) error {
	err := d.bulkhead.Close(ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.transport != nil {
		d.transport.CloseIdleConnections()
	}
	return err
}
