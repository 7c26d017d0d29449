package overload

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/testkit"
)

var (
	out       = flag.String("out", "", "the `file` for the table, as JSON")
	seeds     = flag.Int("seeds", 5, "how many seeds to average")
	firstSeed = flag.Uint64("first-seed", 1, "the first of them")
	withPeers = flag.Bool("peers", true, "put the peers in the table's main rows")
	withExtra = flag.Bool("extra", false, "run every scenario, not only the main ones and those in guards")
	only      = flag.String("only", "", "run the scenarios that match this `regexp`")
	skip      = flag.String("except", "", "leave out those that match this `regexp`")
	draws     = flag.Int("draws", 20, "how many of those scenarios are drawn at random")
)

func TestMain(m *testing.M) {
	// One goroutine runs at a time in virtual time. More threads would only add
	// the cost of waking them, and chance to the order of simultaneous events.
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(1000) // little is live, so the default would collect all the time
	goleak.VerifyTestMain(m)
}

// A trial is a row of the table, and the means to fill it in.
type trial struct {
	Row
	limiters []string // ours first
	run      func(t *testing.T, limiter int, seed uint64) Result
}

func routeTrial(s scenario, extra bool) trial {
	limiters := append([]limiter{ours}, peers...)
	tr := trial{Row: Row{Scenario: s.name, Extra: extra, Target: s.want}}
	tr.run = func(t *testing.T, l int, seed uint64) Result { return simulate(t, s, limiters[l], seed) }
	for _, l := range limiters {
		tr.limiters = append(tr.limiters, l.name)
	}
	return tr
}

// serviceTrials returns s warm and from cold, each with its mux in view and hidden.
func serviceTrials(s system, extra bool) (trials []trial) {
	for _, v := range []variant{{s, false, false}, {s, true, false}, {s, false, true}, {s, true, true}} {
		if v.cold && s.warmOnly || !v.cold && s.coldOnly {
			continue
		}
		tr := trial{Row: Row{Scenario: s.name, Service: true, Extra: extra || v.hidden || v.cold && !s.coldOnly, Target: s.want}}
		if v.cold {
			tr.Scenario += ", from cold"
		}
		if v.hidden {
			tr.Scenario += ", mux hidden"
		}
		tr.run = func(t *testing.T, l int, seed uint64) Result { return serve(t, v, middlewares[l], seed) }
		for _, m := range middlewares {
			tr.limiters = append(tr.limiters, m.name)
		}
		trials = append(trials, tr)
	}
	return trials
}

// guards are the extra scenarios that always run: the cheap ones, and those that a
// rule of the limiter exists for. The rest take minutes.
var guards = regexp.MustCompile(`^tiny|^burst|for 3 s from cold|500 polls|W=200, mixed|cache hits, W 40 then 5|service 100 then 20|` +
	`fills its pool$|after an overload$|^half of a route.*cold$|W 400 then 40|` +
	`^(a route at 3x|a dependency hangs|a 1 s query|300 routes share a pool at 2x).*, from cold$|^a route at 3x its pool, mux hidden$`)

func selected(t *testing.T) (all []trial) {
	match, err := regexp.Compile(*only)
	require.NoError(t, err, "-only")
	except, err := regexp.Compile(*skip)
	require.NoError(t, err, "-except")
	require.Positive(t, *seeds, "-seeds")
	for _, s := range systems() {
		all = append(all, serviceTrials(s, false)...)
	}
	for _, s := range slices.Concat(variations(), drawnSystems(*draws)) {
		all = append(all, serviceTrials(s, true)...)
	}
	for i, s := range slices.Concat(mainScenarios, extraScenarios, drawn(*draws)) {
		all = append(all, routeTrial(s, i >= len(mainScenarios)))
	}
	all = slices.DeleteFunc(all, func(tr trial) bool {
		return tr.Extra && !*withExtra && (*out != "" || !guards.MatchString(tr.Scenario)) ||
			!match.MatchString(tr.Scenario) || *skip != "" && except.MatchString(tr.Scenario)
	})
	require.NotEmpty(t, all, "-only matches no scenario")
	return all
}

// measure returns the mean result over the seeds.
func (tr trial) measure(t *testing.T, limiter, seeds int) Result {
	mean, n := Result{Limiter: tr.limiters[limiter]}, float64(seeds)
	for i := range uint64(seeds) {
		r := tr.run(t, limiter, *firstSeed+i)
		mean.Goodput += r.Goodput / n
		mean.Critical += r.Critical / n
		mean.Bystanders += r.Bystanders / n
		mean.Hung += r.Hung / n
		mean.Refused += r.Refused / n
		mean.P50 += r.P50 / time.Duration(seeds)
	}
	t.Logf("%-60s %-9s good %6.2f crit %6.2f by %6.2f hung %4.0f refused %5.2f p50 %-8v met %v", tr.Scenario, mean.Limiter,
		mean.Goodput, mean.Critical, mean.Bystanders, mean.Hung, mean.Refused, mean.P50.Round(100*time.Microsecond), tr.Target.Met(mean))
	return mean
}

// knownMisses are the scenarios that miss their target, each with the floor that
// it is held to instead. The report shows them as missed.
var knownMisses = map[string]Target{
	"healthy, 1000/s turn 10x slower from 50ms":            {Goodput: 94},
	"healthy, 1000/s turn 10x slower from 100ms":           {Goodput: 87},
	"healthy, a dependency turns slower after an overload": {Goodput: 85},
	"uploads of 1 s at 3x their pool, from cold":           {Goodput: 65},
	"a flooding tenant, quiet ones and a Critical route":   {Goodput: 90, Bystanders: 98, Critical: 98},
	"5 routes share a pool at 10x, from cold":              {Goodput: 92, Critical: 92, P50: 220 * ms},
	"300 routes share a pool at 10x, from cold":            {Goodput: 93, Critical: 96, P50: 180 * ms},
}

func TestTargets(t *testing.T) {
	if testkit.Instrumented() && *only == "" {
		*only = "^a route at 3x its pool$|^tiny" // everything is ten times slower
	}
	for _, tr := range selected(t) {
		t.Run(tr.Scenario, func(t *testing.T) {
			want, known := knownMisses[strings.TrimSuffix(tr.Scenario, ", mux hidden")]
			if !known {
				want = tr.Target
			}
			got := tr.measure(t, 0, *seeds)
			assert.True(t, want.Met(got), "got %+v, want %+v", got, want)
		})
	}
}

func TestTable(t *testing.T) {
	if *out == "" {
		t.Skip("needs -out")
	}
	var rows []Row
	for _, tr := range selected(t) {
		for l := range tr.limiters {
			if l == 0 || *withPeers && !tr.Extra {
				tr.Results = append(tr.Results, tr.measure(t, l, *seeds))
			}
		}
		rows = append(rows, tr.Row)
	}
	text, err := json.MarshalIndent(rows, "", "\t")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(*out, text, 0o644))
}
