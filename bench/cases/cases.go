// Package cases holds every benchmark, written once: "go test -bench" and the
// report command both run the cases that the other files add.
package cases

import (
	"runtime"
	"slices"
	"strings"
	"testing"
)

// A Case is one job, done by asynckit and by each peer that can do the same.
type Case struct {
	// Name is "package/operation", then "/variant" for a varied input.
	Name string
	// What says in one sentence what one operation is.
	What string
	// Target is how many times cheaper than the best peer ours should be: 0 for none.
	Target float64
	// Varied marks a case that repeats another on a different input.
	// The quick report leaves these out.
	Varied bool
	// Procs is GOMAXPROCS for the case: 0 leaves it alone.
	Procs int
	// N, if positive, is the b.N that the report uses, for a case whose
	// operations are slow or whose size is part of the job.
	N int
	// Metric is the unit to compare, lower being better: "" for ns/op, or one
	// that every contender passes to b.ReportMetric: "live-B", "x-ideal", or a
	// time in nanoseconds, such as "p99-ns".
	Metric string

	Ours  func(*testing.B)
	Peers []Peer
}

// A Peer is another way to do a case's job.
type Peer struct {
	Name string
	Run  func(*testing.B)
}

var all []Case

func add(cases ...Case) { all = append(all, cases...) }

// All returns every case, in order of name.
func All() []Case {
	return slices.SortedFunc(slices.Values(all), func(a, b Case) int { return strings.Compare(a.Name, b.Name) })
}

// Contenders returns ours, then the peers.
func (c Case) Contenders() []Peer {
	contenders := append([]Peer{{"asynckit", c.Ours}}, c.Peers...)
	for i, p := range contenders {
		contenders[i].Run = func(b *testing.B) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(c.Procs))
			b.ReportAllocs()
			b.ResetTimer()
			p.Run(b)
			b.StopTimer()
		}
	}
	return contenders
}
