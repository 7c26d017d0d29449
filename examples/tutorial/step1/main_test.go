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

func TestAnswersWhileAllIsWell(t *testing.T) {
	result, _ := loadtest.Run(t, load.Healthy, routes)
	assert.Len(t, result[http.StatusOK], load.Healthy.Requests())
}

func TestHangsWithItsDependency(t *testing.T) {
	result, _ := loadtest.Run(t, load.Hang, routes)
	assert.Len(t, result[load.NoAnswer], load.Hang.Requests())
}
