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
	seeds     = flag.Int("seeds", 1, "how many seeds to average")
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

func (want target) met(got Result) bool {
	return got.Goodput >= want.goodput && got.Critical >= want.critical &&
		(want.p50 == 0 || got.P50 < want.p50) && (!want.healthy || got.Refused <= 0.1)
}

// To save time, a scenario passes if its first seed or the mean of five meets the
// target. That catches a regression; -seeds 5 is the published, stricter measure.
func TestTargets(t *testing.T) {
	for _, s := range selected(t) {
		t.Run(s.name, func(t *testing.T) {
			got := measure(t, s, ours, *seeds)
			if !s.want.met(got) && *seeds < 5 {
				got = measure(t, s, ours, 5)
			}
			assert.True(t, s.want.met(got), "got %+v, want %+v", got, s.want)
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
			Scenario:      s.name,
			Extra:         !slices.ContainsFunc(mainScenarios, func(m scenario) bool { return m.name == s.name }),
			TargetGoodput: s.want.goodput, TargetCritical: s.want.critical, TargetP50: s.want.p50,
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
