package bulkhead_test

import (
	"testing"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/executor/executortest"
)

func TestSharedBehaviour(t *testing.T) {
	executortest.Run(t, func(workers, queue int, wait bool) executortest.Executor {
		cfg := bulkhead.PoolConfig{Name: "mail", Workers: workers, Queue: queue}
		if queue == 0 {
			cfg.Queue = -1
		}
		if wait {
			cfg.WhenFull = bulkhead.Wait
		}
		p := bulkhead.NewPool(cfg)
		return executortest.Executor{
			Kind: "pool", ErrFull: bulkhead.ErrFull, ErrClosed: bulkhead.ErrClosed, Submit: p.Submit, Close: p.Close,
			Stats: func() executortest.Stats {
				s := p.Stats()
				return executortest.Stats{Running: s.Running, Queued: s.Queued, Waiting: s.Waiting, Rejected: s.Rejected, OldestWait: s.OldestWait}
			},
		}
	})
}
