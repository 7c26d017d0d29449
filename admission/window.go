package admission

import (
	"math"
	"time"
)

const minWindow = 10 * time.Millisecond

// slack is added to every latency that the limiter compares. A change of less
// is as likely to come from the scheduler or the collector as from load.
const slack = float64(time.Millisecond)

// A window sums the samples on which one decision about the limit rests.
type window struct {
	start time.Duration
	bound bool // a request found no room

	n, ok, full    float64 // samples; those that succeeded; those that ended at the limit
	sum, sumSquare float64 // of their latencies
	working        float64 // the sum of the requests at work as each ended
}

func (w *window) add(took time.Duration, ok bool, working int, full bool) {
	w.n++
	w.sum += float64(took)
	w.sumSquare += float64(took) * float64(took)
	w.working += float64(working)
	if ok {
		w.ok++
	}
	if full {
		w.full++
	}
}

func (w *window) spread() float64 { return max(0, w.n*w.sumSquare/(w.sum*w.sum)-1) }

func (w *window) mean() float64 { return w.sum/w.n + slack }

// cost is the time spent for each success, so slow failures raise it.
func (w *window) cost() float64 { return w.sum/max(w.ok, 1) + slack }

// noise is the standard error of cost, as a share of it. A few samples may well
// lack the slow ones, so it assumes at least the usual spread.
func (w *window) noise(usual float64) float64 { return math.Sqrt(max(w.spread(), usual) / w.n) }

// hurting reports whether many requests failed, and slowly.
func (w *window) hurting() bool { return w.ok < 0.8*w.n }

// failing reports whether too few requests succeeded for cost to mean much.
func (w *window) failing() bool { return w.ok < w.n/5 }

// saturated reports whether the limit was reached nearly all the time.
func (w *window) saturated() bool { return w.full > 0.8*w.n }

// busy is the mean number of requests at work.
func (w *window) busy() float64 { return w.working / w.n }

// rate is the successes in a nanosecond.
func (w *window) rate(now time.Duration) float64 { return max(w.ok, 1) / float64(now-w.start) }

// A point is a number of requests at work, and the latency that it gave.
type point struct {
	busy float64
	cost float64
	// Finished requests lag behind a rising latency. This estimate, by Little's
	// law from the requests at work and the rate, does not.
	held float64
}

func (w *window) point(now time.Duration) point {
	return point{w.busy(), w.cost(), w.busy()/w.rate(now) + slack}
}

// fall returns the share of p's latency that separates the two outcomes of a cut
// to busy: about midway between a fall in proportion and none.
func (p point) fall(busy float64) float64 { return math.Pow(busy/p.busy, 0.6) }
