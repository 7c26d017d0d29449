package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/examples/tutorial/load"
	"github.com/asynckit/asynckit/examples/tutorial/load/loadtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestStopsCallingAServiceThatHangs(t *testing.T) {
	result, prices := loadtest.Run(t, load.Hang, routes)
	calls, _ := prices.Calls()
	assert.Less(t, calls, load.Hang.Requests()/3)
	assert.Len(t, result[http.StatusServiceUnavailable], load.Hang.Requests()-calls)
	assert.Zero(t, result.Median(http.StatusServiceUnavailable))
}

func TestRetriesAFailure(t *testing.T) {
	result, _ := loadtest.Run(t, load.Flaky, routes)
	// A retry may itself be the twentieth call, but hardly twice.
	assert.GreaterOrEqual(t, len(result[http.StatusOK]), load.Flaky.Requests()-1)
}

func TestStillCollapsesUnderOverload(t *testing.T) {
	result, _ := loadtest.Run(t, load.Overload, routes)
	assert.Less(t, len(result[http.StatusOK]), load.Overload.Capacity()/2)
}
