package job_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/future/job"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // these tests' jobs fail and panic
	goleak.VerifyTestMain(m)
}

type executorFunc func(context.Context, func(context.Context)) error

func (f executorFunc) Submit(ctx context.Context, task func(context.Context)) error {
	return f(ctx, task)
}

// inline runs a job within its POST, so that the 202 has its outcome.
var inline = executorFunc(func(ctx context.Context, task func(context.Context)) error {
	task(ctx)
	return nil
})

func echo[T any](_ context.Context, j *job.Job[T]) (T, error) { return j.Input, nil }

// route fills in what cfg requires, with an inline backend if it has none.
func route[In, Out any](cfg job.Config[In], fn func(context.Context, *job.Job[In]) (Out, error)) *job.Resource[In, Out] {
	if cfg.Backend == nil {
		cfg.Backend = job.NewMemory(job.MemoryConfig{Executor: inline})
	}
	if cfg.Scope == nil {
		cfg.Scope = func(*http.Request) string { return "ann" }
	}
	cfg.Kind = "test"
	return job.New(cfg, fn)
}

func serve(h http.Handler, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func post(h http.Handler, key, body string) *httptest.ResponseRecorder {
	return send(h, "ann", http.MethodPost, "/jobs", key, body)
}

// poll returns the present status of the job that accepted names.
func poll(t testing.TB, h http.Handler, accepted *httptest.ResponseRecorder) job.Record {
	t.Helper()
	require.Equal(t, http.StatusAccepted, accepted.Code, "%s", accepted.Body)
	return statusOf(t, send(h, "ann", http.MethodGet, accepted.Header().Get("Location"), "", ""))
}

func statusOf(t testing.TB, w *httptest.ResponseRecorder) (rec job.Record) {
	t.Helper()
	require.Equal(t, "application/json", w.Header().Get("Content-Type"), "%s", w.Body)
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &rec))
	encoded, err := json.Marshal(rec)
	require.NoError(t, err)
	require.Equal(t, string(encoded)+"\n", w.Body.String(), "the body is not a Status")
	return rec
}

func problemOf(t testing.TB, w *httptest.ResponseRecorder, status int) (p job.Problem) {
	t.Helper()
	require.Equal(t, status, w.Code, "%s", w.Body)
	require.Equal(t, "application/problem+json", w.Header().Get("Content-Type"))
	require.Empty(t, w.Header().Get("Location"))
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &p))
	return p
}

func deadContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}
