package postgres_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
)

func TestARunThatWasTakenOverIsFenced(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	var runs atomic.Int32
	first, started1, release1 := held(t, "first")
	second, started2, release2 := held(t, "second")
	b := open(t, pool, defaults)
	h := route(b, "a", func(ctx context.Context, j *job.Job[any]) (string, error) {
		return []function{first, second}[runs.Add(1)-1](ctx, j)
	})
	id := submit(t, h, "")
	ctx := <-started1
	// What follows a rescue, when the first process was only cut off.
	exec(t, pool, `UPDATE asynckit.river_job SET state = 'available'`)
	<-started2
	<-ctx.Done()
	release1()
	eventually(t, "the first run to end", func() bool { return b.Stats().Running == 1 })
	await(t, h, id, job.Running)
	release2()
	assert.Equal(t, "second", await(t, h, id, job.Completed).Result)
}

func TestAJobThatRiverGaveUpFails(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, release := held(t, "done")
	b := open(t, pool, postgres.JobsConfig{Workers: 1})
	h := route(b, "a", fn)
	running := submit(t, h, "")
	<-started
	discarded, deleted, cancelled, waiting := submit(t, h, ""), submit(t, h, ""), submit(t, h, ""), submit(t, h, "")

	require.NoError(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		// The lease keeps the upkeep away from one of them.
		_, err := tx.Exec(t.Context(), fmt.Sprintf(`
			UPDATE asynckit.job SET lease_until = now() + '1 hour' WHERE id IN ('%[3]s', '%[4]s');
			UPDATE asynckit.river_job SET state = 'discarded', finalized_at = now() WHERE args->>'id' IN ('%[1]s', '%[4]s');
			DELETE FROM asynckit.river_job WHERE args->>'id' IN ('%[2]s', '%[3]s')`, discarded, deleted, cancelled, running))
		return err
	}))
	assert.Equal(t, "interrupted", await(t, h, discarded, job.Failed).Problem.Code)
	assert.Equal(t, http.StatusServiceUnavailable, await(t, h, deleted, job.Failed).Problem.Status)
	_, s := send(h, http.MethodDelete, cancelled, "", "")
	assert.Equal(t, job.Canceled, s.State)
	release()
	await(t, h, running, job.Completed)
	await(t, h, waiting, job.Completed)
}

func TestAnOutageCostsNoWork(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	b := open(t, pool, postgres.JobsConfig{RescueAfter: 3 * time.Second})
	// Sequences count through rollbacks: each statement fails the first time.
	exec(t, pool, `
		CREATE SEQUENCE queue; CREATE SEQUENCE claim; CREATE SEQUENCE beat; CREATE SEQUENCE store;
		CREATE FUNCTION fail_once() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			IF nextval(TG_ARGV[0]) = 1 THEN RAISE 'outage'; END IF;
			RETURN NEW;
		END $$;
		CREATE TRIGGER queue BEFORE INSERT ON asynckit.river_queue FOR EACH ROW WHEN (NEW.name = 'a') EXECUTE FUNCTION fail_once('queue');
		CREATE TRIGGER claim BEFORE UPDATE OF run ON asynckit.job FOR EACH ROW EXECUTE FUNCTION fail_once('claim');
		CREATE TRIGGER beat BEFORE UPDATE ON asynckit.job FOR EACH ROW WHEN (NEW.progress > 0) EXECUTE FUNCTION fail_once('beat');
		CREATE TRIGGER store BEFORE UPDATE OF result ON asynckit.job FOR EACH ROW EXECUTE FUNCTION fail_once('store')`)
	fn, started, release := held(t, "done")
	h := route(b, "a", func(ctx context.Context, j *job.Job[any]) (string, error) {
		j.SetProgress(0.5)
		return fn(ctx, j)
	})
	id := submit(t, h, "")
	eventually(t, "a heartbeat", func() bool { _, s := send(h, http.MethodGet, id, "", ""); return s.Progress > 0 })
	release()
	assert.Equal(t, "done", await(t, h, id, job.Completed).Result)
	assert.Len(t, started, 1)
	for _, sequence := range []string{"queue", "claim", "beat", "store"} {
		assert.Greater(t, query[int](t, pool, `SELECT last_value FROM `+sequence), 1, sequence)
	}
}

func TestBusyJobsDoNotStarveHeartbeats(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, release := held(t, "")
	b := open(t, pool, quick)
	submit(t, route(b, "a", fn), "")
	<-started
	var conn *pgxpool.Conn
	for range pool.Config().MaxConns {
		var err error
		conn, err = pool.Acquire(t.Context())
		require.NoError(t, err)
		defer conn.Release()
	}
	lease := func() (until string) {
		require.NoError(t, conn.QueryRow(t.Context(), `SELECT coalesce(metadata->>'output', '') FROM asynckit.river_job`).Scan(&until))
		return until
	}
	for range 2 {
		before := lease()
		eventually(t, "a heartbeat", func() bool { return lease() != before })
	}
	eventually(t, "River to have the job's lease", func() (same bool) {
		require.NoError(t, conn.QueryRow(t.Context(), `
			SELECT abs(extract(epoch FROM (metadata->>'output')::timestamptz - lease_until)) < 0.001
			FROM asynckit.river_job, asynckit.job`).Scan(&same))
		return same
	})
	release()
	eventually(t, "the outcome", func() bool { return b.Stats().Completed == 1 })
}

func TestAFinishedJobIsNotRunAgain(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, release := held(t, "done")
	release()
	h := route(open(t, pool, defaults), "a", fn)
	done := await(t, h, submit(t, h, ""), job.Completed)
	handled := func() bool { return query[bool](t, pool, `SELECT state = 'completed' FROM asynckit.river_job`) }
	eventually(t, "River's row", handled)
	// As if the process had died between storing the outcome and telling River.
	exec(t, pool, `UPDATE asynckit.river_job SET state = 'available', finalized_at = NULL`)
	eventually(t, "River's row", handled)
	assert.Equal(t, done, await(t, h, done.ID, job.Completed))
	assert.Len(t, started, 1)
}

func TestAnOutcomeThatCannotBeStoredIsNotPassedOffAsDone(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	exec(t, pool, `ALTER TABLE asynckit.job ADD CONSTRAINT broken CHECK (result IS NULL)`)
	fn, started, release := held(t, "done")
	release()
	b := open(t, pool, quick)
	h := route(b, "a", fn)
	id := submit(t, h, "")
	<-started
	<-started // the first run has given up
	dead, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, b.Close(dead))
	require.NoError(t, b.Close(t.Context()))
	await(t, h, id, job.Queued)
	assert.GreaterOrEqual(t, query[int](t, pool, `SELECT cardinality(errors) FROM asynckit.river_job`), 2, "such runs must count, or they never end")
}

func TestAJobAndItsQueueEntryChangeTogether(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, _ := held(t, "")
	h := route(open(t, pool, defaults), "a", fn)
	id := submit(t, h, "")
	<-started

	exec(t, pool, `ALTER TABLE asynckit.river_job ADD CONSTRAINT broken CHECK (false) NOT VALID`)
	code, _ := send(h, http.MethodPost, "", "k", `[]`)
	assert.Equal(t, http.StatusInternalServerError, code)
	code, _ = send(h, http.MethodDelete, id, "", "")
	assert.Equal(t, http.StatusInternalServerError, code)
	exec(t, pool, `ALTER TABLE asynckit.river_job DROP CONSTRAINT broken`)

	await(t, h, id, job.Running)
	submit(t, h, "k")
}
