package coalesce_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/keyed/coalesce"
)

func identity[K comparable](_ context.Context, keys []K) (map[K]K, error) {
	values := make(map[K]K, len(keys))
	for _, key := range keys {
		values[key] = key
	}
	return values, nil
}

// A loaderRig's fetch finds every key but 0, and adds one that nobody asked for.
type loaderRig struct {
	*coalesce.Loader[int, int]
	gates
}

func (l loaderRig) load(key int) *caller[int] {
	return start(context.WithValue(bg, valueKey{}, key), func(ctx context.Context) (int, error) { return l.Load(ctx, key) })
}

func (l loaderRig) many(keys ...int) *caller[map[int]int] {
	return start(bg, func(ctx context.Context) (map[int]int, error) { return l.LoadMany(ctx, keys) })
}

// occupy starts a fetch that holds a place.
func (l loaderRig) occupy(t *testing.T) *gate {
	l.load(-1)
	return l.next(t, -1)
}

func testLoader(t *testing.T, cfg coalesce.LoaderConfig, test func(*testing.T, loaderRig)) {
	synctest.Test(t, func(t *testing.T) {
		l := loaderRig{gates: newGates()}
		l.Loader = coalesce.NewLoader(cfg, func(ctx context.Context, keys []int) (map[int]int, error) {
			values, _ := identity(ctx, append(keys, 999))
			delete(values, 0)
			defer clear(keys) // the slice is the fetch's own
			return values, l.enter(ctx, keys...)
		})
		test(t, l)
		l.none(t)
		assert.Zero(t, l.Stats().InFlight)
		assert.Zero(t, l.Stats().Waiting)
	})
}

func TestKeysGatherWhileFetchesRun(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{Name: "users"}, func(t *testing.T, l loaderRig) {
		first, second := l.occupy(t), l.occupy(t) // the same key: a started batch is never joined
		a, again, missing, many := l.load(1), l.load(1), l.load(0), l.many(2, 0, 1, 2)
		l.none(t)
		assert.Equal(t, coalesce.LoaderStats{
			Name: "users", InFlight: 2, MaxInFlight: 2, Waiting: 3, MaxKeys: 65536, Batches: 2, Keys: 2, Shared: 4,
		}, l.Stats())

		first.release(nil)
		third := l.next(t, 0, 1, 2)
		assert.Nil(t, first.ctx.Value(valueKey{}))
		third.release(nil)
		a.got(t, 1)
		again.got(t, 1)
		missing.failed(t, coalesce.ErrNotFound)
		many.got(t, map[int]int{1: 1, 2: 2})
		second.release(nil)
		l.many().got(t, map[int]int{})
	})
}

func TestLoadManyIsSplitAtMaxBatch(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{InFlight: 1}, func(t *testing.T, l loaderRig) {
		keys, want := make([]int, 1001), map[int]int{}
		for i := range keys {
			keys[i], want[i+1] = i+1, i+1
		}
		many := l.many(append(keys, 600)...)
		l.next(t, keys[:500]...).release(nil)
		l.next(t, keys[500:1000]...).release(nil)
		l.next(t, 1001).release(nil)
		many.got(t, want)
	})
}

func TestAllFreePlacesAreUsed(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{MaxBatch: 1, InFlight: 3}, func(t *testing.T, l loaderRig) {
		many := l.many(1, 2, 3, 4)
		assert.Equal(t, 3, l.Stats().InFlight)
		for range 4 {
			(<-l.calls).release(nil)
		}
		many.got(t, map[int]int{1: 1, 2: 2, 3: 3, 4: 4})
	})
}

func TestFetchErrorGoesToItsBatchOnly(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{InFlight: 1, MaxBatch: 2}, func(t *testing.T, l loaderRig) {
		busy := l.occupy(t)
		a, many, b := l.load(1), l.many(2, 3, 4, 5), l.load(5)
		busy.release(nil)
		l.next(t, 1, 2).release(errBoom)
		a.failed(t, errBoom)
		many.failed(t, errBoom)
		assert.Nil(t, many.value)
		if g := <-l.calls; g.keys[0] != 5 { // the second batch started before LoadMany could leave it
			assert.Error(t, g.ctx.Err())
			g.release(nil)
			l.next(t, 5).release(nil)
		} else {
			g.release(nil)
		}
		b.got(t, 5)
		assert.EqualValues(t, 1, l.Stats().Failed)
	})
}

func TestLingerRunsFromTheFirstKey(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{Linger: 10 * time.Second, Timeout: time.Second, MaxBatch: 3}, func(t *testing.T, l loaderRig) {
		a := l.load(1)
		time.Sleep(9 * time.Second)
		l.load(2)
		l.none(t)
		time.Sleep(time.Second)
		l.next(t, 1, 2).release(nil)
		a.got(t, 1)

		l.many(3, 4, 5, 6)
		l.next(t, 3, 4, 5).release(nil) // full, so at once
		l.none(t)
		time.Sleep(10 * time.Second)
		l.next(t, 6).release(nil)
	})
}

func TestMaxKeys(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{Name: "users", InFlight: 1, MaxKeys: 3}, func(t *testing.T, l loaderRig) {
		l.many(1, 2, 3, 4).failed(t, coalesce.ErrFull)
		busy := l.occupy(t) // a key that was sent does not count
		l.many(1, 2)
		l.many(1, 3, 4).failed(t, coalesce.ErrFull)
		assert.Equal(t, 2, l.Stats().Waiting)
		assert.True(t, l.many(1, 2, 3, 3, 3).waiting())
		assert.True(t, l.load(3).waiting())
		refused := l.load(4)
		refused.failed(t, coalesce.ErrFull)
		assert.Equal(t, &coalesce.RefusedError{Name: "users", Reason: coalesce.ErrFull}, refused.err)
		assert.EqualValues(t, 3, l.Stats().Rejected)
		busy.release(nil)
		l.next(t, 1, 2, 3).release(nil)
	})
}

func TestKeyWhoseCallersLeftIsDropped(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{InFlight: 1, MaxBatch: 4}, func(t *testing.T, l loaderRig) {
		busy := l.occupy(t)
		gone, stays, moved := l.many(1, 2, 1, 3), l.load(2), l.load(4)
		alone := l.load(5)
		gone.leave()
		gone.failed(t, context.Canceled)
		alone.leave()
		assert.Equal(t, 2, l.Stats().Waiting)
		moved.leave()
		back := l.load(1)
		busy.release(nil)
		l.next(t, 1, 2).release(nil)
		stays.got(t, 2)
		back.got(t, 1)
	})
}

func TestAbandonedFetchIsCancelledAndKeepsItsPlace(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{InFlight: 1}, func(t *testing.T, l loaderRig) {
		busy := l.occupy(t)
		a, b := l.load(1), l.many(1, 2)
		busy.release(nil)
		fetch := l.next(t, 1, 2)
		c := l.load(1)
		b.leave()
		assert.NoError(t, fetch.ctx.Err())
		a.leave()
		assert.Equal(t, context.Canceled, fetch.ctx.Err())
		assert.EqualValues(t, 1, l.Stats().Abandoned)
		l.none(t)
		fetch.release(errBoom)
		l.next(t, 1).release(nil)
		c.got(t, 1)
	})
}

func TestLoaderTimeout(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{InFlight: 1}, func(t *testing.T, l loaderRig) {
		busy, a := l.occupy(t), l.load(1)
		time.Sleep(20 * time.Second)
		busy.release(nil)
		hung := l.next(t, 1)
		deadline, _ := hung.ctx.Deadline()
		assert.Equal(t, 30*time.Second, time.Until(deadline))

		time.Sleep(29 * time.Second)
		assert.True(t, a.waiting())
		b := l.load(1)
		time.Sleep(time.Second)
		a.failed(t, context.DeadlineExceeded)
		assert.Equal(t, context.DeadlineExceeded, hung.ctx.Err())

		time.Sleep(28 * time.Second)
		assert.True(t, b.waiting())
		time.Sleep(time.Second)
		b.failed(t, context.DeadlineExceeded)
		assert.EqualError(t, b.err, "coalesce loader: waited 30s for earlier fetches to return")
		assert.EqualValues(t, 2, l.Stats().TimedOut)
		hung.release(nil)
	})
}

func TestLoaderWithoutTimeout(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{MaxBatch: 2, Linger: time.Second, Timeout: -1}, func(t *testing.T, l loaderRig) {
		many := l.many(1, 2)
		time.Sleep(time.Hour)
		fetch := l.next(t, 1, 2)
		_, has := fetch.ctx.Deadline()
		assert.False(t, has)
		fetch.release(nil)
		many.got(t, map[int]int{1: 1, 2: 2})
	})
}

func TestLoaderCloseSendsWaitingKeys(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{Linger: time.Hour}, func(t *testing.T, l loaderRig) {
		a := l.load(1)
		closed := closing(bg, l)
		l.load(1).failed(t, coalesce.ErrClosed)
		fetch := l.next(t, 1)
		a.leave()
		assert.True(t, closed.waiting())
		fetch.release(nil)
		closed.got(t, true)
	})
}

func TestLoaderCloseGivesUp(t *testing.T) {
	testLoader(t, coalesce.LoaderConfig{InFlight: 1}, func(t *testing.T, l loaderRig) {
		running, waiting := l.load(1), l.load(2)
		closed := closing(bg, l)
		closed.leave()
		closed.failed(t, context.Canceled)
		assert.ErrorContains(t, closed.err, "2 unfinished")
		running.failed(t, context.Canceled)
		waiting.failed(t, context.Canceled)
		fetch := l.next(t, 1)
		assert.Error(t, fetch.ctx.Err())
		fetch.release(nil)
	})
}
