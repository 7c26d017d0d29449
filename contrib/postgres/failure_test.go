package postgres_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/fault/problem"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
)

func attempt(_ context.Context, j *job.Job[any]) (string, error) { return strconv.Itoa(j.Attempt), nil }

func TestAcceptedJobsSurviveARestartOfTheDatabase(t *testing.T) {
	t.Parallel()
	server := postgrestest.NewServer(t)
	pool := poolWith(t, server.URL())
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	exec(t, pool, `CREATE TABLE paid (id text)`)
	down, isDown := context.WithCancel(t.Context())
	var failures atomic.Int32
	b := open(t, pool, postgres.JobsConfig{RescueAfter: 3 * time.Second})
	h := route(b, "a", func(ctx context.Context, j *job.Job[any]) (string, error) {
		<-down.Done()
		_, err := pool.Exec(ctx, `INSERT INTO paid VALUES ($1)`, j.ID)
		if err != nil {
			failures.Add(1)
		}
		return "", err
	})
	var ids []string
	for i := range 40 {
		ids = append(ids, submit(t, h, fmt.Sprint(i)))
	}
	eventually(t, "the first jobs to start", func() bool {
		return query[int](t, pool, `SELECT count(*) FROM asynckit.job WHERE state = 'running'`) == 16
	})

	server.Stop()
	isDown()
	for range 2 { // on connections that have died, and on none
		for method, id := range map[string]string{http.MethodPost: "", http.MethodGet: ids[0], http.MethodDelete: ids[0]} {
			code, _ := send(h, method, id, "new", "")
			assert.Equal(t, http.StatusServiceUnavailable, code, method)
		}
		_, err := postgres.Once(t.Context(), pool, "c", "1", func(pgx.Tx) error { return nil })
		assert.Equal(t, http.StatusServiceUnavailable, problem.From(err).Status, "%v", err)
	}
	waited := make(chan status, 1)
	go func() { s, _ := h.Wait(t.Context(), "ann", ids[0]); waited <- s }()
	eventually(t, "the running jobs to fail", func() bool { return failures.Load() >= 16 })
	server.Start()

	for _, id := range ids {
		await(t, h, id, job.Completed)
	}
	assert.Equal(t, job.Completed, receive(t, waited).State)
	pool.Reset()
	assert.Equal(t, 40, query[int](t, pool, `SELECT count(DISTINCT id) FROM paid`))
}

func TestAnOutageLongerThanTheLeaseCostsLiveJobsNothing(t *testing.T) {
	t.Parallel()
	server := postgrestest.NewServer(t)
	pool := poolWith(t, server.URL())
	require.NoError(t, postgres.Migrate(t.Context(), pool))
	const lease = 3 * time.Second
	fn, started, release := held(t, "")
	h := route(open(t, pool, postgres.JobsConfig{RescueAfter: lease}), "a", fn)
	var ids []string
	for range 8 {
		ids = append(ids, submit(t, h, ""))
		receive(t, started)
	}
	server.Stop()
	time.Sleep(lease)
	server.Start()
	pool.Reset()
	eventually(t, "heartbeats", func() bool {
		return query[bool](t, pool, `SELECT bool_and(coalesce(lease_until > now(), false)) FROM asynckit.job`)
	})
	release()
	for _, id := range ids {
		await(t, h, id, job.Completed)
	}
	assert.Empty(t, started)
}

func TestAFailureIsRetriedByDefault(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	h := route(open(t, pool, defaults), "a", func(_ context.Context, j *job.Job[any]) (string, error) {
		if j.Attempt == 1 || j.Attempt > 10 {
			return "", &job.Problem{Status: http.StatusBadGateway, Detail: strconv.Itoa(j.Attempt)}
		}
		return strconv.Itoa(j.Attempt), nil
	})
	assert.Equal(t, "2", await(t, h, submit(t, h, ""), job.Completed).Result)

	at := func(attempt int) string {
		tx := begin(t, pool)
		s, err := postgres.SubmitTx(t.Context(), tx, h, keyed(""))
		require.NoError(t, err)
		_, err = tx.Exec(t.Context(), `UPDATE asynckit.job SET attempt = $2 WHERE id = $1`, s.ID, attempt)
		require.NoError(t, err)
		require.NoError(t, tx.Commit(t.Context()))
		return s.ID
	}
	assert.Equal(t, "25", await(t, h, at(25), job.Failed).Problem.Detail)
	id := at(24)
	eventually(t, "the last attempt to be stored", func() bool {
		return query[bool](t, pool, `
			SELECT j.attempt = 25 AND due_at < now() + '5 minutes' AND scheduled_at BETWEEN due_at - interval '30 s' AND due_at + interval '30 s'
			FROM asynckit.job j JOIN asynckit.river_job r ON r.id = river_id WHERE j.id = $1`, id)
	})
}

func TestARunThatWasTakenOverIsFenced(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	first, started1, release1 := held(t, "first")
	second, started2, release2 := held(t, "second")
	b := open(t, pool, quick)
	h := route(b, "a", func(ctx context.Context, j *job.Job[any]) (string, error) {
		return []function{first, second}[min(j.Attempt-1, 1)](ctx, j)
	})
	// As if the first run were cut off: its heartbeats have no effect.
	exec(t, pool, `
		CREATE FUNCTION lapse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			NEW.lease_until = CASE WHEN NEW.run = 1 THEN now() ELSE 'infinity' END;
			RETURN NEW;
		END $$;
		CREATE TRIGGER lapse BEFORE UPDATE ON asynckit.job FOR EACH ROW EXECUTE FUNCTION lapse()`)
	id := submit(t, h, "")
	ctx := receive(t, started1)
	receive(t, started2)
	receive(t, ctx.Done())
	release1()
	eventually(t, "the first run to end", func() bool { return b.Stats().Running == 1 })
	await(t, h, id, job.Running)
	release2()
	assert.Equal(t, "second", await(t, h, id, job.Completed).Result)
}

func TestARunThatWasTakenOverBetweenTwoHeartbeatsStoresNothing(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, release := held(t, "stale")
	b := open(t, pool, postgres.JobsConfig{RescueAfter: time.Hour})
	h := route(b, "a", fn)
	id := submit(t, h, "")
	receive(t, started)
	exec(t, pool, `UPDATE asynckit.job SET run = run + 1`)
	release()
	require.NoError(t, b.Close(t.Context()))
	await(t, h, id, job.Running)
}

func TestAJobThatKeepsLosingItsProcessFails(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	const fourth, fifth = "job_AAAAAAAAAAAAAAAAAAAAAAAAAA", "job_BBBBBBBBBBBBBBBBBBBBBBBBBB"
	exec(t, pool, `
		INSERT INTO asynckit.job (id, kind, scope, fingerprint, input, state, river_id, retention, lease_until, attempt, rescues) VALUES
		($1, 'a', 'ann', '', '1', 'running', -1, '1 day', now(), 4, 3), ($2, 'a', 'ann', '', '1', 'running', -2, '1 day', now(), 5, 4)`, fourth, fifth)
	b := open(t, pool, quick)
	h := route(b, "a", attempt)
	assert.Equal(t, "5", await(t, h, fourth, job.Completed).Result)
	assert.Equal(t, 4, query[int](t, pool, `SELECT rescues FROM asynckit.job WHERE id = $1`, fourth))
	assert.Equal(t, "interrupted", await(t, h, fifth, job.Failed).Problem.Code)
	eventually(t, "Stats.Failed", func() bool { return b.Stats().Failed == 1 })
}

func TestAJobThatRiverLostStillRuns(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	h := route(open(t, pool, quick), "a", attempt)
	tx := begin(t, pool)
	var ids []string
	for _, damage := range []string{
		`UPDATE asynckit.river_job SET state = 'discarded', finalized_at = now()`,
		`UPDATE asynckit.river_job SET state = 'running', attempted_at = now()`, // fetched by a process that then died
		`DELETE FROM asynckit.river_job`,
	} {
		s, err := postgres.SubmitTx(t.Context(), tx, h, keyed(""))
		require.NoError(t, err)
		_, err = tx.Exec(t.Context(), damage+` WHERE args->>'id' = $1`, s.ID)
		require.NoError(t, err)
		ids = append(ids, s.ID)
	}
	require.NoError(t, tx.Commit(t.Context()))
	for _, id := range ids {
		assert.Equal(t, "1", await(t, h, id, job.Completed).Result)
	}
}

func TestALongQueueAndALongJobAreLeftAlone(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	const lease = 3 * time.Second
	fn, started, release := held(t, "")
	h := route(open(t, pool, postgres.JobsConfig{Workers: 1, RescueAfter: lease}), "a", fn)
	submit(t, h, "")
	queued := submit(t, h, "")
	receive(t, started)
	time.Sleep(lease * 3 / 2)
	// A second delivery of the running job's row, and a row that is not the queued job's.
	exec(t, pool, `
		UPDATE asynckit.river_job SET state = 'available' WHERE id = 1;
		UPDATE asynckit.river_job SET scheduled_at = now() + '1 hour' WHERE id = 2;
		INSERT INTO asynckit.river_job (kind, queue, max_attempts, args) SELECT kind, queue, max_attempts, args FROM asynckit.river_job WHERE id = 2`)
	route(open(t, pool, postgres.JobsConfig{RescueAfter: lease}), "a", fn)
	eventually(t, "both deliveries", func() bool {
		return query[int](t, pool, `SELECT count(*) FROM asynckit.river_job WHERE state = 'completed'`) == 2
	})
	assert.Equal(t, 3, query[int](t, pool, `SELECT count(*) FROM asynckit.river_job`))
	assert.Empty(t, started)
	await(t, h, queued, job.Queued)
	release()
}

func TestAFailedStatementCostsNoWork(t *testing.T) {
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
	receive(t, started)
	receive(t, started) // the first run has given up
	require.Error(t, b.Close(deadContext()))
	require.NoError(t, b.Close(t.Context()))
	await(t, h, id, job.Queued)
	assert.Positive(t, query[int](t, pool, `SELECT rescues FROM asynckit.job`), "such runs must count, or they never end")
}

func TestAJobAndItsQueueEntryChangeTogether(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, _ := held(t, "")
	h := route(open(t, pool, defaults), "a", fn)
	id := submit(t, h, "")
	receive(t, started)

	exec(t, pool, `ALTER TABLE asynckit.river_job ADD CONSTRAINT broken CHECK (false) NOT VALID`)
	code, _ := send(h, http.MethodPost, "", "k", `[]`)
	assert.Equal(t, http.StatusInternalServerError, code)
	code, _ = send(h, http.MethodDelete, id, "", "")
	assert.Equal(t, http.StatusInternalServerError, code)
	exec(t, pool, `ALTER TABLE asynckit.river_job DROP CONSTRAINT broken`)

	await(t, h, id, job.Running)
	submit(t, h, "k")
}

func TestALockedJobHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, release := held(t, "")
	b := open(t, pool, postgres.JobsConfig{RescueAfter: time.Hour})
	h, others := route(b, "a", fn), route(b, "b", answers(""))
	ids := []string{submit(t, h, ""), submit(t, h, "")}
	receive(t, started)
	receive(t, started)
	tx := begin(t, pool)
	_, err := tx.Exec(t.Context(), `SELECT FROM asynckit.job WHERE id = $1 FOR UPDATE`, ids[0])
	require.NoError(t, err)
	release()
	await(t, h, ids[1], job.Completed)
	await(t, others, submit(t, others, ""), job.Completed)
	require.NoError(t, tx.Rollback(t.Context()))
	await(t, h, ids[0], job.Completed)
	assert.Empty(t, started)
}

func TestADatabaseThatGoesSilentIsA503(t *testing.T) {
	t.Parallel()
	network := newRelay(t, migrated(t))
	h := route(open(t, poolWith(t, network.url), defaults), "a", answers(""))
	id := await(t, h, submit(t, h, ""), job.Completed).ID
	network.cutOff()
	ask := func(method, id string) func() {
		return func() {
			code, _ := send(h, method, id, "", "")
			assert.Equal(t, http.StatusServiceUnavailable, code, method)
		}
	}
	testkit.Race(ask(http.MethodPost, ""), ask(http.MethodGet, id), ask(http.MethodDelete, id))
	network.heal()
	eventually(t, "a submission", func() bool {
		code, s := send(h, http.MethodPost, "", "k", "")
		id = s.ID
		return code == http.StatusAccepted
	})
	await(t, h, id, job.Completed)
}
