package coalesce_test

import (
	"context"
	"fmt"
	"math"
	"os"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed/coalesce"
)

type flightRig struct {
	*coalesce.Flight[string, int]
	gates
}

// do asks for key with a function that returns v.
func (f flightRig) do(ctx context.Context, key string, v int) *caller[int] {
	return start(ctx, func(ctx context.Context) (int, error) {
		return f.Do(ctx, key, func(ctx context.Context) (int, error) { return v, f.enter(ctx, v) })
	})
}

func testFlight(t *testing.T, cfg coalesce.FlightConfig, test func(*testing.T, flightRig)) {
	synctest.Test(t, func(t *testing.T) {
		f := flightRig{coalesce.NewFlight[string, int](cfg), newGates()}
		test(t, f)
		f.none(t)
		assert.Zero(t, f.Stats().InFlight)
		assert.Zero(t, f.Stats().Waiting)
	})
}

func TestFlightSharesACallAndCachesNothing(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{Name: "price"}, func(t *testing.T, f flightRig) {
		a, b, other := f.do(bg, "k", 1), f.do(bg, "k", 2), f.do(bg, "other", 3)
		assert.Equal(t, coalesce.FlightStats{Name: "price", InFlight: 2, Waiting: 3, Calls: 2, Shared: 1}, f.Stats())
		call := f.next(t, 1)
		call.release(nil)
		a.got(t, 1)
		b.got(t, 1)
		assert.Equal(t, context.Canceled, call.ctx.Err())
		f.next(t, 3).release(nil)
		other.got(t, 3)

		a, b = f.do(bg, "k", 4), f.do(bg, "k", 5)
		f.next(t, 4).release(errBoom)
		a.failed(t, errBoom)
		b.failed(t, errBoom)
		assert.EqualValues(t, 1, f.Stats().Failed)
	})
}

func TestFlightFirstCallerLendsValuesOnly(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{}, func(t *testing.T, f flightRig) {
		ctx, cancel := context.WithTimeout(context.WithValue(bg, valueKey{}, "first"), time.Second)
		defer cancel()
		first, second := f.do(ctx, "k", 1), f.do(context.WithValue(bg, valueKey{}, "second"), "k", 2)
		call := f.next(t, 1)
		deadline, _ := call.ctx.Deadline()
		assert.Equal(t, 30*time.Second, time.Until(deadline))
		assert.Equal(t, "first", call.ctx.Value(valueKey{}))
		assert.Equal(t, "asynckit coalesce context", fmt.Sprint(call.ctx))

		time.Sleep(time.Second)
		first.failed(t, context.DeadlineExceeded)
		assert.NoError(t, context.Cause(call.ctx))
		call.release(nil)
		second.got(t, 1)
		assert.Equal(t, context.Canceled, context.Cause(call.ctx), "not the first caller's timeout")
	})
}

func TestFlightIsCancelledWhenAllHaveLeft(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{}, func(t *testing.T, f flightRig) {
		a, b := f.do(bg, "k", 1), f.do(bg, "k", 2)
		old := f.next(t, 1)
		b.leave()
		assert.NoError(t, old.ctx.Err())
		a.leave()
		a.failed(t, context.Canceled)
		assert.Equal(t, context.Canceled, context.Cause(old.ctx))
		assert.EqualValues(t, 1, f.Stats().Abandoned)

		c := f.do(bg, "k", 3)
		old.release(errBoom)
		d := f.do(bg, "k", 4) // the old call's return has not freed its successor's key
		f.next(t, 3).release(nil)
		c.got(t, 3)
		d.got(t, 3)
	})
}

func TestFlightTimesOutWorkThatIgnoresItsContext(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{Name: "price", Timeout: 2 * time.Second}, func(t *testing.T, f flightRig) {
		a := f.do(bg, "k", 1)
		old := f.next(t, 1)
		child, cancel := context.WithTimeout(old.ctx, time.Hour)
		defer cancel()
		time.Sleep(time.Second)
		b := f.do(bg, "k", 2)
		time.Sleep(time.Second)
		a.failed(t, context.DeadlineExceeded)
		b.failed(t, context.DeadlineExceeded)
		assert.EqualError(t, b.err, `coalesce flight "price": no result after 2s`)
		assert.True(t, os.IsTimeout(b.err))
		assert.Equal(t, context.DeadlineExceeded, child.Err())

		c := f.do(bg, "k", 3)
		assert.Equal(t, coalesce.FlightStats{Name: "price", InFlight: 2, Waiting: 1, Calls: 2, Shared: 1, TimedOut: 1}, f.Stats())
		old.release(nil)
		f.next(t, 3).release(nil)
		c.got(t, 3)
	})
}

func TestFlightWithoutTimeout(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{Timeout: -1}, func(t *testing.T, f flightRig) {
		a := f.do(bg, "k", 1)
		time.Sleep(time.Hour)
		call := f.next(t, 1)
		_, has := call.ctx.Deadline()
		assert.False(t, has)
		call.release(nil)
		a.got(t, 1)
	})
}

func TestForget(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{}, func(t *testing.T, f flightRig) {
		f.Forget("k")
		before := f.do(bg, "k", 1)
		f.Forget("k")
		after := f.do(bg, "k", 2)
		f.next(t, 1).release(nil)
		before.got(t, 1)
		later := f.do(bg, "k", 3)
		f.next(t, 2).release(nil)
		after.got(t, 2)
		later.got(t, 2)
	})
}

func TestPanicReachesEveryCaller(t *testing.T) {
	for _, exit := range []func(){func() { panic("bug") }, runtime.Goexit} {
		synctest.Test(t, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			crash := func(context.Context) (int, error) { time.Sleep(time.Second); exit(); return 0, nil }
			f := coalesce.NewFlight[int, int](coalesce.FlightConfig{})
			l := coalesce.NewLoader(coalesce.LoaderConfig{InFlight: 1, Linger: 1}, func(ctx context.Context, _ []int) (map[int]int, error) {
				_, err := crash(ctx)
				return nil, err
			})
			for _, call := range []func(context.Context) (int, error){
				func(ctx context.Context) (int, error) { return f.Do(ctx, 1, crash) },
				func(ctx context.Context) (int, error) { return l.Load(ctx, 1) },
			} {
				for range 2 { // the key and the place are free again
					for _, c := range []*caller[int]{start(bg, call), start(bg, call)} {
						<-c.done
						assert.ErrorAs(t, c.err, new(*coalesce.PanicError))
					}
				}
			}
			assert.Equal(t, 4, logs.Panics())
		})
	}
}

func TestFlightCloseWaitsForAbandonedCalls(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{}, func(t *testing.T, f flightRig) {
		f.do(bg, "gone", 1).leave()
		a := f.do(bg, "k", 2)
		closed := closing(bg, f)
		refused := f.do(bg, "k", 3)
		refused.failed(t, coalesce.ErrClosed)
		assert.ErrorAs(t, refused.err, new(*coalesce.RefusedError))
		assert.EqualValues(t, 1, f.Stats().Rejected)

		abandoned := f.next(t, 1)
		f.next(t, 2).release(nil)
		a.got(t, 2)
		assert.True(t, closed.waiting())
		abandoned.release(nil)
		closed.got(t, true)
	})
}

func TestFlightCloseGivesUp(t *testing.T) {
	testFlight(t, coalesce.FlightConfig{}, func(t *testing.T, f flightRig) {
		a := f.do(bg, "k", 1)
		f.Forget("k")
		first, last := closing(bg, f), closing(bg, f)
		first.leave()
		assert.ErrorContains(t, first.err, "1 unfinished")
		assert.True(t, a.waiting())
		last.leave()
		last.failed(t, context.Canceled)
		a.failed(t, context.Canceled)
		call := f.next(t, 1)
		assert.Error(t, call.ctx.Err())
		call.release(nil)
	})
}

func TestDeadContextTakesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(bg)
	cancel()
	f, l := coalesce.NewFlight[int, int](coalesce.FlightConfig{}), coalesce.NewLoader(coalesce.LoaderConfig{}, identity[int])
	_, err := f.Do(ctx, 1, one)
	assert.Equal(t, context.Canceled, err)
	assert.Zero(t, f.Stats().Calls)
	require.NoError(t, l.Close(bg)) // so that a lookup which got as far as joining would say so
	_, err = l.Load(ctx, 1)
	assert.Equal(t, context.Canceled, err)
	_, err = l.LoadMany(ctx, []int{1})
	assert.Equal(t, context.Canceled, err)
}

func one(context.Context) (int, error) { return 1, nil }

func TestKeysThatNoMapCanHold(t *testing.T) {
	f, l := coalesce.NewFlight[any, int](coalesce.FlightConfig{}), coalesce.NewLoader(coalesce.LoaderConfig{}, identity[any])
	assert.Panics(t, func() { _, _ = f.Do(bg, []int{}, one) })
	assert.Panics(t, func() { _, _ = l.LoadMany(bg, []any{1, []int{}}) })

	value := new([64]byte)
	held := weak.Make(value)
	v, err := f.Do(context.WithValue(bg, valueKey{}, value), math.NaN(), one)
	require.NoError(t, err)
	assert.Equal(t, 1, v)
	assert.True(t, testkit.Collected(held), "the call was left in the map")
	assert.EqualValues(t, 1, f.Stats().Calls)
	_, err = l.Load(bg, math.NaN())
	assert.Equal(t, coalesce.ErrNotFound, err)
	found, err := l.LoadMany(bg, []any{math.NaN(), 2})
	require.NoError(t, err)
	assert.Equal(t, map[any]any{2: 2}, found)
	assert.Zero(t, l.Stats().Waiting)
	assert.EqualValues(t, 1, l.Stats().Keys)
}

func TestMisusePanicsAtOnce(t *testing.T) {
	assert.PanicsWithValue(t, "coalesce: Do: fn is nil", func() { _, _ = coalesce.NewFlight[int, int](coalesce.FlightConfig{}).Do(bg, 1, nil) })
	assert.PanicsWithValue(t, "coalesce: NewLoader: fetch is nil", func() { coalesce.NewLoader[int, int](coalesce.LoaderConfig{}, nil) })
	for field, cfg := range map[string]coalesce.LoaderConfig{"MaxBatch": {MaxBatch: -1}, "InFlight": {InFlight: -1}, "MaxKeys": {MaxKeys: -1}} {
		assert.PanicsWithValue(t, "coalesce: LoaderConfig."+field+" must not be negative, got -1", func() { coalesce.NewLoader(cfg, identity[int]) })
	}
}
