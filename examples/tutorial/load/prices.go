package load

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"time"
)

// Prices plays the price service.
type Prices struct {
	scenario Scenario
	workers  chan struct{}

	calls, withID atomic.Int64
}

// NewPrices returns a price service that behaves as s says.
func NewPrices(s Scenario) *Prices {
	return &Prices{scenario: s, workers: make(chan struct{}, s.Workers)}
}

// Calls returns how many calls have arrived, and how many of them had a request id.
func (p *Prices) Calls() (all, withID int) { return int(p.calls.Load()), int(p.withID.Load()) }

// ServeHTTP waits for a worker, and takes the scenario's time. A call whose client
// leaves is dropped at once, which is the kindest that a real service could be.
func (p *Prices) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	call := int(p.calls.Add(1))
	if r.Header.Get("X-Request-Id") != "" {
		p.withID.Add(1)
	}
	if n := p.scenario.FailEvery; n > 0 && call%n == 0 {
		http.Error(w, "try again", http.StatusServiceUnavailable)
		return
	}
	select {
	case p.workers <- struct{}{}:
		defer func() { <-p.workers }()
	case <-r.Context().Done():
		return
	}
	select {
	case <-time.After(p.scenario.Takes):
		fmt.Fprint(w, `{"cents": 250}`)
	case <-r.Context().Done():
	}
}
