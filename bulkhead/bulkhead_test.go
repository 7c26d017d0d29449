package bulkhead_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var bg = context.Background()

func take(t *testing.T, b *bulkhead.Bulkhead, n int) *bulkhead.Permit {
	t.Helper()
	p, err := b.AcquireN(bg, n)
	require.NoError(t, err)
	return p
}

type outcome struct {
	permit *bulkhead.Permit
	err    error
}

// start runs acquire until it returns or blocks, and gives its result later.
func start(acquire func() (*bulkhead.Permit, error)) <-chan outcome {
	result := make(chan outcome, 1)
	go func() {
		p, err := acquire()
		result <- outcome{p, err}
	}()
	synctest.Wait()
	return result
}

func TestImpossibleSettingsPanic(t *testing.T) {
	b, p := bulkhead.New(bulkhead.Config{Limit: 1}), bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1})
	for want, call := range map[string]func(){
		"Config.Limit must be at least 1, got 0":       func() { bulkhead.New(bulkhead.Config{}) },
		"AcquireN: n must be at least 1, got 0":        func() { _, _ = b.AcquireN(bg, 0) },
		"SetLimit: n must be at least 1, got -1":       func() { b.SetLimit(-1) },
		"Do: fn is nil":                                func() { _, _ = bulkhead.Do[int](bg, b, 0, nil) },
		"PoolConfig.Workers must be at least 1, got 0": func() { bulkhead.NewPool(bulkhead.PoolConfig{}) },
		"SetWorkers: n must be at least 1, got 0":      func() { p.SetWorkers(0) },
		"Submit: task is nil":                          func() { _ = p.Submit(bg, nil) },
		"PoolConfig.WhenFull must be Reject, Wait or CallerRuns, got 3": func() {
			bulkhead.NewPool(bulkhead.PoolConfig{Workers: 1, WhenFull: 3})
		},
	} {
		assert.PanicsWithValue(t, "bulkhead: "+want, call)
	}
}

func TestReleaseCountsOnce(t *testing.T) {
	b := bulkhead.New(bulkhead.Config{Limit: 3})
	old := take(t, b, 2)
	old.Release()
	take(t, b, 3)
	old.Release()
	(*bulkhead.Permit)(nil).Release()
	new(bulkhead.Permit).Release()
	assert.Equal(t, 3, b.Stats().InUse)
}

func TestRefusals(t *testing.T) {
	b := bulkhead.New(bulkhead.Config{Name: "db", Limit: 2, MaxWaiting: -1})
	_, err := b.AcquireN(bg, 3)
	assert.ErrorIs(t, err, bulkhead.ErrFull)
	assert.EqualError(t, err, `bulkhead: full: 3 permits are more than the limit of 2 ("db")`)

	take(t, b, 2)
	for _, timeout := range []time.Duration{math.MinInt64, 0, time.Hour} {
		p, err := b.TryAcquire(bg, timeout)
		assert.Nil(t, p)
		refusal, ok := errors.AsType[*bulkhead.RefusedError](err)
		require.True(t, ok)
		assert.Equal(t, "db", refusal.Name)
		assert.ErrorIs(t, err, bulkhead.ErrFull)
		assert.NotErrorIs(t, err, context.DeadlineExceeded)
	}
	_, err = b.AcquireN(bg, 3)
	assert.ErrorContains(t, err, "more than the limit")
	assert.Equal(t, bulkhead.Stats{Name: "db", Limit: 2, InUse: 2, Rejected: 5}, b.Stats())
}

func TestDeadContextTakesNothing(t *testing.T) {
	b, why := bulkhead.New(bulkhead.Config{Limit: 1}), errors.New("why")
	ctx, cancel := context.WithCancelCause(bg)
	cancel(why)
	_, err := b.Acquire(ctx)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, why)
	assert.Equal(t, bulkhead.Stats{Limit: 1}, b.Stats())
}

func TestCancellationBeatsALaterGrant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			b := bulkhead.New(bulkhead.Config{Limit: 2})
			held := take(t, b, 2)
			ctx, cancel := context.WithCancel(bg)
			waiter := start(func() (*bulkhead.Permit, error) { return b.AcquireN(ctx, 2) })
			cancel()
			held.Release()
			require.ErrorIs(t, (<-waiter).err, context.Canceled)
			require.Zero(t, b.Stats().InUse)
		}
	})
}

func TestDefaultQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.New(bulkhead.Config{Limit: 1})
		take(t, b, 1)
		var wg sync.WaitGroup
		for range 1030 {
			wg.Go(func() { _, _ = b.TryAcquire(bg, time.Second) })
		}
		synctest.Wait()
		assert.Equal(t, bulkhead.Stats{Limit: 1, InUse: 1, Waiting: 1024, Rejected: 6}, b.Stats())
		wg.Wait()
		assert.Equal(t, bulkhead.Stats{Limit: 1, InUse: 1, Rejected: 1030, Waits: 1024, WaitTime: 1024 * time.Second}, b.Stats())
	})
}

func TestHugeValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const century = 100 * 365 * 24 * time.Hour
		b := bulkhead.New(bulkhead.Config{Limit: math.MaxInt, MaxWaiting: math.MaxInt})
		all := take(t, b, math.MaxInt)
		var waiters []<-chan outcome
		for i := range time.Duration(3) {
			waiters = append(waiters, start(func() (*bulkhead.Permit, error) { return b.TryAcquire(bg, math.MaxInt64-i) }))
		}
		time.Sleep(century)
		all.Release()
		for _, w := range waiters {
			assert.NoError(t, (<-w).err)
		}
		assert.Equal(t, bulkhead.Stats{Limit: math.MaxInt, InUse: 3, Waits: 3, WaitTime: math.MaxInt64}, b.Stats())
	})
}

func TestDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, failure := bulkhead.New(bulkhead.Config{Limit: 1}), errors.New("failure")
		v, err := bulkhead.Do(bg, b, 0, func(ctx context.Context) (int, error) {
			begin := time.Now()
			_, err := bulkhead.Do(ctx, b, time.Second, func(context.Context) (int, error) { panic("ran") })
			assert.ErrorIs(t, err, bulkhead.ErrFull)
			assert.Equal(t, time.Second, time.Since(begin))
			return 7, failure
		})
		assert.Equal(t, 7, v)
		assert.Equal(t, failure, err)

		assert.PanicsWithValue(t, "boom", func() {
			_, _ = bulkhead.Do(bg, b, 0, func(context.Context) (int, error) { panic("boom") })
		})
		go func() {
			_, _ = bulkhead.Do(bg, b, 0, func(context.Context) (int, error) { runtime.Goexit(); return 0, nil })
		}()
		synctest.Wait()
		assert.Equal(t, bulkhead.Stats{Limit: 1, Rejected: 1, Waits: 1, WaitTime: time.Second}, b.Stats())
	})
}

func TestCloseWaitsForPermits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.New(bulkhead.Config{Name: "db", Limit: 3})
		one, two := take(t, b, 1), take(t, b, 2)
		ctx, cancel := context.WithTimeout(bg, time.Second)
		defer cancel()
		err := b.Close(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, `bulkhead "db": close gave up with 3 unfinished`)

		begin := time.Now()
		time.AfterFunc(time.Second, two.Release)
		time.AfterFunc(time.Minute, one.Release)
		assert.NoError(t, b.Close(bg))
		assert.Equal(t, time.Minute, time.Since(begin))
		assert.NoError(t, b.Close(ctx))
		_, err = b.Acquire(bg)
		assert.ErrorIs(t, err, bulkhead.ErrClosed)
	})
}

func TestIdleBulkheadMovesBetweenBubbles(t *testing.T) {
	b := bulkhead.New(bulkhead.Config{Limit: 1})
	for range 3 {
		synctest.Test(t, func(t *testing.T) {
			held := take(t, b, 1)
			_, err := b.TryAcquire(bg, time.Second)
			assert.ErrorIs(t, err, bulkhead.ErrFull)
			time.AfterFunc(time.Millisecond, held.Release)
			held, err = b.TryAcquire(bg, time.Second)
			require.NoError(t, err)
			held.Release()
		})
	}
}

// A timer that was left running would keep the bulkhead alive.
func TestIdleBulkheadHoldsNoTimer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.New(bulkhead.Config{Limit: 1})
		held := take(t, b, 1)
		for _, timeout := range []time.Duration{time.Hour, time.Minute} {
			go func() {
				p, _ := b.TryAcquire(bg, timeout)
				p.Release()
			}()
			synctest.Wait()
		}
		held.Release()
		time.Sleep(time.Second)
		time.Sleep(time.Second) // starting a timer clears out the stopped ones
		assert.True(t, testkit.Collected(weak.Make(b)))
	})
}

func TestAllocations(t *testing.T) {
	b := bulkhead.New(bulkhead.Config{Limit: 2})
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	testkit.Allocs(t, 0, func() {
		p, _ := b.Acquire(ctx)
		defer p.Release()
		q, _ := b.TryAcquire(ctx, time.Second)
		refused, _ := b.TryAcquire(ctx, 0)
		refused.Release()
		q.Release()
		q, _ = b.AcquireN(ctx, 1)
		q.Release()
		_, _ = bulkhead.Do(ctx, b, time.Second, func(context.Context) (int, error) { return 1, nil })
		b.Stats()
	})
}

func BenchmarkAcquire(b *testing.B) {
	bh := bulkhead.New(bulkhead.Config{Limit: 1})
	for range b.N {
		p, _ := bh.Acquire(bg)
		p.Release()
	}
}

func BenchmarkContended(b *testing.B) {
	bh := bulkhead.New(bulkhead.Config{Limit: 4})
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			p, _ := bh.TryAcquire(bg, time.Minute)
			runtime.Gosched()
			p.Release()
		}
	})
}

func TestPermitWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := bulkhead.New(bulkhead.Config{Limit: 1})
		first, _ := b.Acquire(t.Context())
		time.AfterFunc(time.Second, first.Release)
		second, _ := b.Acquire(t.Context())
		none, _ := b.TryAcquire(t.Context(), 0)
		assert.Equal(t, []bool{false, true, false}, []bool{first.Waited(), second.Waited(), none.Waited()})
	})
}
