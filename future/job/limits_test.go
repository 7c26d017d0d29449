package job_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

// fill submits jobs until one is refused. With no scope, each has a scope of its own.
func fill[Out any](t *testing.T, r *job.Resource[int, Out], scope string, input int) (ids []string, retryAfter time.Duration) {
	t.Helper()
	for {
		require.Less(t, len(ids), 2000)
		s, err := r.Submit(t.Context(), job.Request[int]{Scope: cmp.Or(scope, fmt.Sprint(len(ids))), Input: input})
		if refusal, ok := errors.AsType[*job.RefusedError](err); ok {
			return ids, refusal.RetryAfter()
		}
		require.NoError(t, err)
		ids = append(ids, s.ID)
	}
}

// sized returns a result with as many bytes as its input says.
func sized(_ context.Context, j *job.Job[int]) (string, error) {
	return strings.Repeat("x", j.Input-2), nil
}

func TestOneScopeCannotLockTheOthersOut(t *testing.T) {
	for _, cfg := range []job.MemoryConfig{{MaxJobs: 1000}, {MaxBytes: 1000 * 2000}} {
		synctest.Test(t, func(t *testing.T) {
			cfg.Executor = inline
			r := route(job.Config[int]{Backend: job.NewMemory(cfg)}, func(ctx context.Context, j *job.Job[int]) (string, error) {
				time.Sleep(time.Second)
				return sized(ctx, j)
			})
			// Each job is a second later than the one before, so the nth expires at an hour and n seconds.
			for _, c := range []struct {
				scope    string
				accepted int
				roomAt   time.Duration
			}{{"ann", 1000, 1}, {"bob", 10, 11}, {"", 90, 1}, {"ann", 0, 101}} {
				ids, after := fill(t, r, c.scope, 2000)
				assert.Len(t, ids, c.accepted, c.scope)
				assert.Equal(t, time.Date(2000, 1, 1, 1, 0, 0, 0, time.UTC).Add(c.roomAt*time.Second), time.Now().Add(after).UTC(), c.scope)
			}
			_, after := fill(t, r, "ann", 2000)
			time.Sleep(after - 1)
			ids, after := fill(t, r, "ann", 2000)
			assert.Empty(t, ids)
			time.Sleep(after)
			ids, _ = fill(t, r, "ann", 2000)
			assert.NotEmpty(t, ids)
		})
	}
}

func TestRetryAfterMovesOnAsJobsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := route(job.Config[int]{Backend: job.NewMemory(job.MemoryConfig{Executor: inline, MaxJobs: 1})}, sized)
		for range 2 {
			_, after := fill(t, r, "ann", 2)
			assert.Equal(t, time.Hour, after)
			time.Sleep(after)
		}
	})
}

func TestRetryAfterWhileNoJobHasFinished(t *testing.T) {
	never := executorFunc(func(context.Context, func(context.Context)) error { return nil })
	_, after := fill(t, route(job.Config[int]{Backend: job.NewMemory(job.MemoryConfig{Executor: never, MaxJobs: 2})}, sized), "ann", 2)
	assert.Equal(t, time.Hour, after)
	_, after = fill(t, route(job.Config[int]{Backend: job.NewMemory(job.MemoryConfig{Executor: never, MaxBytes: 2})}, sized), "ann", 2)
	assert.Zero(t, after, "inputs are freed as soon as their jobs have run")
}

func TestResultsOfAcceptedJobsStayWithinMaxBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, fit = 10_000, 20
		m := job.NewMemory(job.MemoryConfig{MaxBytes: fit * size})
		r := route(job.Config[int]{Backend: m}, func(ctx context.Context, j *job.Job[int]) (string, error) {
			time.Sleep(map[bool]time.Duration{false: time.Second, true: time.Minute}[j.Input < size])
			return sized(ctx, j)
		})
		receipt, err := r.Submit(t.Context(), job.Request[int]{Scope: "ann", Input: 100})
		require.NoError(t, err)
		ids, _ := fill(t, r, "ann", size)
		other, err := r.Submit(t.Context(), job.Request[int]{Scope: "bob", Input: size})
		require.NoError(t, err)

		outcomes := map[string]int{}
		for _, id := range ids {
			s, err := r.Wait(t.Context(), "ann", id)
			require.NoError(t, err)
			outcomes[cmp.Or(s.Problem, &job.Problem{Code: "kept"}).Code]++
		}
		assert.Equal(t, fit, outcomes["kept"])
		assert.InDelta(t, 12, outcomes["result_dropped"], 3, "only those that were running")
		assert.Equal(t, len(ids)-fit, outcomes["result_dropped"]+outcomes["unavailable"])
		for scope, id := range map[string]string{"ann": receipt.ID, "bob": other.ID} {
			s, err := r.Wait(t.Context(), scope, id)
			require.NoError(t, err)
			assert.Equal(t, job.Completed, s.State, scope)
		}
	})
}

func TestTheDefaultQueueIsSharedAndFreedByCancelling(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := job.NewMemory(job.MemoryConfig{})
		r := route(job.Config[int]{Backend: m}, func(context.Context, *job.Job[int]) (int, error) { time.Sleep(time.Second); return 0, nil })
		ids, _ := fill(t, r, "ann", 0)
		require.Len(t, ids, 16+1024)
		synctest.Wait()
		for range 3 { // more than the pool's own queue could hold
			for _, id := range ids[len(ids)-1000:] {
				_, err := r.Cancel(t.Context(), "ann", id)
				require.NoError(t, err)
			}
			ids, _ = fill(t, r, "ann", 0)
			require.Len(t, ids, 1000)
		}
		others, _ := fill(t, r, "", 0)
		assert.Len(t, others, 104)
		require.NoError(t, m.Close(t.Context()))
		assert.EqualValues(t, 1040+104, m.Stats().Completed)
	})
}

func TestCancelledJobsFreeTheirPlacesInAPool(t *testing.T) {
	rng := testkit.Rand(t)
	synctest.Test(t, func(t *testing.T) {
		const places = 4
		pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: places})
		m, step := job.NewMemory(job.MemoryConfig{Executor: pool}), make(chan struct{})
		var running string
		r := route(job.Config[int]{Backend: m}, func(ctx context.Context, j *job.Job[int]) (int, error) {
			assert.Equal(t, fmt.Sprint(j.Input), mdc.RequestID(ctx), "it has another job's values")
			running = j.ID
			select {
			case <-step:
			case <-ctx.Done():
			}
			return 0, nil
		})
		var unfinished []string // in order, so the first is running
		for i := range 2000 {
			switch action := rng.IntN(4); {
			case action < 2 || len(unfinished) < 2:
				s, err := r.Submit(mdc.With(t.Context(), "request_id", fmt.Sprint(i)), job.Request[int]{Input: i})
				require.Equal(t, len(unfinished) <= places, err == nil, "%v", err)
				if err == nil {
					unfinished = append(unfinished, s.ID)
				}
			case action == 2:
				n := rng.IntN(len(unfinished))
				_, err := r.Cancel(t.Context(), "", unfinished[n])
				require.NoError(t, err)
				unfinished = slices.Delete(unfinished, n, n+1)
			default:
				step <- struct{}{}
				unfinished = unfinished[1:]
			}
			synctest.Wait()
			require.Equal(t, unfinished[0], running)
		}
		close(step)
		assert.NoError(t, m.Close(t.Context()))
	})
}

func TestAPoolsEndReachesAJobOnASpareTask(t *testing.T) {
	for _, started := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			pool := bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: 1})
			runs := 0
			r := route(job.Config[int]{Backend: job.NewMemory(job.MemoryConfig{Executor: pool})}, func(ctx context.Context, _ *job.Job[int]) (int, error) {
				runs++
				<-ctx.Done()
				return 0, nil
			})
			cancel := func(id string) {
				synctest.Wait()
				_, err := r.Cancel(t.Context(), "ann", id)
				require.NoError(t, err)
			}
			ids, _ := fill(t, r, "ann", 0)
			cancel(ids[1])
			late, _ := fill(t, r, "ann", 0)
			if started {
				cancel(ids[0])
			}
			synctest.Wait()
			assert.Error(t, pool.Close(deadContext()))
			s, err := r.Wait(t.Context(), "ann", late[0])
			require.NoError(t, err)
			assert.Equal(t, "interrupted", s.Problem.Code)
			assert.Equal(t, started, runs == 2)
		})
	}
}

func TestAnExpiredJobLeavesNothingOfItsScope(t *testing.T) {
	m := job.NewMemory(job.MemoryConfig{Retention: time.Nanosecond})
	r := route(job.Config[int]{Backend: m}, echo)
	// The scope is the first bytes of a large string, which it keeps alive.
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	_, err := r.Submit(t.Context(), job.Request[int]{Scope: strings.Repeat("x", 32<<20)[:3]})
	require.NoError(t, err)
	require.NoError(t, m.Close(t.Context()))
	assert.Eventually(t, func() bool {
		stored := m.Stats().Stored
		runtime.GC()
		runtime.ReadMemStats(&after)
		return stored == 0 && after.HeapAlloc < before.HeapAlloc+16<<20
	}, 10*time.Second, 10*time.Millisecond)
	runtime.KeepAlive(m)
}
