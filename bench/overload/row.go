// Package overload simulates a service under load, in virtual time, behind
// admission.Controller and behind its peers. The simulation needs
// testing/synctest, so it lives in this package's tests:
//
//	go test ./overload                                           # asserts the main targets
//	go test ./overload -timeout 1h -args -extra                  # asserts them all, in minutes
//	go test ./overload -run TestTable -v -args -seeds 5 -out FILE # writes []Row as JSON
//
// With -peers=false the table has asynckit alone. -only and -except choose scenarios
// by a regular expression, and -draws sets how many are drawn at random. The
// command in bench/loopback does in real time what virtual time cannot show.
package overload

import "time"

// A Row is one scenario: its targets, and how each limiter did.
type Row struct {
	Scenario string
	// Extra marks a scenario outside the main table.
	Extra bool
	// Service marks a whole service behind the middleware, as opposed to one route behind Admit.
	Service bool

	// Target is what asynckit must reach.
	Target Target

	// Results has asynckit first.
	Results []Result
}

// A Result is one limiter's score, as the mean over the seeds.
type Result struct {
	Limiter string
	// Goodput is the answers that came in time, as a percentage of what was offered
	// or of the backend's capacity, whichever is less. It is at most 100.
	Goodput float64
	// Critical is the percentage of critical requests that were answered in time.
	Critical float64
	// Bystanders is the same for the routes, or tenants, that did nothing wrong.
	Bystanders float64
	// Hung is how many handlers were left waiting for a dependency that never answers.
	Hung float64
	// Refused is the percentage of requests that the limiter refused.
	Refused float64
	// P50 is the median latency of the answers that came in time, waits included.
	P50 time.Duration
}

// A Target is what a limiter must reach in a scenario. A zero field is no target.
type Target struct {
	Goodput, Critical, Bystanders float64       // the least, in percent
	Hung                          float64       // the most
	P50                           time.Duration // the median latency must be under this
	Healthy                       bool          // nothing is overloaded, so at most 0.1% may be refused
}

// Met reports whether got reaches the target. The tests and the report both use it.
func (want Target) Met(got Result) bool {
	return got.Goodput >= want.Goodput && got.Critical >= want.Critical && got.Bystanders >= want.Bystanders &&
		(want.Hung == 0 || got.Hung <= want.Hung) && (want.P50 == 0 || got.P50 < want.P50) && (!want.Healthy || got.Refused <= 0.1)
}
