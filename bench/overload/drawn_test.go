package overload

import (
	"fmt"
	"math"
	"math/rand/v2"
)

// drawn returns workloads that chance chose.
// Every other one is healthy; the rest are overloaded, and change halfway.
func drawn(n int) (scenarios []scenario) {
	for i := range n {
		rng := rand.New(rand.NewPCG(uint64(i), 2))
		between := func(low, high float64) float64 { return low * math.Pow(high/low, rng.Float64()) }
		var p phase
		var sigma float64
		for p.workers == 0 || p.capacity() < 20 || p.capacity() > 1000 {
			sigma = between(0.2, 1.3)
			p = phase{lasts: 30 * second, workers: int(between(2, 400)), service: logNormal(scale(ms, between(2, 500)), sigma)}
		}
		// Clients wait long enough for nearly every request of an idle service.
		s := scenario{timeout: max(second, scale(p.service.mean, 2*math.Exp(3.5*sigma))).Round(second)}
		s.name = fmt.Sprintf("drawn %d: W=%d, %v, sigma %.1f, ", i, p.workers, p.service.mean.Round(ms), sigma)
		if i%2 == 0 {
			load := between(0.3, 0.8)
			p.rate, s.want = load*p.capacity(), Target{Goodput: 99, Critical: 99}
			s.name += fmt.Sprintf("%.0f%% load", 100*load)
			s.phases = []phase{p, p}
		} else {
			load, next := between(1.2, 6), p
			p.rate, s.want = load*p.capacity(), survives
			next.rate, next.workers = p.rate, int(math.Ceil(float64(p.workers)*between(max(0.3, load/7), 3)))
			s.name += fmt.Sprintf("%.1fx load, then W=%d", load, next.workers)
			s.phases = []phase{p, next}
		}
		scenarios = append(scenarios, s)
	}
	return scenarios
}
