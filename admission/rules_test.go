package admission

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Only a rare run of chance brings these states about, so the tests set them up.

const usual = 20 * time.Millisecond

func cost(latency time.Duration) float64 { return float64(latency) + slack }

// judge has l judge a full window of 600 requests that took the latencies in turn,
// and that Little's law says were held for held.
func judge(l *limiter, held time.Duration, latencies ...time.Duration) {
	l.window = window{bound: true}
	for i := range 600 {
		l.window.add(latencies[i%len(latencies)], true, l.wholeSize(), true)
	}
	l.adjust(600 * held / time.Duration(l.wholeSize()))
}

func warm() *limiter {
	l := newLimiter(0)
	l.baseline, l.trust = cost(usual), trustWindows/2
	return &l
}

func TestFirstBaselineAllowsForSlowRequestsThatHaveNotEnded(t *testing.T) {
	even, heavy := newLimiter(0), newLimiter(0)
	judge(&even, 30*time.Millisecond, usual)
	judge(&heavy, 30*time.Millisecond, time.Millisecond, 2*usual-time.Millisecond)
	assert.InEpsilon(t, cost(usual), even.baseline, 0.01)
	assert.InEpsilon(t, cost(30*time.Millisecond), heavy.baseline, 0.01)
}

func TestCacheHitsDoNotHideAPileOfMisses(t *testing.T) {
	for held, want := range map[time.Duration]float64{usual: 2 * initialLimit, 3 * usual: initialLimit} {
		l := warm()
		l.spread = 4
		judge(l, held, 1, 1, 1, 1, 5*usual)
		assert.InEpsilon(t, want, l.size, 0.1, held)
	}
}

func TestALuckyProofOfTheBaselineIsCorrected(t *testing.T) {
	const truth = usual * 5 / 4
	l := warm()
	judge(l, truth, truth)
	assert.InEpsilon(t, cost(usual), l.baseline, 0.01, "long after the proof, this is congestion")

	l.trust = trustWindows
	for range 4 {
		judge(l, truth, truth)
	}
	assert.InEpsilon(t, cost(truth), l.baseline, 0.05)
}

func TestACutThatDoesNotHelpIsUndone(t *testing.T) {
	l := warm()
	for range 2 {
		judge(l, 4*usual, 4*usual)
	}
	require.Equal(t, initialLimit/2, l.wholeSize())
	judge(l, 4*usual, 4*usual)
	assert.Equal(t, initialLimit, l.wholeSize())
	assert.InEpsilon(t, cost(4*usual), l.baseline, 0.01)
}

func TestAStallAtTheCeilingIsAnOverload(t *testing.T) {
	for inFlight, want := range map[int]bool{initialLimit: true, stallCeiling: false} {
		l := warm()
		assert.Equal(t, want, l.unstall(time.Minute, inFlight), inFlight)
	}
}

func TestAGrantThatNobodyTookIsNeverParked(t *testing.T) {
	c := New(Config{})
	w := &waiter{Value: request{decided: true, entry: c.enterLocked(0)}}
	require.ErrorIs(t, c.abandon(w, context.Canceled), context.Canceled)
	c.limiter.parkAll(0)
	assert.Zero(t, c.limiter.parked, "or the limit would be one too high for ever")
}
