package postgres_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
)

func TestLimits(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, started, _ := held(t, "")
	h := route(open(t, pool, postgres.JobsConfig{Workers: 1, MaxQueue: 1, MaxJobs: 3}), "a", fn)
	refused := func(why string) {
		code, _ := send(h, http.MethodPost, "", "k", `[]`)
		assert.Equal(t, http.StatusServiceUnavailable, code, why)
	}
	submit(t, h, "")
	receive(t, started)
	id := submit(t, h, "")
	refused("the queue is full")
	send(h, http.MethodDelete, id, "", "")
	send(h, http.MethodDelete, submit(t, h, ""), "", "")
	refused("the table is full")

	exec(t, pool, `DELETE FROM asynckit.job WHERE id = $1`, id)
	submit(t, h, "k")
	exec(t, pool, `TRUNCATE asynckit.job`)
	submit(t, h, "")
}

// fill submits jobs of a scope until one is refused.
func fill(t *testing.T, h resource, scope func(int) string) (accepted int, retryAfter time.Duration) {
	for ; ; accepted++ {
		require.Less(t, accepted, 1000)
		_, err := h.Submit(t.Context(), request{Scope: scope(accepted)})
		if refusal, ok := errors.AsType[*job.RefusedError](err); ok {
			require.ErrorIs(t, err, job.ErrFull)
			return accepted, refusal.RetryAfter()
		}
		require.NoError(t, err)
	}
}

func named(scope string) func(int) string { return func(int) string { return scope } }

func TestOneScopeCannotFillTheTable(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	// Ann's jobs expire one a minute, from ten minutes on.
	exec(t, pool, `
		INSERT INTO asynckit.job (id, kind, scope, fingerprint, state, river_id, retention, expires_at)
		SELECT n::text, 'a', 'ann', '', 'completed', 0, '1 day', now() + (10 + n) * interval '1 minute' FROM generate_series(0, 1999) n`)
	h := route(open(t, pool, postgres.JobsConfig{MaxJobs: 2000}), "a", answers(""))
	accepted, after := fill(t, h, named("ann"))
	assert.Zero(t, accepted)
	assert.InDelta(t, 10, after.Minutes(), 1)

	accepted, _ = fill(t, h, named("bob"))
	assert.Equal(t, 20, accepted)
	eventually(t, "Ann to be told of Bob's jobs", func() bool { _, after = fill(t, h, named("ann")); return after > 29*time.Minute })
	assert.Less(t, after, 31*time.Minute)

	accepted, after = fill(t, h, func(i int) string { return fmt.Sprint(i) })
	assert.InDelta(t, 180, accepted, 20)
	assert.Less(t, after, 31*time.Minute, "a small scope needs only a little room")
	assert.Greater(t, after, 8*time.Minute)
}

func TestOneScopeCannotFillTheQueue(t *testing.T) {
	t.Parallel()
	fn, started, _ := held(t, "")
	h := route(open(t, migrated(t), postgres.JobsConfig{Workers: 1, MaxQueue: 100}), "a", fn)
	submit(t, h, "")
	receive(t, started)
	for _, c := range []struct {
		scope func(int) string
		want  int
	}{{named("ann"), 100}, {named("bob"), 1}, {func(i int) string { return fmt.Sprint(i) }, 9}} {
		accepted, after := fill(t, h, c.scope)
		assert.Equal(t, c.want, accepted)
		assert.Positive(t, after)
	}
}

func TestThreePodsReportTheirJobsOnce(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	fn, _, release := held(t, "")
	var pods []*postgres.Jobs
	var h resource
	for range 3 {
		b := open(t, pool, postgres.JobsConfig{Workers: 1, RescueAfter: 5 * time.Second})
		pods, h = append(pods, b), route(b, "a", fn)
	}
	for range 10 {
		submit(t, h, "")
	}
	agree := func(wantQueued int) {
		eventually(t, "the sums", func() bool {
			var stored, queued int
			for _, b := range pods {
				s := b.Stats()
				if s.Stored != 10 || s.Queued != wantQueued {
					return false
				}
				stored, queued = stored+s.Stored-s.StoredElsewhere, queued+s.Queued-s.QueuedElsewhere
			}
			return stored == 10 && queued == wantQueued
		})
	}
	agree(7)
	release()
	agree(0)
	for _, b := range pods {
		if b.Stats().StoredElsewhere == 0 {
			require.NoError(t, b.Close(t.Context()))
			assert.Equal(t, 10, b.Stats().StoredElsewhere)
			break
		}
	}
	agree(0) // another has taken over
}

func TestExpiredJobsAreDeleted(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	h := route(open(t, pool, postgres.JobsConfig{Retention: time.Millisecond, RescueAfter: time.Second}), "a", answers(""))
	submit(t, h, "")
	eventually(t, "the row to go", func() bool { return query[int](t, pool, `SELECT count(*) FROM asynckit.job`) == 0 })
}
