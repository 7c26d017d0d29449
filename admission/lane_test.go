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
