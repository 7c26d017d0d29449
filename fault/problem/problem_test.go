package problem_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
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

func TestMapping(t *testing.T) {
	refused := &fault.RefusedError{Name: "secret", Reason: errors.New("secret")}
	for _, c := range []struct {
		err              error
		status           int
		code, retryAfter string
	}{
		{errors.New("secret"), 500, "internal", ""},
		{context.Canceled, 500, "internal", ""},
		{&problem.Problem{Status: 200, Code: "own"}, 500, "own", ""},
		{fault.Timeout("secret"), 504, "timeout", ""},
		{errors.Join(refused, context.DeadlineExceeded), 504, "timeout", ""},
		{refused, 503, "unavailable", "1"},
		{&fault.RefusedError{Name: "secret", Reason: fault.ErrRateLimited, Delay: 3 * time.Second}, 429, "rate_limited", "3"},
		{problem.TooLarge(1), 413, "body_too_large", ""},
		{problem.Interrupted(), 503, "interrupted", ""},
	} {
		w := httptest.NewRecorder()
		problem.Write(w, problem.From(c.err))
		assert.Equal(t, c.status, w.Code, c.err)
		assert.Equal(t, c.retryAfter, w.Header().Get("Retry-After"), c.err)
		assert.Contains(t, w.Body.String(), fmt.Sprintf(`"code":%q`, c.code))
		assert.NotContains(t, w.Body.String(), "secret")
	}
}

func BenchmarkFrom(b *testing.B) {
	refusal := &fault.RefusedError{Name: "mail"}
	for b.Loop() {
		_ = problem.From(refusal)
	}
}

// A postponed stands for the error of a retry that was told to wait too long.
type postponed struct{ error }

func (postponed) Postponed()                {}
func (postponed) RetryAfter() time.Duration { return time.Hour }
func (p postponed) Unwrap() []error         { return []error{context.DeadlineExceeded, p.error} }

func TestAPostponedRetryKeepsItsHint(t *testing.T) {
	want := &problem.Problem{Status: 503, Title: "Service Unavailable", Code: "unavailable", RetryAfter: time.Hour}
	for _, inner := range []error{errors.New("busy"), &problem.Problem{Status: 429, Detail: "theirs"}, &fault.RefusedError{Reason: fault.ErrRateLimited}} {
		err := fmt.Errorf("calling: %w", postponed{inner})
		assert.Equal(t, want, problem.From(err))
		assert.Equal(t, 409, problem.From(fmt.Errorf("%w: %w", &problem.Problem{Status: 409}, err)).Status)
	}
}
