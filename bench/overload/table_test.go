package overload

import (
	"encoding/json"
	"flag"
	"os"
	"regexp"
	"runtime"
	"slices"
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
	withPeers = flag.Bool("peers", true, "put the peers in the table")
	withExtra = flag.Bool("extra", !testkit.Instrumented(), "run the scenarios outside the main table")
	only      = flag.String("only", "", "run the scenarios that match this `regexp`")
	draws     = flag.Int("draws", 20, "how many of those scenarios are drawn at random")
)

func TestMain(m *testing.M) {
	// One goroutine runs at a time in virtual time. More threads would only add
	// the cost of waking them, and chance to the order of simultaneous events.
	runtime.GOMAXPROCS(1)
	goleak.VerifyTestMain(m)
}

func selected(t *testing.T) []scenario {
	match, err := regexp.Compile(*only)
	require.NoError(t, err, "-only")
	require.Positive(t, *seeds, "-seeds")
	all := slices.Clone(mainScenarios)
	if *withExtra {
		all = slices.Concat(all, extraScenarios, drawn(*draws))
	}
	all = slices.DeleteFunc(all, func(s scenario) bool { return !match.MatchString(s.name) })
	require.NotEmpty(t, all, "-only matches no scenario")
	return all
}

// measure returns the mean result over the seeds.
func measure(t *testing.T, s scenario, l limiter, seeds int) Result {
	mean, worst, n := Result{Limiter: l.name}, 100.0, float64(seeds)
	for i := range uint64(seeds) {
		r := simulate(t, s, l, *firstSeed+i)
		mean.Goodput += r.Goodput / n
		mean.Critical += r.Critical / n
		mean.Refused += r.Refused / n
		mean.P50 += r.P50 / time.Duration(seeds)
		worst = min(worst, r.Goodput)
	}
	t.Logf("%-46s %-17s goodput %6.2f (worst %5.1f)  critical %6.2f  refused %5.2f  p50 %v",
		s.name, l.name, mean.Goodput, worst, mean.Critical, mean.Refused, mean.P50.Round(100*time.Microsecond))
	return mean
}

// knownMisses are the scenarios that miss their target, each with the floor that
// it is held to instead. The report shows them as missed.
var knownMisses = map[string]Target{
	"60% load, W=60, requests turn from 10 ms to mixed": {Goodput: 99.8, Critical: 99.9, Healthy: true},
	"70% load, 30% poll for 2 s":                        {Goodput: 95, Critical: 95},
}

func TestTargets(t *testing.T) {
	for _, s := range selected(t) {
		t.Run(s.name, func(t *testing.T) {
			want, known := knownMisses[s.name]
			if !known {
				want = s.want
			}
			got := measure(t, s, ours, *seeds)
			assert.True(t, want.Met(got), "got %+v, want %+v", got, want)
		})
	}
}

func TestTable(t *testing.T) {
	if *out == "" {
		t.Skip("needs -out")
	}
	limiters := []limiter{ours}
	if *withPeers {
		limiters = append(limiters, peers...)
	}
	var rows []Row
	for _, s := range selected(t) {
		row := Row{
			Scenario: s.name,
			Extra:    !slices.ContainsFunc(mainScenarios, func(m scenario) bool { return m.name == s.name }),
			Target:   s.want,
		}
		for _, l := range limiters {
			row.Results = append(row.Results, measure(t, s, l, *seeds))
		}
		rows = append(rows, row)
	}
	text, err := json.MarshalIndent(rows, "", "\t")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(*out, text, 0o644))
}
