package admission

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTrialFreesARouteThatOnlyLookedDelayed(t *testing.T) {
	const start = 10 * time.Second
	for took, limited := range map[time.Duration]bool{20 * time.Millisecond: false, 200 * time.Millisecond: true} {
		l := &limiter{perRoute: defaultPerRoute, now: seconds(start)}
		r := &route{baseline: 0.02, meter: meter{0.2, 0.04}, goodput: 100, memory: shortestMemory, at: l.now}
		var entries [prior]entry
		for i := range entries {
			entries[i] = l.admit(r, start)
		}
		l.startTrial(firstCut)
		l.tick(start)
		require.True(t, r.limited, "the trial takes in a route whose mean latency is high")

		for i := range entries {
			l.release(&entries[i], start+took, succeeded)
		}
		l.tick(start + took)
		assert.Equal(t, limited, r.limited, "its requests took %v", took)
	}
}

func TestStalledServiceLetsOneIdleRouteThrough(t *testing.T) {
	l := &limiter{perRoute: defaultPerRoute, all: aggregate{stalled: true}}
	assert.False(t, l.fits(&route{inFlight: 1}), "a route with a request at work needs no other")
	first := &route{}
	require.True(t, l.fits(first))
	l.admit(first, 0)
	assert.False(t, l.fits(&route{}), "only one in each tick")
}

func TestTrialTakesNoBaselineFromTimeouts(t *testing.T) {
	r := &route{baseline: 0.02, window: window{admitted: 13, succeeded: 1, time: 12*0.8 + 0.02, successTime: 0.02}}
	r.limited = true
	l := &limiter{active: []*route{r}}
	l.concludeTrial(0)
	assert.InDelta(t, 0.02, r.baseline, 0.001)
}

func TestPromptSuccessAfterTimeoutsFreesARoute(t *testing.T) {
	for timeouts, limited := range map[int]bool{1: true, leastSamples: false} {
		l, r, now := &limiter{perRoute: defaultPerRoute}, &route{baseline: 0.02, memory: shortestMemory}, time.Second
		r.join(0)
		run := func(took time.Duration, result outcome) {
			e := l.admit(r, now)
			now += took
			l.release(&e, now, result)
		}
		for range timeouts {
			run(800*time.Millisecond, failed)
		}
		run(20*time.Millisecond, succeeded)
		l.tick(now)
		assert.Equal(t, limited, r.limited, "after %d timeouts", timeouts)
	}
}
