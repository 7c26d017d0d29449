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

func TestServesItsCapacityUnderOverload(t *testing.T) {
	result, _ := loadtest.Run(t, load.Overload, routes)
	assert.Greater(t, len(result[http.StatusOK]), load.Overload.Capacity()*85/100)
	assert.Less(t, result.Median(http.StatusOK), 250*time.Millisecond)
	assert.Empty(t, result[load.NoAnswer])
}
