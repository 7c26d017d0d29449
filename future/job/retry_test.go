package job_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
)

func TestWhichFailuresAreRetried(t *testing.T) {
	declined := errors.New("declined")
	cases := map[string]struct {
		fail func(context.Context) error
		runs int
	}{
		"an error":    {func(context.Context) error { return assert.AnError }, 3},
		"own timeout": {func(context.Context) error { return context.DeadlineExceeded }, 3},
		"a refusal":   {func(context.Context) error { return &job.RefusedError{} }, 3},
		"an inner retry's giving up": {func(ctx context.Context) error {
			_, err := retry.Do(ctx, retry.Policy{}, func(context.Context) (int, error) { return 0, assert.AnError })
			return err
		}, 3},
		"Permanent":      {func(context.Context) error { return fmt.Errorf("a: %w", retry.Permanent(assert.AnError)) }, 1},
		"a panic":        {func(context.Context) error { panic("boom") }, 1},
		"the time limit": {func(ctx context.Context) error { <-ctx.Done(); return assert.AnError }, 1},
		"RetryIf":        {func(context.Context) error { return declined }, 1},
	}
	for status, runs := range map[int]int{0: 1, 400: 1, 408: 3, 409: 1, 429: 3, 500: 1, 501: 1, 502: 3, 503: 3, 504: 3, 505: 1} {
		c := cases["an error"]
		c.fail, c.runs = func(context.Context) error { return fmt.Errorf("a: %w", &job.Problem{Status: status}) }, runs
		cases[fmt.Sprint(status)] = c
	}
	for name, c := range cases {
		synctest.Test(t, func(t *testing.T) {
			var runs, announced int
			policy := retry.Policy{
				Attempts: 3,
				RetryIf:  func(err error) bool { return !errors.Is(err, declined) },
				OnRetry:  func(context.Context, int, error, time.Duration) { announced++ },
			}
			m := job.NewMemory(job.MemoryConfig{})
			r := route(job.Config[any]{Backend: m, Retry: policy}, func(ctx context.Context, j *job.Job[any]) (any, error) {
				runs++
				assert.Equal(t, runs, j.Attempt)
				assert.Equal(t, "b", j.Params["a"], "an attempt changed the next one's params")
				j.Params["a"] = "changed"
				return nil, c.fail(ctx)
			})
			_, err := r.Submit(t.Context(), job.Request[any]{Params: map[string]string{"a": "b"}})
			require.NoError(t, err)
			require.NoError(t, m.Close(t.Context()))
			assert.Equal(t, []int{c.runs, c.runs - 1}, []int{runs, announced}, name)
			assert.Equal(t, job.Stats{Stored: 1, Failed: 1}, m.Stats(), name)
		})
	}
}

func failsOnce(_ context.Context, j *job.Job[any]) (int, error) {
	if j.Attempt == 1 {
		return 0, &job.RefusedError{Delay: time.Minute}
	}
	return j.Attempt, nil
}

func TestMemoryDoesNotRetryByDefault(t *testing.T) {
	s, err := route(job.Config[any]{}, failsOnce).Submit(t.Context(), job.Request[any]{})
	require.NoError(t, err)
	assert.Equal(t, job.Failed, s.State)
}

func TestARetryOutlastsTheExecutorsRefusals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(ctx context.Context, task func(context.Context)) error {
			switch calls++; calls {
			case 2:
				return &job.RefusedError{Reason: bulkhead.ErrFull}
			case 3:
				panic("boom")
			}
			return inline(ctx, task)
		})})
		r := route(job.Config[any]{Backend: m, Retry: retry.Policy{Attempts: 2}}, failsOnce)
		s, err := r.Submit(t.Context(), job.Request[any]{})
		require.NoError(t, err)
		s, err = r.Wait(t.Context(), "", s.ID)
		require.NoError(t, err)
		assert.Equal(t, 2, s.Result)
		assert.GreaterOrEqual(t, s.StartedAt.Sub(s.CreatedAt), time.Minute+2*time.Second)
	})
}

func TestAForcedCloseEndsTheWaitForARetry(t *testing.T) {
	// The bubble would report a goroutine that still waits.
	synctest.Test(t, func(t *testing.T) {
		m := job.NewMemory(job.MemoryConfig{Executor: inline})
		r := route(job.Config[any]{Backend: m, Retry: retry.Policy{Attempts: 2}}, failsOnce)
		s, err := r.Submit(t.Context(), job.Request[any]{})
		require.NoError(t, err)
		assert.ErrorContains(t, m.Close(deadContext()), "1 unfinished")
		s, err = r.Get(t.Context(), "", s.ID)
		require.NoError(t, err)
		assert.Equal(t, "interrupted", s.Problem.Code)
	})
}

func TestARetryThatIsCancelledInTheQueueDoesNotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tasks := make(chan func(context.Context), 1)
		m := job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(_ context.Context, task func(context.Context)) error { tasks <- task; return nil })})
		r := route(job.Config[any]{Backend: m, Retry: retry.Policy{Attempts: 2}}, failsOnce)
		s, err := r.Submit(t.Context(), job.Request[any]{})
		require.NoError(t, err)
		(<-tasks)(t.Context())
		second := <-tasks
		_, err = r.Cancel(t.Context(), "", s.ID)
		require.NoError(t, err)
		second(t.Context())
		assert.Equal(t, job.Stats{Stored: 1, Canceled: 1}, m.Stats())
	})
}
