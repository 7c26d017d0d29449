package main

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline"
)

// evidence is what someone on call would have of a stall.
type evidence struct {
	samples []sample
	permits []bulkhead.Stats // of the bulkheads that have waiters at the end
	dump    string
	profile bytes.Buffer
}

type sample struct {
	bulkhead.PoolStats
	finished int64
}

const (
	samples = 3
	gap     = 5 * time.Millisecond // between two tasks
)

// run puts a pool of faulty tasks under load, samples it once a step, and stops
// it when the watchdog has spoken too.
func run(st stall, step time.Duration) (e *evidence, err error) {
	e = new(evidence)
	s, err := newShop()
	if err != nil {
		return nil, err
	}
	defer s.bank.Close()
	if st.profile != nil {
		stop, startErr := st.profile(&e.profile)
		if startErr != nil {
			return nil, startErr
		}
		defer func() { err = stop() }()
	}

	pool := bulkhead.NewPool(bulkhead.PoolConfig{Name: "orders", Workers: 4, Queue: 12})
	defer abort(pool)
	dumps := make(chan string, 1)
	watchdog := deadline.NewWatchdog(deadline.WatchdogConfig{Logger: dumpsTo(dumps)})
	var finished atomic.Int64
	submit := func(ctx context.Context) {
		stop := watchdog.Watch(ctx, "order", 150*time.Millisecond)
		err := pool.Submit(ctx, func(ctx context.Context) {
			defer stop()
			st.task(s, ctx)
			finished.Add(1)
		})
		if err != nil {
			stop()
		}
	}

	next, arrivals, steps := time.Now(), time.Tick(gap), time.Tick(step)
	for len(e.samples) < samples || e.dump == "" {
		select {
		case <-arrivals:
			for ; time.Until(next) < 0; next = next.Add(gap) { // a hot loop makes us miss ticks
				submit(context.Background())
			}
		case <-steps:
			e.samples = append(e.samples, sample{pool.Stats(), finished.Load()})
		case e.dump = <-dumps:
		}
	}
	for _, b := range []bulkhead.Stats{s.stock.Stats(), s.ledger.Stats()} {
		if b.Waiting > 0 {
			e.permits = append(e.permits, b)
		}
	}
	return e, nil
}

// abort cancels the pool's tasks, as a Close that gives up does, and waits for them.
func abort(pool *bulkhead.Pool) {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = pool.Close(ended)
	_ = pool.Close(context.Background())
}

// dumpsTo returns a logger that keeps only the watchdog's first dump. A service
// would leave the dump in its log.
func dumpsTo(dumps chan<- string) *slog.Logger {
	return slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == "goroutines" && len(dumps) == 0 {
				dumps <- a.Value.String()
			}
			return a
		},
	}))
}
