package main

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/examples/tutorial/load"
	"github.com/asynckit/asynckit/examples/tutorial/load/loadtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAnswersAtTheDeadline(t *testing.T) {
	result, prices := loadtest.Run(t, load.Hang, routes)
	assert.Len(t, result[http.StatusGatewayTimeout], load.Hang.Requests())
	assert.Equal(t, time.Second, result.Median(http.StatusGatewayTimeout))
	calls, _ := prices.Calls()
	assert.Equal(t, load.Hang.Requests(), calls, "nothing spares the price service yet")
}

func TestPassesEachFailureOn(t *testing.T) {
	result, _ := loadtest.Run(t, load.Flaky, routes)
	assert.Len(t, result[http.StatusInternalServerError], load.Flaky.Requests()/load.Flaky.FailEvery)
}
