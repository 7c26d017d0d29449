package overload

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// A service is a distribution of service times.
type service struct {
	mean time.Duration
	draw func(*rand.Rand) time.Duration
}

func logNormal(mean time.Duration, sigma float64) service {
	return service{mean, func(r *rand.Rand) time.Duration {
		return scale(mean, math.Exp(sigma*r.NormFloat64()-sigma*sigma/2))
	}}
}

func usual(mean time.Duration) service { return logNormal(mean, 0.5) }

// mix draws from rare with probability share, and otherwise from common.
func mix(common, rare service, share float64) service {
	return service{scale(common.mean, 1-share) + scale(rare.mean, share), func(r *rand.Rand) time.Duration {
		if r.Float64() < share {
			return rare.draw(r)
		}
		return common.draw(r)
	}}
}

func scale(d time.Duration, by float64) time.Duration { return time.Duration(float64(d) * by) }

// A backend is a pool of workers behind an unbounded first-in, first-out queue.
type backend struct {
	drag    float64 // see scenario.drag
	cancels bool

	mu            sync.Mutex
	workers, busy int
	queue         []chan struct{}
}

func (b *backend) resize(workers int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.workers = workers
	b.startLocked()
}

func (b *backend) startLocked() {
	for ; b.busy < b.workers && len(b.queue) > 0; b.queue = b.queue[1:] {
		b.busy++
		b.queue[0] <- struct{}{}
	}
}

// serve waits for a worker, through turn, and keeps it for d.
func (b *backend) serve(ctx context.Context, d time.Duration, turn chan struct{}) {
	b.mu.Lock()
	b.queue = append(b.queue, turn)
	b.startLocked()
	b.mu.Unlock()
	<-turn

	b.mu.Lock()
	d = scale(d, 1+b.drag*float64(len(b.queue))/float64(max(b.workers, 1)))
	b.mu.Unlock()
	if b.cancels {
		sleep(ctx, d)
	} else {
		time.Sleep(d)
	}

	b.mu.Lock()
	b.busy--
	b.startLocked()
	b.mu.Unlock()
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
