//go:build unix

package main

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/examples/tutorial/load"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Each step's own test covers its other scenarios, in virtual time.
func TestOnlyTheLastStepSurvivesADeploy(t *testing.T) {
	dir, steps := t.TempDir(), []string{"step4", "step5"}
	require.NoError(t, build(dir, steps))

	// The price service never answers, so each request is in flight for its whole
	// second, and a 504 shows that the process lived to answer it.
	s := load.Deploy
	s.Takes, s.For = time.Hour, time.Millisecond
	runs, err := runAll(dir, steps, s)
	require.NoError(t, err)
	assert.Len(t, runs[0].result[load.NoAnswer], s.Requests())
	assert.Len(t, runs[1].result[http.StatusGatewayTimeout], s.Requests())
}

func TestReport(t *testing.T) {
	result := load.Result{http.StatusOK: {time.Second, time.Millisecond, 20 * time.Millisecond}, load.NoAnswer: {2 * time.Second}}
	var out strings.Builder
	require.NoError(t, report(&out, load.Healthy, []*run{{step: "step1", result: result, prices: load.NewPrices(load.Healthy)}}))
	assert.Contains(t, strings.Join(strings.Fields(out.String()), " "), "step1 3 (20 ms) - - - 1 (2000 ms) 0")
}
