// Package shutdown stops a service in order, within one grace period, and names
// whatever failed or hung.
//
// A shutdown has three parts. Readiness fails. The service keeps serving for
// [Config.Delay], while load balancers notice. Then the phases run from the
// lowest to the highest, the hooks of one phase side by side.
package shutdown

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A PanicError reports a hook or service that panicked or called runtime.Goexit.
type PanicError = fault.PanicError

// Config configures a [Coordinator]. The zero value is ready to use.
type Config struct {
	// Grace is the time for the whole shutdown, Delay included. Zero means 25 s,
	// which fits in the 30 s that Kubernetes allows by default.
	Grace time.Duration
	// Delay is how long to keep serving after readiness fails. Zero means a fifth
	// of Grace where KUBERNETES_SERVICE_HOST is set, and otherwise none. Negative
	// means none.
	Delay time.Duration
	// NoSignals keeps Run and Serve from catching signals, as testing/synctest requires.
	NoSignals bool
	// Logger records the shutdown's start, end and failures. Nil means slog.Default().
	Logger *slog.Logger
}

// A Coordinator runs one shutdown. Its methods are safe for concurrent use.
//
// The shutdown runs on a goroutine of its own, started by whatever asks first,
// so it does not matter whether anyone waits for it yet. Every hook has its own
// goroutine too: one that hangs is left behind, and the next phase begins.
type Coordinator struct {
	cfg      Config
	stopping atomic.Bool // written under mu
	awaited  atomic.Bool // Shutdown has been called

	catchOnce    sync.Once
	stopCatching func() // written in catchOnce; nil if CatchSignals did not get there first

	mu          sync.Mutex
	firstSignal time.Time
	started     chan struct{}      // for Stopping; made on demand
	pending     map[*hook]struct{} // hooks whose phase has not begun
	base        context.Context    // the values of the context that started the shutdown
	plan        plan
	late        int            // hooks running after their phase, within the shutdown
	after       int            // hooks running after the shutdown
	failures    []func() error // in the order they happened; asked at the end, when most is known
	finished    bool
	result      error
	changed     chan struct{} // closed when finished, late or after changes; nil if nobody waits
}

// New returns a Coordinator. It panics if cfg.Grace is negative.
func New(cfg Config) *Coordinator {
	if cfg.Grace < 0 {
		panic(fmt.Sprintf("shutdown: Config.Grace must not be negative, got %v", cfg.Grace))
	}
	if cfg.Grace == 0 {
		cfg.Grace = 25 * time.Second
	}
	if cfg.Delay == 0 && os.Getenv("KUBERNETES_SERVICE_HOST") != "" {
		cfg.Delay = cfg.Grace / 5
	}
	return &Coordinator{cfg: cfg, pending: map[*hook]struct{}{}}
}

func (c *Coordinator) log() *slog.Logger {
	if c.cfg.Logger != nil {
		return c.cfg.Logger
	}
	return slog.Default()
}

// Readiness returns a handler that answers 200 until the shutdown starts, and
// 503 from then on.
func (c *Coordinator) Readiness() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Cache-Control", "no-store")
		if c.stopping.Load() {
			http.Error(w, "shutting down", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ready\n") // fails only if the prober has gone
	})
}

// Stopping returns a channel that is closed when the shutdown starts, which is
// when readiness fails and before [Config.Delay].
func (c *Coordinator) Stopping() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.started == nil {
		c.started = make(chan struct{})
		if c.stopping.Load() {
			close(c.started)
		}
	}
	return c.started
}

// Run waits for SIGTERM, SIGINT, the end of ctx, a failed service or a call of
// Shutdown, then for the shutdown, and returns what [Coordinator.Shutdown] does.
// The end of ctx only starts the shutdown: it takes nothing from Grace.
//
// On a second signal, Run returns at once with an error that matches
// [context.Canceled]. Signals within a second of the first count as that one,
// even if Run has returned. Apart from those, none is caught after its return.
func (c *Coordinator) Run(ctx context.Context) error {
	var signals chan os.Signal
	if !c.cfg.NoSignals {
		signals = notify()
		defer c.stopListening(signals)
		c.endCatch() // only now, so that there is no moment at which nobody listens
	}
	ended := ctx.Done()
	for {
		// A service that fails during start-up ends the shutdown before main
		// has added all its hooks. They are late, but must not be cut off.
		changed := c.watch(func() bool { return c.finished && c.late+c.after == 0 })
		if changed == nil {
			return c.result
		}
		select {
		case <-changed:
		case <-ended:
			ended = nil
			c.begin(ctx, c.cfg.Grace, "context ended")
		case sig := <-signals:
			if c.signalled(ctx, sig) {
				return fmt.Errorf("shutdown: stopped waiting on a second signal (%v): %w", sig, context.Canceled)
			}
		}
	}
}

// Shutdown starts the shutdown, unless it has started, and waits for its end.
// Every caller gets the same result: nil for a clean stop, or else an error that
// names and wraps the failure of each hook and service. A hook that ran out of
// time matches [context.DeadlineExceeded].
//
// If this call starts the shutdown, hooks get ctx's values, and a deadline of
// ctx that is still ahead and sooner than Grace replaces it. Cancelling ctx
// stops nothing. A hook, service or request that the shutdown waits for must not
// wait for it in turn: there, write "go c.Shutdown(ctx)".
func (c *Coordinator) Shutdown(ctx context.Context) error {
	c.awaited.Store(true)
	defer c.endCatch()
	total := c.cfg.Grace
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil {
		if left := time.Until(deadline); left > 0 {
			total = min(total, left)
		}
	}
	c.begin(ctx, total, "Shutdown called")
	c.await(func() bool { return c.finished })
	return c.result
}

// begin starts the shutdown, once.
func (c *Coordinator) begin(ctx context.Context, total time.Duration, reason string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopping.Swap(true) {
		return
	}
	c.base, c.plan = context.WithoutCancel(ctx), newPlan(total)
	if c.started != nil {
		close(c.started)
	}
	go c.drive(reason)
}

// drive is the shutdown.
func (c *Coordinator) drive(reason string) {
	c.log().InfoContext(c.base, "shutdown: started", "reason", reason, "grace", c.plan.total)
	if c.cfg.Delay > 0 {
		c.delay()
	}
	for c.runPhase() {
		continue
	}
	// From here on every new hook is late, so none can be missed.
	c.await(func() bool { return c.late == 0 })
	c.log().InfoContext(c.base, "shutdown: finished", "took", time.Since(c.plan.start))

	c.mu.Lock()
	failures := c.failures
	c.mu.Unlock()
	errs := make([]error, len(failures))
	for i, f := range failures {
		errs[i] = f()
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.result, c.finished = errors.Join(errs...), true
	c.notifyLocked()
}

// watch returns nil if ok holds under the lock, or else a channel that is
// closed when it is worth asking again.
func (c *Coordinator) watch(ok func() bool) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ok() {
		return nil
	}
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

func (c *Coordinator) await(ok func() bool) {
	for changed := c.watch(ok); changed != nil; changed = c.watch(ok) {
		<-changed
	}
}

func (c *Coordinator) notifyLocked() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}
