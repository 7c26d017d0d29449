package main

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/examples/tutorial/load"
	"github.com/asynckit/asynckit/examples/tutorial/load/loadtest"
	"github.com/asynckit/asynckit/shutdown"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// The shutdown needs a process to signal, so the driver's test covers it.
func TestSendsTheRequestIDOn(t *testing.T) {
	result, prices := loadtest.Run(t, load.Healthy, func() http.Handler {
		return routes(shutdown.New(shutdown.Config{NoSignals: true}))
	})
	assert.Len(t, result[http.StatusOK], load.Healthy.Requests())
	_, withID := prices.Calls()
	assert.Equal(t, load.Healthy.Requests(), withID)
}
