package overload

import (
	"fmt"
	"math"
	"math/rand/v2"

	"github.com/asynckit/asynckit/admission"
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

// drawnSystems returns services that chance chose: a few pools, each shared by a few
// unlike routes. Every other one is healthy; in the rest, the first pool is overloaded.
func drawnSystems(n int) (systems []system) {
	for i := range n {
		rng := rand.New(rand.NewPCG(uint64(i), 3))
		between := func(low, high float64) float64 { return low * math.Pow(high/low, rng.Float64()) }
		s := system{name: fmt.Sprintf("drawn service %d, healthy", i), want: Target{Bystanders: 99.9, Healthy: true}}
		most := []int{4, 4, 12}[i%3] // routes on a pool
		for p := range 2 + rng.IntN(3) {
			shared, busy, rate, first := new(pool), 0.0, 0.0, len(s.routes)
			for range 1 + rng.IntN(most) {
				mean, sigma := scale(ms, between(2, 800)), between(0.2, 1.1)
				t := traffic{rate: between(4, 600) / float64(most), service: logNormal(mean, sigma)}
				r := calm("/"+word(len(s.routes)), bystander, t, shared).waiting(max(2*second, scale(mean, 2*math.Exp(3.5*sigma))))
				r.priority = admission.Priority(rng.IntN(3) - 1)
				s.routes, busy, rate = append(s.routes, r), busy+t.rate*mean.Seconds(), rate+t.rate
			}
			shared.workers = 3 + int(busy/between(0.3, 0.75))
			if load := between(1.5, 4); p == 0 && i%2 == 1 {
				s.name, s.want = fmt.Sprintf("drawn service %d, one pool at %.1fx", i, load), spared
				for j := first; j < len(s.routes); j++ {
					s.routes[j].role = subject
					s.routes[j].after.rate *= min(load*float64(shared.workers)/busy, 2000/rate)
				}
			}
		}
		systems = append(systems, s)
	}
	return systems
}
