package main

import (
	"compress/gzip"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// workersIn counts the pool's goroutines whose stacks have all the functions.
func workersIn(dump string, functions ...string) (n int) {
	_, groups, _ := strings.Cut(dump, "\n")
groups:
	for group := range strings.SplitSeq(groups, "\n\n") {
		for _, want := range append(functions, `"asynckit.name":"orders"`) {
			if !strings.Contains(group, want) {
				continue groups
			}
		}
		count, _, _ := strings.Cut(group, " ")
		size, _ := strconv.Atoi(count)
		n += size
	}
	return n
}

// savedProfile returns the profile that the output points to, unzipped. It has
// the names of the functions and labels that were sampled, and no others.
func savedProfile(t require.TestingT, output string) string {
	match := regexp.MustCompile(`go tool pprof -top -cum (.+)`).FindStringSubmatch(output)
	require.NotNil(t, match, output)
	f, err := os.Open(match[1])
	require.NoError(t, err)
	defer f.Close()
	r, err := gzip.NewReader(f)
	require.NoError(t, err)
	profile, err := io.ReadAll(r)
	require.NoError(t, err)
	return string(profile)
}

func TestEachStallShowsItsTellTale(t *testing.T) {
	tests := map[string]struct {
		moves   bool     // tasks finish
		workers int      // at least so many are
		in      []string // in these functions
		output  string
		profile []string
	}{
		"deadlock":   {workers: 4, in: []string{".holdBoth", "(*Bulkhead).Acquire"}, output: "bulkhead ledger: InUse 1 of 1"},
		"contention": {moves: true, workers: 3, in: []string{"(*shop).price", "sync.(*Mutex).Lock"}, profile: []string{"(*shop).price", "Unlock"}},
		"exhausted":  {moves: true, workers: 4, in: []string{"(*shop).ship", ".query"}},
		"timeout":    {workers: 4, in: []string{"(*shop).charge", "(*persistConn).roundTrip"}},
		"hotloop":    {workers: 4, in: []string{"(*shop).approve"}, profile: []string{"(*shop).approve", "orders"}},
	}
	for name, st := range stalls {
		t.Run(name, func(t *testing.T) {
			want, dir := tests[name], t.TempDir()
			require.NotZero(t, want.workers)
			// A dump or a profile is a sample. On a busy machine it may take another.
			require.EventuallyWithT(t, func(t *assert.CollectT) {
				e, err := run(st, 120*time.Millisecond)
				require.NoError(t, err)
				var output strings.Builder
				require.NoError(t, e.print(&output, dir))

				first, last := e.samples[0], e.samples[len(e.samples)-1]
				assert.Equal(t, 4, last.Running)
				assert.Greater(t, last.Rejected, first.Rejected)
				assert.Equal(t, want.moves, last.finished > first.finished, "%+v", e.samples)
				if !want.moves {
					assert.Greater(t, last.OldestWait, first.OldestWait)
				}
				assert.GreaterOrEqual(t, workersIn(e.dump, want.in...), want.workers, e.dump)
				assert.Contains(t, output.String(), e.dump)
				assert.Contains(t, output.String(), want.output)
				for _, sampled := range want.profile {
					assert.True(t, strings.Contains(savedProfile(t, output.String()), sampled), "the profile lacks %s", sampled)
				}
			}, 30*time.Second, time.Millisecond)
		})
	}
}
