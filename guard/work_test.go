package guard_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
)

func newPool() *bulkhead.Pool {
	return bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, Queue: 1, WhenFull: bulkhead.Wait})
}

func (s *subject) mustNotRun(context.Context) (int, error) {
	s.note("ran")
	return 0, nil
}

func TestGo(t *testing.T) {
	for name, executor := range map[string]func() guard.Executor{
		"goroutine": func() guard.Executor { return nil },
		"pool":      func() guard.Executor { return newPool() },
	} {
		bubble(t, name+"/a result", func(t *testing.T) {
			s := newSubject(t)
			s.Go(executor(), func(ctx context.Context) (int, error) { return len(ctx.Value(key("request")).(string)), ctx.Err() })
			<-s.Done()
			assert.Equal(t, []string{"deliver 3 <nil>"}, s.noted())
		})
		bubble(t, name+"/an error", func(t *testing.T) {
			s := newSubject(t)
			s.Go(executor(), func(context.Context) (int, error) { return 7, errBoom })
			<-s.Done()
			assert.Equal(t, []string{"deliver 0 boom"}, s.noted())
		})
		bubble(t, name+"/a late result", func(t *testing.T) {
			s := newSubject(t)
			s.SetTimeout(time.Second)
			s.Go(executor(), func(ctx context.Context) (int, error) {
				<-ctx.Done()
				time.Sleep(time.Second)
				return 7, context.Cause(ctx)
			})
			pass(2 * time.Second)
			assert.Equal(t, []string{"deliver 0 guard: timed out", "late 7 guard: timed out"}, s.noted())
		})
		bubble(t, name+"/the context's end beats the work's own error", func(t *testing.T) {
			for range 20 {
				s := newSubject(t)
				s.Go(executor(), func(context.Context) (int, error) { s.end(errSlow); return 0, errBoom })
				synctest.Wait()
				assert.Equal(t, guard.TimedOut, s.Outcome())
				assert.Contains(t, s.noted(), "late 0 boom")
			}
		})
		bubble(t, name+"/already finished", func(t *testing.T) {
			s := newSubject(t)
			s.Resume(1)
			s.Go(executor(), s.mustNotRun)
			synctest.Wait()
			assert.Equal(t, []string{"deliver 1 <nil>"}, s.noted())
		})
	}
}

func TestGoOnABusyPool(t *testing.T) {
	bubble(t, "refused", func(t *testing.T) {
		s, pool := newSubject(t), newPool()
		assert.NoError(t, pool.Close(t.Context()))
		s.Go(pool, s.mustNotRun)
		_, err := s.Wait()
		assert.ErrorIs(t, err, bulkhead.ErrClosed)
		assert.Equal(t, guard.Failed, s.Outcome())
	})
	for name, ahead := range map[string]int{"queued": 1, "waiting for room": 2} {
		bubble(t, name+" at the timeout", func(t *testing.T) {
			s, pool, start := newSubject(t), newPool(), time.Now()
			for range ahead {
				assert.NoError(t, pool.Submit(t.Context(), func(context.Context) { time.Sleep(time.Minute) }))
			}
			s.SetTimeout(time.Second)
			s.Go(pool, s.mustNotRun)
			<-s.Done()
			assert.Equal(t, time.Second, time.Since(start))
			pass(time.Hour)
			assert.Equal(t, []string{"deliver 0 guard: timed out"}, s.noted(), "work that never ran is not late")
		})
	}
	bubble(t, "a forced close", func(t *testing.T) {
		running, queued, pool := newSubject(t), newSubject(t), newPool()
		running.Go(pool, func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() })
		queued.Go(pool, queued.mustNotRun)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Error(t, pool.Close(ctx))
		for _, s := range []*subject{running, queued} {
			_, err := s.Wait()
			assert.ErrorIs(t, err, context.Canceled)
			assert.Len(t, s.noted(), 1)
		}
	})
}

func TestFinishedGuardKeepsNoCallback(t *testing.T) {
	held := new([64]byte)
	gone, use := weak.Make(held), func() { held[0]++ }
	g := guard.New(t.Context(), func(int, error) { use() })
	g.OnTimeout(use)
	for range 3 {
		g.Defer(use)
	}
	g.Resume(1)
	g.OnTimeout(use)
	assert.True(t, testkit.Collected(gone))
	runtime.KeepAlive(g)
}

func TestNothingKeepsAFinishedGuard(t *testing.T) {
	g := guard.New[int](t.Context(), nil)
	gone := weak.Make(g)
	g.Context().Done()
	g.SetTimeout(time.Hour)
	g.SetTimeout(time.Hour)
	g.Resume(1)
	g.SetTimeout(time.Hour)
	assert.True(t, testkit.Collected(gone))
}

func resume(ctx context.Context) {
	g := guard.New(ctx, func(int, error) {})
	g.Defer(func() {})
	g.Resume(1)
	_, _ = g.Wait()
}

func TestAllocations(t *testing.T) {
	testkit.Allocs(t, 1, func() { resume(context.Background()) })
	testkit.Allocs(t, 4, func() { resume(t.Context()) }) // three are context.AfterFunc's
}

func BenchmarkResume(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		resume(b.Context())
	}
}

func TestOnlyALoserIsReportedAsLate(t *testing.T) {
	var heard []error
	g := guard.New[int](fault.OnLate(t.Context(), func(err error) { heard = append(heard, err) }), nil)
	g.Resume(1)
	assert.Empty(t, heard)
	g.Resume(2)
	g.Fail(assert.AnError)
	assert.Equal(t, []error{nil, assert.AnError}, heard)
}
