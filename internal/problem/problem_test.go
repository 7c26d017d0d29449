package problem_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/problem"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestSharedProblemIsNeverWritten(t *testing.T) {
	shared := &problem.Problem{Status: http.StatusNotFound, Detail: "</script>"}
	w := httptest.NewRecorder()
	problem.Write(w, problem.From(fmt.Errorf("inner: %w: %w", context.DeadlineExceeded, shared)))
	assert.Equal(t, `{"title":"Not Found","status":404,"detail":"\u003c/script\u003e"}`+"\n", w.Body.String())
	assert.Empty(t, shared.Title)
	assert.EqualError(t, shared, "404 Not Found: </script>")
}

func TestRetryAfterRoundsUp(t *testing.T) {
	for d, want := range map[time.Duration]string{
		math.MinInt64: "1", 0: "1", time.Second: "1", time.Second + 1: "2", math.MaxInt64: "9223372037",
	} {
		h := http.Header{}
		problem.SetRetryAfter(h, d)
		assert.Equal(t, want, h.Get("Retry-After"))
	}
}
