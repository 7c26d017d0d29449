package deadline

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// WatchdogConfig configures a [Watchdog].
type WatchdogConfig struct {
	// Interval is the least time between two dumps. 0 means a minute.
	Interval time.Duration
	// Logger receives the dumps, as warnings. Nil means [slog.Default].
	Logger *slog.Logger
}

// A Watchdog logs the stacks of all goroutines, grouped by stack, at the moment
// that watched work overruns. It only reports: it stops nothing.
//
// A dump is large and briefly pauses the program, and overruns come in crowds.
// So share one Watchdog: it logs at most once an Interval, and each line counts
// the overruns that were skipped since the last. It holds a timer for each
// piece of watched work, and nothing while there is none.
type Watchdog struct {
	cfg WatchdogConfig

	mu       sync.Mutex
	dumped   bool
	lastDump time.Duration
	skipped  int
}

// NewWatchdog returns a Watchdog. It panics on a negative Interval.
func NewWatchdog(cfg WatchdogConfig) *Watchdog {
	if cfg.Interval < 0 {
		panic(fmt.Sprintf("deadline: WatchdogConfig.Interval must not be negative, got %v", cfg.Interval))
	}
	return &Watchdog{cfg: cfg}
}

// Watch reports an overrun unless stop is called within limit. The end of ctx
// does not end the watch, since work that ignores its context is what it is
// for; ctx only lends its values to the log line. A limit of 0 watches nothing.
// It is safe to call stop twice, and from any goroutine.
func (w *Watchdog) Watch(ctx context.Context, name string, limit time.Duration) (stop func()) {
	if limit == 0 {
		return func() {}
	}
	timer := time.AfterFunc(limit, func() {
		fault.Contain(ctx, "deadline watchdog", func() { w.overrun(ctx, name, limit) })
	})
	return func() { timer.Stop() }
}

func (w *Watchdog) overrun(ctx context.Context, name string, limit time.Duration) {
	log := cmp.Or(w.cfg.Logger, slog.Default())
	if !log.Enabled(ctx, slog.LevelWarn) {
		return
	}
	skipped, due := w.takeTurn()
	if !due {
		return
	}
	pprof.SetGoroutineLabels(syncutil.Labels("watchdog", name))
	log.LogAttrs(ctx, slog.LevelWarn, "deadline: watched work overran",
		slog.String("name", name),
		slog.Duration("limit", limit),
		slog.Int("skipped", skipped),
		slog.String("goroutines", syncutil.Dump()))
}

// takeTurn reports whether a dump is due, and how many were skipped before it.
func (w *Watchdog) takeTurn() (skipped int, due bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := syncutil.Now()
	if w.dumped && now-w.lastDump < cmp.Or(w.cfg.Interval, time.Minute) {
		w.skipped++
		return 0, false
	}
	skipped = w.skipped
	w.dumped, w.lastDump, w.skipped = true, now, 0
	return skipped, true
}
