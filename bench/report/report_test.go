package main

import (
	"flag"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/bench/cases"
	"github.com/asynckit/asynckit/bench/overload"
)

// Importing ants starts the goroutines of its default pool.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

func TestContendersTakeTurnsAndTheBestPeerCounts(t *testing.T) {
	benchtime := flag.Lookup("test.benchtime").Value
	defer func(old string) { require.NoError(t, benchtime.Set(old)) }(benchtime.String())

	order := ""
	costs := func(name string, rounds ...float64) func(*testing.B) {
		return func(b *testing.B) {
			order += name
			b.ReportMetric(rounds[0], "live-B")
			rounds = rounds[1:]
		}
	}
	c := cases.Case{Name: "job", N: 1, Metric: "live-B", Target: 3, Ours: costs("o", 900, 10, 20), Peers: []cases.Peer{
		{Name: "slow", Run: costs("s", 1, 80, 90)},
		{Name: "quick", Run: costs("q", 50, 40, 60)},
	}}
	r, err := measure(c, 1, time.Hour)
	require.NoError(t, err)
	assert.Equal(t, "osq"+"sqo"+"qos", order)
	assert.Equal(t, []string{"job", "20 B", "-", "quick", "50 B", "-", "2.50x", "3x MISSED"}, costTable([]row{r}, false)[1])

	c.Ours = func(*testing.B) {}
	_, err = measure(c, 1, time.Hour)
	assert.ErrorContains(t, err, "job: asynckit failed or did not report its metric")

	c.Ours = func(b *testing.B) { b.Skip("no server") }
	_, err = measure(c, 1, time.Hour)
	assert.ErrorIs(t, err, errSkipped)
}

func TestDocsAreRewrittenInPlace(t *testing.T) {
	rows := []row{
		{cases.Case{Name: "job", Target: 2}, score{"asynckit", 1500, 1}, []score{{"peer", 6000, 2}}},
		{cases.Case{Name: "future/all"}, score{"asynckit", 2000, 1}, []score{{"peer", 1000, 2}}},
	}
	results := []overload.Result{{Limiter: "asynckit", Goodput: 91, Critical: 80}}
	scenarios := []overload.Row{
		{Scenario: "usual", Target: overload.Target{Goodput: 90, Critical: 99}, Results: results},
		{Scenario: "whole", Service: true, Target: overload.Target{Goodput: 90, Bystanders: 99}, Results: results},
		{Scenario: "odd", Extra: true, Target: overload.Target{Goodput: 90}, Results: results},
	}
	dir := t.TempDir()
	read := func(dir, name string) string {
		page, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		return string(page)
	}
	for _, name := range []string{mainPage, appendixPage} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(read("../../docs", name)), 0o644))
	}

	require.NoError(t, writeCost(dir, rows))
	require.NoError(t, writeOverload(dir, scenarios))
	page, appendix := read(dir, mainPage), read(dir, appendixPage)
	assert.Contains(t, page, "| Wait for 4 empty futures | 2 µs | peer | 1 µs | 0.50x | `future/all` |", "a row that loses is shown")
	assert.NotContains(t, page, "| job |")
	assert.Regexp(t, `\| usual .* 90 / 99 MISSED \|\n\n<!-- end routes`, page)
	assert.Contains(t, page, "| whole | bystanders / goodput | 0.0 / 91.0 | 99 / 90 MISSED |")
	assert.Contains(t, appendix, "| job | 1.5 µs | 1 | peer | 6 µs | 2 | 4.00x | 2x met |")
	assert.Regexp(t, `\| odd .* 90 met \|\n\n<!-- end routes`, appendix)
	assert.NotContains(t, appendix, "| bulkhead/acquire |")
	for _, chart := range []string{"cost.png", "services.png", "overload.png"} {
		assert.FileExists(t, filepath.Join(dir, chart))
	}

	require.NoError(t, os.WriteFile(filepath.Join(dir, mainPage), nil, 0o644))
	assert.ErrorContains(t, writeCost(dir, rows), "no markers")
}

func TestEveryHeadlineIsACaseWithAPeer(t *testing.T) {
	for _, h := range headlines {
		assert.True(t, slices.ContainsFunc(cases.All(), func(c cases.Case) bool { return c.Name == h.name && len(c.Peers) > 0 }), h.name)
	}
}

func TestFlagsChooseCases(t *testing.T) {
	all := []cases.Case{{Name: "future/all"}, {Name: "future/any", Target: 1}, {Name: "future/any/30", Varied: true}, {Name: "keyed/x", Target: 1}}
	chosen := func(o options) (names []string) {
		for _, c := range all {
			if o.wants(c) {
				names = append(names, c.Name)
			}
		}
		return names
	}
	futures := regexp.MustCompile("future")
	assert.Equal(t, []string{"future/all"}, chosen(options{}))
	assert.Equal(t, []string{"future/any", "keyed/x"}, chosen(options{targets: true}))
	assert.Equal(t, []string{"future/all", "future/any"}, chosen(options{match: futures}))
	assert.Equal(t, []string{"future/all", "future/any", "future/any/30"}, chosen(options{match: futures, all: true}))
}

func TestRefusalsMissAHealthyTarget(t *testing.T) {
	row := overload.Row{Target: overload.Target{Goodput: 99, Healthy: true}, Results: []overload.Result{{Goodput: 99.5, Refused: 0.5}}}
	assert.Contains(t, overloadTable([]overload.Row{row}).markdown(), "MISSED")
}
