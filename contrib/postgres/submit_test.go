package postgres_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

func keyed(key string) request { return request{Scope: "ann", Key: key, Input: struct{}{}} }

func TestAJobExistsExactlyIfItsTransactionCommits(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	h := route(struct{ *postgres.Jobs }{open(t, pool, defaults)}, "a", func(ctx context.Context, _ *job.Job[any]) (string, error) {
		return mdc.RequestID(ctx), nil
	})
	ctx := mdc.With(t.Context(), "request_id", "r1")
	for _, commit := range []bool{false, true} {
		tx := begin(t, pool)
		s, err := postgres.SubmitTx(ctx, tx, h, keyed("k"))
		require.NoError(t, err)
		assert.Equal(t, job.Queued, s.State)
		again, err := postgres.SubmitTx(ctx, tx, h, keyed("k"))
		require.NoError(t, err)
		assert.Equal(t, s, again)
		_, err = postgres.SubmitTx(ctx, tx, h, request{Scope: "ann", Key: "k", Input: 1})
		assert.ErrorIs(t, err, job.ErrKeyReused)
		_, err = h.Get(ctx, "ann", s.ID)
		assert.ErrorIs(t, err, job.ErrNotFound)

		if !commit {
			require.NoError(t, tx.Rollback(ctx))
			assert.Zero(t, query[int](t, pool, `SELECT (SELECT count(*) FROM asynckit.job) + (SELECT count(*) FROM asynckit.river_job)`))
			continue
		}
		require.NoError(t, tx.Commit(ctx))
		done, err := h.Wait(ctx, "ann", s.ID)
		require.NoError(t, err)
		assert.Equal(t, "r1", done.Result)
		assert.Equal(t, s.ID, submit(t, h, "k"))
		assert.Equal(t, 1, query[int](t, pool, `SELECT count(*) FROM asynckit.river_job`))
		assert.True(t, query[bool](t, pool, `SELECT fields IS NULL FROM asynckit.job`))
	}
}

func TestARefusalLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), migrated(t)
	b := open(t, pool, postgres.JobsConfig{MaxJobs: 1})
	h := route(b, "a", answers(""))
	first := submit(t, h, "first")
	tx := begin(t, pool)
	refused := func(reason error) {
		_, err := postgres.SubmitTx(ctx, tx, h, keyed("second"))
		assert.ErrorIs(t, err, reason)
		s, err := postgres.SubmitTx(ctx, tx, h, keyed("first"))
		assert.NoError(t, err)
		assert.Equal(t, first, s.ID)
	}
	refused(job.ErrFull)
	require.NoError(t, b.Close(ctx))
	refused(job.ErrClosed)

	_, err := postgres.SubmitTx(deadContext(), tx, h, keyed(""))
	assert.ErrorIs(t, err, context.Canceled)
	_, err = postgres.SubmitTx(ctx, tx, route(job.NewMemory(job.MemoryConfig{}), "a", answers("")), keyed(""))
	assert.ErrorContains(t, err, "*job.Memory")
	assert.Panics(t, func() { _, _ = postgres.SubmitTx(ctx, nil, h, keyed("")) })

	var wrote bool
	require.NoError(t, tx.QueryRow(ctx, `SELECT pg_current_xact_id_if_assigned() IS NOT NULL`).Scan(&wrote))
	assert.False(t, wrote)
	assert.NoError(t, tx.Commit(ctx))
}

func TestAnOpenTransactionHoldsUpOnlyItsKey(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), migrated(t)
	b := open(t, pool, defaults)
	h := route(b, "a", answers(""))
	// The key was in use before, so the transaction has to free it too.
	expired := await(t, h, submit(t, h, "k"), job.Completed).ID
	tx := begin(t, pool)
	_, err := tx.Exec(ctx, `UPDATE asynckit.job SET expires_at = now()`)
	require.NoError(t, err)
	first, err := postgres.SubmitTx(ctx, tx, h, keyed("k"))
	require.NoError(t, err)
	require.NotEqual(t, expired, first.ID)

	const duplicates = 12 // more than there are connections
	ids := make(chan string, duplicates)
	for range duplicates {
		go func() { _, s := send(h, http.MethodPost, "", "k", `{}`); ids <- s.ID }()
	}
	for i := range 5 {
		other := begin(t, pool)
		_, err := postgres.SubmitTx(ctx, other, h, keyed(fmt.Sprint("tx", i)))
		require.NoError(t, err)
		require.NoError(t, other.Commit(ctx))
		await(t, h, submit(t, h, fmt.Sprint(i)), job.Completed)
	}
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err = h.Submit(brief, keyed("k"))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Empty(t, ids)

	require.NoError(t, tx.Commit(ctx))
	for range duplicates {
		assert.Equal(t, first.ID, receive(t, ids))
	}
}

// A freezer stops its process's submission just before the commit.
type freezer struct {
	frozen chan struct{}
	thaw   context.Context
	once   sync.Once
}

func (f *freezer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	if strings.HasSuffix(data.SQL, "; COMMIT") {
		f.once.Do(func() { close(f.frozen) })
		<-f.thaw.Done()
	}
	return ctx
}

func (*freezer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestAPodThatFreezesInASubmitHoldsUpNobody(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	thawed, thaw := context.WithCancel(t.Context())
	defer thaw()
	f := &freezer{frozen: make(chan struct{}), thaw: thawed}
	tracing := poolWith(t, pool.Config().ConnString(), func(cfg *pgxpool.Config) { cfg.ConnConfig.Tracer = f })
	frozen, code := route(open(t, tracing, defaults), "a", answers("")), make(chan int)
	go func() { c, _ := send(frozen, http.MethodPost, "", "k", `{}`); code <- c }()
	receive(t, f.frozen)

	h := route(open(t, pool, defaults), "a", answers(""))
	other := submit(t, h, "other")
	assert.True(t, query[bool](t, pool, `SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND state = 'idle in transaction')`))
	await(t, h, other, job.Completed)
	await(t, h, submit(t, h, "k"), job.Completed) // once the server has ended the frozen transaction
	thaw()
	assert.Equal(t, http.StatusServiceUnavailable, receive(t, code))
}

func TestABadSubmissionDoesNotFailItsBatch(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	h := route(open(t, pool, defaults), "a", answers(""))
	exec(t, pool, `ALTER TABLE asynckit.job ADD CONSTRAINT picky CHECK (input <> '7')`)
	var actors []func()
	for i := range 40 {
		actors = append(actors, func() {
			_, err := h.Submit(t.Context(), request{Input: i})
			assert.Equal(t, i == 7, err != nil, "%d: %v", i, err)
		})
	}
	testkit.Race(actors...)
	assert.Equal(t, 39, query[int](t, pool, `SELECT count(*) FROM asynckit.river_job`))
	assert.Equal(t, 39, query[int](t, pool, `SELECT count(*) FROM asynckit.job j JOIN asynckit.river_job r ON r.id = river_id AND args->>'id' = j.id`))
}
