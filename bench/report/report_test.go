package main

import (
	"flag"
	"os"
	"path/filepath"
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
}

func TestDocsAreRewrittenInPlace(t *testing.T) {
	rows := []row{{cases.Case{Name: "job", Target: 2}, score{"asynckit", 1500, 1}, []score{{"peer", 6000, 2}}}}
	results := []overload.Result{{Limiter: "asynckit", Goodput: 91, Critical: 80}}
	scenarios := []overload.Row{
		{Scenario: "usual", Target: overload.Target{Goodput: 90, Critical: 99}, Results: results},
		{Scenario: "whole", Service: true, Target: overload.Target{Goodput: 90, Bystanders: 99}, Results: results},
		{Scenario: "odd", Extra: true, Target: overload.Target{Goodput: 90}, Results: results},
	}
	dir := t.TempDir()
	path := filepath.Join(dir, "benchmarks.md")
	page, err := os.ReadFile("../../docs/benchmarks.md")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, page, 0o644))

	require.NoError(t, writeDocs(dir, rows, scenarios))
	page, err = os.ReadFile(path)
	require.NoError(t, err)
	assert.Contains(t, string(page), "| job | 1.5 µs | 1 | peer | 6 µs | 2 | 4.00x | 2x met |")
	assert.Regexp(t, `\| usual .* 90 / 99 MISSED \|\n\n<!-- end overload`, string(page))
	assert.Regexp(t, `\| odd .* 90 met \|\n\n<!-- end extra`, string(page))
	assert.Contains(t, string(page), "| whole | bystanders / goodput | 0.0 / 91.0 | 99 / 90 MISSED |")
	assert.FileExists(t, filepath.Join(dir, "services.png"))
	assert.NotContains(t, string(page), "| bulkhead/acquire |")
	assert.FileExists(t, filepath.Join(dir, "cost.png"))
	assert.FileExists(t, filepath.Join(dir, "overload.png"))

	require.NoError(t, os.WriteFile(path, nil, 0o644))
	assert.ErrorContains(t, writeDocs(dir, rows, scenarios), "no markers")
}

func TestRefusalsMissAHealthyTarget(t *testing.T) {
	row := overload.Row{Target: overload.Target{Goodput: 99, Healthy: true}, Results: []overload.Result{{Goodput: 99.5, Refused: 0.5}}}
	assert.Contains(t, overloadTable([]overload.Row{row}).markdown(), "MISSED")
}
