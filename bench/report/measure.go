package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/asynckit/asynckit/bench/cases"
	"github.com/asynckit/asynckit/bench/overload"
)

// A score is one contender's median round.
type score struct {
	name   string
	value  float64 // in the case's metric
	allocs int64
}

// A row is a measured case.
type row struct {
	cases.Case
	ours  score
	peers []score // best first
}

// ratio is how many times cheaper ours is than the best peer: 0 without peers.
func (r row) ratio() float64 {
	if len(r.peers) == 0 {
		return 0
	}
	return r.peers[0].value / r.ours.value
}

func byValue(a, b score) int { return cmp.Compare(a.value, b.value) }

// errSkipped is the error of a case that needs something which this machine lacks, such as PostgreSQL.
var errSkipped = errors.New("skipped: run it with go test -bench -v to see why")

// measure runs the contenders in turn, starting each round with the next one,
// so that a slow spell of the machine falls on all of them.
func measure(c cases.Case, rounds int, each time.Duration) (row, error) {
	contenders := c.Contenders()
	skipped := false
	for i, p := range contenders {
		contenders[i].Run = func(b *testing.B) {
			defer func() { skipped = skipped || b.Skipped() }()
			p.Run(b)
		}
	}
	sizes := make([]int, len(contenders))
	began := time.Now()
	for i, p := range contenders {
		if sizes[i] = c.N; c.N == 0 {
			sizes[i] = max(1, benchmark(p, each.String()).N) // which also warms up
		}
	}
	if c.Target > 0 {
		rounds *= 3
	}
	samples, budget := make([][]score, len(contenders)), time.Duration(6*rounds)*each
	for round := range rounds {
		// Long rounds are steady, so three of them will do.
		if round >= 3 && round%2 == 1 && time.Since(began) > budget {
			break
		}
		for turn := range contenders {
			i := (round + turn) % len(contenders)
			result := benchmark(contenders[i], fmt.Sprintf("%dx", sizes[i]))
			value, ok := result.Extra[c.Metric]
			if c.Metric == "" && result.N > 0 {
				value, ok = float64(result.T)/float64(result.N), true
			}
			if skipped {
				return row{}, fmt.Errorf("%s: %w", c.Name, errSkipped)
			}
			if !ok {
				return row{}, fmt.Errorf("%s: %s failed or did not report its metric: run it with go test -bench", c.Name, contenders[i].Name)
			}
			samples[i] = append(samples[i], score{contenders[i].Name, value, result.AllocsPerOp()})
		}
	}
	medians := make([]score, len(samples))
	for i, s := range samples {
		slices.SortFunc(s, byValue)
		medians[i] = s[len(s)/2]
	}
	slices.SortFunc(medians[1:], byValue)
	return row{c, medians[0], medians[1:]}, nil
}

func benchmark(p cases.Peer, benchtime string) testing.BenchmarkResult {
	if err := flag.Set("test.benchtime", benchtime); err != nil {
		panic(err)
	}
	return testing.Benchmark(p.Run)
}

// firstSeed starts the report's seeds, which are not the ones that the tests use and
// that the limiter was tuned on.
const firstSeed = "7001"

// simulate runs the overload scenarios, which need a test binary for their virtual time.
func simulate(all bool) ([]overload.Row, error) {
	dir, err := os.MkdirTemp("", "overload")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	out, seeds := filepath.Join(dir, "rows.json"), "1"
	if all {
		seeds = "5"
	}
	cmd := exec.Command("go", "test", "./overload", "-count=1", "-timeout=1h", "-run=^TestTable$",
		"-args", "-out", out, "-seeds", seeds, "-first-seed", firstSeed, fmt.Sprint("-extra=", all))
	if text, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%v: %w\n%s", cmd, err, text)
	}
	data, err := os.ReadFile(out)
	if err != nil {
		return nil, err
	}
	var rows []overload.Row
	return rows, json.Unmarshal(data, &rows)
}
