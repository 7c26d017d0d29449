package postgres_test

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/future/job/jobtest"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	jobtest.Run(t, func(t *testing.T, l jobtest.Limits) job.Backend {
		return open(t, migrated(t), postgres.JobsConfig{Workers: l.Workers, MaxJobs: l.MaxJobs, Retention: l.Retention})
	})
}

var (
	defaults = postgres.JobsConfig{}
	quick    = postgres.JobsConfig{RescueAfter: time.Second} // frequent heartbeats
)

func open(t testing.TB, pool *pgxpool.Pool, cfg postgres.JobsConfig) *postgres.Jobs {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel() // which must not stop the backend
	b, err := postgres.OpenJobs(ctx, pool, cfg)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, b.Close(context.Background())) })
	return b
}

type function = func(context.Context, *job.Job[any]) (string, error)

type (
	resource = *job.Resource[any, string]
	request  = job.Request[any]
)

func route(b job.Backend, kind string, fn function) resource {
	return job.New(job.Config[any]{Backend: b, Kind: kind, Scope: func(*http.Request) string { return "ann" }}, fn)
}

func answers(result string) function {
	return func(context.Context, *job.Job[any]) (string, error) { return result, nil }
}

// held returns a function that reports its context, and then waits for release
// or the end of the test, whatever that context does.
func held(t *testing.T, result string) (fn function, started chan context.Context, release func()) {
	released, release := context.WithCancel(t.Context())
	started = make(chan context.Context, 10)
	return func(ctx context.Context, _ *job.Job[any]) (string, error) {
		started <- ctx
		<-released.Done()
		return result, nil
	}, started, release
}

type status = job.Status[string]

func send(h http.Handler, method, id, key, body string) (code int, s status) {
	r, w := httptest.NewRequest(method, "/jobs/"+id, strings.NewReader(body)), httptest.NewRecorder()
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	h.ServeHTTP(w, r)
	_ = json.Unmarshal(w.Body.Bytes(), &s)
	return w.Code, s
}

func submit(t testing.TB, h http.Handler, key string) string {
	t.Helper()
	code, s := send(h, http.MethodPost, "", key, `{}`)
	require.Equal(t, http.StatusAccepted, code)
	return s.ID
}

// begin returns a transaction that is rolled back when the test ends.
func begin(t testing.TB, pool *pgxpool.Pool) pgx.Tx {
	t.Helper()
	tx, err := pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	return tx
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		require.Less(t, time.Since(start), 90*time.Second, "waiting for %s", what)
	}
}

func await(t testing.TB, h http.Handler, id string, want job.State) (s status) {
	t.Helper()
	eventually(t, "state "+string(want), func() bool {
		_, s = send(h, http.MethodGet, id, "", "")
		return s.State == want || s.State.Finished()
	})
	require.Equal(t, want, s.State)
	return s
}

func TestAnyPodAnswers(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	// Racing submissions must not fail each other under the strictest default.
	exec(t, pool, `ALTER DATABASE `+pool.Config().ConnConfig.Database+` SET default_transaction_isolation = serializable`)
	pool.Reset()
	fn, started, _ := held(t, "")
	pods := []http.Handler{route(open(t, pool, defaults), "a", fn), route(open(t, pool, defaults), "a", fn)}

	ids := make([]string, 40)
	var actors []func()
	for i := range ids {
		actors = append(actors, func() {
			code, s := send(pods[i%2], http.MethodPost, "", "k", `{}`)
			assert.Equal(t, http.StatusAccepted, code)
			ids[i] = s.ID
		})
	}
	testkit.Race(actors...)
	require.Len(t, slices.Compact(ids), 1)
	ctx := <-started

	// A pod that is closed certainly is not the one that runs the job.
	closed := open(t, pool, defaults)
	require.NoError(t, closed.Close(t.Context()))
	_, s := send(route(closed, "a", fn), http.MethodDelete, ids[0], "", "")
	assert.Equal(t, job.Canceled, s.State)
	<-ctx.Done()
	await(t, pods[0], ids[0], job.Canceled)
	await(t, pods[1], ids[0], job.Canceled)
	assert.Empty(t, started)
	assert.Equal(t, 1, query[int](t, pool, `SELECT count(*) FROM asynckit.river_job`))
}

func TestKeysOutliveRiversRows(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	b := open(t, pool, defaults)
	h := route(b, "a", answers("done"))
	done := await(t, h, submit(t, h, "k"), job.Completed)
	assert.Equal(t, 24*time.Hour, done.ExpiresAt.Sub(done.FinishedAt))
	assert.True(t, query[bool](t, pool, `SELECT input IS NULL FROM asynckit.job`))
	exec(t, pool, `DELETE FROM asynckit.river_job`)

	_, again := send(h, http.MethodPost, "", "k", `{}`)
	assert.Equal(t, done, again)
	code, _ := send(h, http.MethodPost, "", "k", `[]`)
	assert.Equal(t, http.StatusUnprocessableEntity, code)
}

func TestAnExpiredJobIsGoneBeforeItIsDeleted(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	b := open(t, pool, defaults)
	h := route(b, "a", answers(""))
	id := await(t, h, submit(t, h, ""), job.Completed).ID
	require.NoError(t, b.Close(t.Context())) // which ends the upkeep
	exec(t, pool, `UPDATE asynckit.job SET expires_at = now()`)
	code, _ := send(h, http.MethodGet, id, "", "")
	assert.Equal(t, http.StatusNotFound, code)
}

func TestHugeSettings(t *testing.T) {
	t.Parallel()
	cfg := postgres.JobsConfig{Retention: math.MaxInt64, RescueAfter: math.MaxInt64, MaxJobs: math.MaxInt, MaxQueue: math.MaxInt}
	h := route(open(t, migrated(t), cfg), "a", answers(""))
	assert.Greater(t, await(t, h, submit(t, h, ""), job.Completed).ExpiresAt.Year(), 2300)
}

func TestImpossibleSettings(t *testing.T) {
	for want, cfg := range map[string]postgres.JobsConfig{
		"Workers must be at least 1, got -1":        {Workers: -1},
		"Workers must be at most 10000, got 10001":  {Workers: 10001},
		"Retention must be at least 1ms, got -1s":   {Retention: -time.Second},
		"MaxJobs must be at least 1, got -1":        {MaxJobs: -1},
		"MaxQueue must be at least 1, got -1":       {MaxQueue: -1},
		"RescueAfter must be at least 1s, got 10ns": {RescueAfter: 10},
	} {
		assert.PanicsWithValue(t, "postgres: JobsConfig."+want, func() { _, _ = postgres.OpenJobs(t.Context(), new(pgxpool.Pool), cfg) })
	}
	assert.PanicsWithValue(t, "postgres: OpenJobs: pool is nil", func() { _, _ = postgres.OpenJobs(t.Context(), nil, defaults) })
	assert.PanicsWithValue(t, "postgres: Register: run is nil", func() { new(postgres.Jobs).Register("a", nil) })
}

func BenchmarkSubmit(b *testing.B) {
	h := route(open(b, migrated(b), postgres.JobsConfig{MaxQueue: math.MaxInt}), "a", answers(""))
	for i := 0; b.Loop(); i++ {
		submit(b, h, fmt.Sprint(i))
	}
}
