package overload

import (
	"slices"
	"time"
)

const (
	ms     = time.Millisecond
	second = time.Second
	minute = time.Minute
)

// A scenario is a load and a backend. Arrivals are Poisson, and a tenth are critical.
type scenario struct {
	name   string
	want   Target
	phases []phase

	timeout time.Duration // when clients give up; 0: after a second
	hangsUp bool          // they then cancel, and the server sees no deadline
	retries int           // further attempts after a refusal or a timeout
	hold    time.Duration // how long a holding request waits
	drag    float64       // the backend's slowdown for each queued request per worker
	cancels bool          // a worker drops a request whose client has left
}

// A phase is a stretch of steady conditions.
type phase struct {
	lasts   time.Duration
	rate    float64 // arrivals a second
	workers int
	service service

	odd          kind // what oddShare of the arrivals are
	oddShare     float64
	burst, polls int // ordinary and holding requests that arrive together at the start
}

func (p phase) capacity() float64 { return float64(p.workers) / p.service.mean.Seconds() }

func (p phase) with(share float64, k kind) phase {
	p.odd, p.oddShare = k, share
	return p
}

func steady(lasts time.Duration, rate float64, workers int, s service) phase {
	return phase{lasts: lasts, rate: rate, workers: workers, service: s}
}

var (
	healthy   = Target{Goodput: 99.9, Critical: 99.9, Healthy: true}
	coldStart = Target{Goodput: 96, Critical: 99} // healthy, but far above the first limit
	survives  = Target{Goodput: 90, Critical: 90}

	typical = usual(20 * ms)
	mixed   = mix(usual(5*ms), usual(300*ms), 0.1)
)

var mainScenarios = []scenario{
	{name: "70% load, W=10", want: healthy, phases: []phase{steady(minute, 350, 10, typical)}},
	{name: "2x load, W=10", want: Target{Goodput: 98, Critical: 99, P50: 55 * ms}, phases: []phase{steady(minute, 1000, 10, typical)}},
	{name: "10x load from cold, W=10", want: Target{Goodput: 98, Critical: 95, P50: 55 * ms}, phases: []phase{steady(minute, 5000, 10, typical)}},
	{name: "1600/s, W 40, then 8, then 40", want: Target{Goodput: 98, Critical: 99}, phases: []phase{
		steady(20*second, 1600, 40, typical), steady(20*second, 1600, 8, typical), steady(20*second, 1600, 40, typical),
	}},
	{name: "1000/s, W=150, service 20 then 100 ms", want: Target{Goodput: 98, Critical: 99}, phases: []phase{
		steady(20*second, 1000, 150, typical), steady(40*second, 1000, 150, usual(100*ms)),
	}},
	{name: "1600/s from cold, W=400, 200 ms", want: coldStart, phases: []phase{steady(minute, 1600, 400, usual(200*ms))}},
	{name: "70% load, W=20, 90% 5 ms and 10% 300 ms", want: healthy, phases: []phase{steady(minute, 406, 20, mixed)}},
}

var extraScenarios = []scenario{
	{name: "tiny: 2x load, W=1", want: survives, phases: []phase{steady(minute, 100, 1, typical)}},
	{name: "tiny: 3x load, W=2, 100 ms", want: survives, phases: []phase{steady(minute, 60, 2, usual(100*ms))}},
	{name: "tiny: 50% load, W=2, 50 ms", want: healthy, phases: []phase{steady(minute, 20, 2, usual(50*ms))}},
	{name: "huge: 2x load, W=1000, 200 ms", want: survives, phases: []phase{steady(20*second, 10000, 1000, usual(200*ms))}},
	{name: "fast: 2x load, W=4, 500 µs", want: survives, phases: []phase{steady(3*second, 16000, 4, usual(ms/2))}},
	{name: "slow: 2x load, W=100, 2 s, clients wait 15 s", want: survives, timeout: 15 * second, phases: []phase{steady(5*minute, 100, 100, usual(2*second))}},
	{name: "slow: 70% load from cold, W=1000, 1 s, clients wait 15 s", want: coldStart, timeout: 15 * second, phases: []phase{steady(minute, 700, 1000, usual(second))}},
	{name: "mixed 5 and 300 ms at 2x, W=20", want: survives, phases: []phase{steady(minute, 1160, 20, mixed)}},
	{name: "heavy tail (sigma 1.5) at 2x, W=20", want: survives, phases: []phase{steady(minute, 2000, 20, logNormal(20*ms, 1.5))}},
	{name: "heavy tail (sigma 1.5) at 70%, W=50", want: Target{Goodput: 99.5, Critical: 99.5, Healthy: true}, phases: []phase{steady(30*second, 1750, 50, logNormal(20*ms, 1.5))}},
	{name: "backend slows with its queue, 2x, W=20", want: survives, drag: 0.25, phases: []phase{steady(30*second, 2000, 20, typical)}},
	{name: "1600/s, 200 ms, W 400 then 40", want: Target{Goodput: 90, Critical: 85}, phases: []phase{
		steady(20*second, 1600, 400, usual(200*ms)), steady(40*second, 1600, 40, usual(200*ms)),
	}},
	{name: "load 50%, 5x, 50%, W=10", want: survives, phases: []phase{
		steady(20*second, 250, 10, typical), steady(20*second, 2500, 10, typical), steady(20*second, 250, 10, typical),
	}},
	{name: "2x load, W=20, service 100 then 20 ms", want: survives, phases: []phase{
		steady(20*second, 400, 20, usual(100*ms)), steady(40*second, 2000, 20, typical),
	}},
	{name: "10x load for 3 s from cold, W=10", want: survives, phases: []phase{steady(3*second, 5000, 10, typical)}},
	{name: "2x load, clients retry 3 times", want: survives, retries: 3, phases: []phase{steady(30*second, 1000, 10, typical)}},
	{name: "3x load, clients hang up, no deadlines", want: survives, hangsUp: true, cancels: true, phases: []phase{steady(minute, 600, 20, usual(100*ms))}},
	{name: "70% load, 1% hang for ever", want: healthy, hold: time.Hour, phases: []phase{steady(minute, 700, 20, typical).with(0.01, holding)}},
	{name: "70% load, 10% poll for 20 s", want: healthy, hold: 20 * second, phases: []phase{steady(minute, 770, 20, typical).with(0.1, holding)}},
	{name: "2x load, 2% poll for 20 s", want: survives, hold: 20 * second, phases: []phase{steady(minute, 2000, 20, typical).with(0.02, holding)}},
	{name: "70% load, 500 polls at once", want: healthy, hold: 30 * second, phases: []phase{
		steady(10*second, 350, 10, typical), {lasts: 50 * second, rate: 350, workers: 10, service: typical, polls: 500},
	}},
	{name: "burst of 500 from cold, W=500", want: healthy, phases: []phase{{lasts: second, workers: 500, service: typical, burst: 500}}},
	{name: "burst of 500 when idle, W=500, 100 ms", want: healthy, phases: []phase{
		steady(20*second, 5, 500, usual(100*ms)), {lasts: second, workers: 500, service: usual(100 * ms), burst: 500},
	}},
	{name: "4x load, half fail at once", want: survives, phases: []phase{steady(20*second, 4000, 10, typical).with(0.5, failing)}},
	{name: "2x load, all fail at once for 20 s", want: survives, phases: []phase{
		steady(20*second, 1000, 10, typical), steady(20*second, 1000, 10, typical).with(1, failing), steady(20*second, 1000, 10, typical),
	}},
	{name: "2x load among 80% cache hits", want: survives, phases: []phase{steady(minute, 2000, 10, usual(50*ms)).with(0.8, bypassing)}},
	{name: "80% cache hits, load 50% then 3x", want: survives, phases: []phase{
		steady(15*second, 500, 10, usual(50*ms)).with(0.8, bypassing), steady(30*second, 3000, 10, usual(50*ms)).with(0.8, bypassing),
	}},
	{name: "80% cache hits, W 40 then 5", want: survives, phases: []phase{
		steady(15*second, 2000, 40, usual(50*ms)).with(0.8, bypassing), steady(30*second, 2000, 5, usual(50*ms)).with(0.8, bypassing),
	}},
	{name: "50% cache hits, W 40 then 4", want: survives, cancels: true, phases: []phase{
		steady(15*second, 600, 40, usual(50*ms)).with(0.5, bypassing), steady(30*second, 600, 4, usual(50*ms)).with(0.5, bypassing),
	}},
	{name: "70% load, then a fifth time out on a dead dependency", want: healthy, phases: []phase{
		steady(15*second, 700, 20, typical), steady(30*second, 700, 20, typical).with(0.2, expiring),
	}},
	{name: "70% load, backend frozen for 3 s", want: survives, phases: []phase{
		steady(20*second, 700, 20, typical), steady(3*second, 700, 0, typical), steady(37*second, 700, 20, typical),
	}},
	{name: "95% load, W=50", want: healthy, phases: []phase{steady(30*second, 2375, 50, typical)}},
	{name: "110% load, W=30, 50 ms", want: survives, phases: []phase{steady(minute, 660, 30, usual(50*ms))}},
	{name: "ramp from 50% to 3x, W=16, 40 ms", want: survives, phases: ramp(60, 200, 1200, 16, usual(40*ms))},
	{name: "4x load, W=8, constant 100 ms", want: survives, phases: []phase{steady(minute, 320, 8, logNormal(100*ms, 0))}},
	{name: "2x load, W=64, 400 ms", want: survives, phases: []phase{steady(minute, 320, 64, logNormal(400*ms, 0.25))}},
	{name: "3x load, W=32, 99% 10 ms and 1% 600 ms", want: survives, phases: []phase{steady(20*second, 6000, 32, mix(usual(10*ms), logNormal(600*ms, 0.1), 0.01))}},
	{name: "70% load from cold, W=200, mixed 5 and 300 ms", want: coldStart, phases: []phase{steady(20*second, 4060, 200, mixed)}},
	{name: "60% load, W=60, requests turn from 10 ms to mixed", want: healthy, phases: []phase{
		steady(20*second, 1040, 60, usual(10*ms)), steady(40*second, 1040, 60, mixed),
	}},
	{name: "1000/s, W 5, 10, 20, 40, 10, 3", want: survives, phases: []phase{
		steady(10*second, 1000, 5, typical), steady(10*second, 1000, 10, typical), steady(10*second, 1000, 20, typical),
		steady(10*second, 1000, 40, typical), steady(10*second, 1000, 10, typical), steady(10*second, 1000, 3, typical),
	}},
	{name: "load 30% and 4x by turns of 2 s, W=10", want: survives, phases: slices.Repeat([]phase{
		steady(2*second, 150, 10, typical), steady(2*second, 2000, 10, typical),
	}, 8)},
	{name: "3x load, W=10, clients wait 150 ms and retry", want: survives, timeout: 150 * ms, retries: 2, phases: []phase{steady(15*second, 1500, 10, typical)}},
	{name: "2x load, W=20, service 20, 80, 20 ms", want: survives, cancels: true, phases: []phase{
		steady(20*second, 2000, 20, typical), steady(20*second, 2000, 20, usual(80*ms)), steady(20*second, 2000, 20, typical),
	}},
	{name: "70% load, 30% poll for 2 s", want: healthy, hold: 2 * second, phases: []phase{steady(minute, 1000, 20, typical).with(0.3, holding)}},
	{name: "2x load, 5% poll for 500 ms", want: survives, hold: 500 * ms, phases: []phase{steady(minute, 1050, 10, typical).with(0.05, holding)}},
	{name: "bursts of 500 every 5 s, W=600, 50 ms", want: healthy, phases: slices.Repeat([]phase{
		{lasts: 5 * second, rate: 20, workers: 600, service: usual(50 * ms), burst: 500},
	}, 8)},
	{name: "80% load from cold, W=1000, 100 ms", want: coldStart, phases: []phase{steady(20*second, 8000, 1000, usual(100*ms))}},
}

// ramp raises the rate in steps of a second.
func ramp(steps int, from, to float64, workers int, s service) (phases []phase) {
	for i := range steps {
		phases = append(phases, steady(second, from+(to-from)*float64(i)/float64(steps-1), workers, s))
	}
	return phases
}
