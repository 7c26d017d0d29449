package postgres_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
)

func deadContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func TestAForcedCloseHandsTheJobOn(t *testing.T) {
	t.Parallel()
	pool, started := migrated(t), make(chan string)
	old := open(t, pool, postgres.JobsConfig{Name: "reports"})
	h := route(old, "a", func(ctx context.Context, _ *job.Job[any]) (string, error) {
		started <- syncutil.DumpNamed("reports")
		<-ctx.Done()
		return "half", nil
	})
	id := submit(t, h, "")
	assert.Contains(t, receive(t, started), "TestAForcedCloseHandsTheJobOn", "the job's goroutine has the backend's name")
	// This pod does not know the kind, and must leave the job alone.
	stranger := route(open(t, pool, defaults), "b", answers("b"))

	err := old.Close(deadContext())
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "1 unfinished")
	_, s := send(h, http.MethodGet, id, "", "")
	assert.Equal(t, job.Queued, s.State)
	assert.Zero(t, s.StartedAt)
	require.NoError(t, old.Close(t.Context()))
	await(t, stranger, submit(t, stranger, ""), job.Completed)

	h = route(open(t, pool, defaults), "a", attempt)
	assert.Equal(t, "1", await(t, h, id, job.Completed).Result, "a shutdown uses up no attempt")
}

func TestOnlyTheLastCloseGivesTheJobsUp(t *testing.T) {
	t.Parallel()
	b := open(t, migrated(t), defaults)
	fn, started, release := held(t, "done")
	h := route(b, "a", fn)
	id := submit(t, h, "")
	ctx := receive(t, started)
	patient := make(chan error, 1)
	go func() { patient <- b.Close(t.Context()) }()
	eventually(t, "a refusal", func() bool { code, _ := send(h, http.MethodPost, "", "", ""); return code != http.StatusAccepted })

	brief, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	assert.ErrorIs(t, b.Close(brief), context.DeadlineExceeded)
	assert.NoError(t, ctx.Err())
	release()
	assert.NoError(t, receive(t, patient))
	await(t, h, id, job.Completed)
}

func TestCloseLeavesNoConnection(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	needSessions(t, pool)
	b := open(t, pool, defaults)
	h := route(b, "a", answers(""))
	await(t, h, submit(t, h, ""), job.Completed)
	require.NoError(t, b.Close(t.Context()))
	eventually(t, "the connections to end", func() bool {
		return query[int32](t, pool, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`) <= pool.Stat().TotalConns()
	})
}

func TestCloseSaysIfItCouldNotQueueTheJobs(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	b := open(t, pool, defaults)
	fn, started, release := held(t, "")
	h := route(b, "a", fn)
	id := submit(t, h, "")
	receive(t, started)
	exec(t, pool, `ALTER TABLE asynckit.river_job ADD CONSTRAINT broken CHECK (id = 1)`)
	assert.ErrorContains(t, b.Close(deadContext()), "queueing them again failed")
	release()
	require.NoError(t, b.Close(t.Context()))
	await(t, h, id, job.Queued) // the run had a try of its own
}

// It is not parallel, because it replaces the default logger.
func TestAHealthyBackendLogsNothing(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	b := open(t, migrated(t), defaults)
	h := route(b, "a", answers(""))
	await(t, h, submit(t, h, ""), job.Completed)
	assert.Empty(t, logs.String())
}
