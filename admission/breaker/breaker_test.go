package breaker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("down")

func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// call makes n calls that end with err, and returns the error of the last.
func call(b *breaker.Breaker, n int, err error) (last error) {
	for range n {
		_, last = breaker.Do(context.Background(), b, func(context.Context) (int, error) { return 1, err })
	}
	return last
}

var errPanic, errGoexit = errors.New("panic"), errors.New("Goexit")

// begin starts a call and returns the function that ends it, or nil if it is refused.
func begin(b *breaker.Breaker) (end func(error)) {
	running, result, done := make(chan struct{}), make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		defer func() { _ = recover() }()
		_, _ = breaker.Do(context.Background(), b, func(context.Context) (int, error) {
			close(running)
			err := <-result
			if errors.Is(err, errPanic) {
				panic(err)
			} else if errors.Is(err, errGoexit) {
				runtime.Goexit()
			}
			return 1, err
		})
	}()
	select {
	case <-done:
		return nil
	case <-running:
		return func(err error) {
			result <- err
			<-done
		}
	}
}

func TestDefaults(t *testing.T) {
	bubble(t, "a whole cycle", func(t *testing.T) {
		b := breaker.New(breaker.Config{Name: "ledger"})
		assert.Same(t, errDown, call(b, 19, errDown))
		assert.Equal(t, breaker.Closed, b.State())
		assert.NoError(t, call(b, 1, nil))
		assert.Equal(t, breaker.Open, b.State())

		time.Sleep(time.Second)
		err := call(b, 1, nil)
		var refused *breaker.RefusedError
		require.ErrorAs(t, err, &refused)
		assert.ErrorIs(t, err, breaker.ErrOpen)
		assert.Equal(t, "ledger", refused.Name)
		assert.Equal(t, 9*time.Second, refused.RetryAfter())
		assert.Equal(t, breaker.Stats{Name: "ledger", State: breaker.Open, Calls: 20, Failures: 19, Opened: 1, Rejected: 1}, b.Stats())

		time.Sleep(9 * time.Second)
		probes := []func(error){begin(b), begin(b), begin(b)}
		assert.Nil(t, begin(b))
		for _, end := range probes {
			assert.Equal(t, breaker.HalfOpen, b.State())
			end(nil)
		}
		assert.Equal(t, breaker.Closed, b.State())

		_ = call(b, 1000, nil)
		_ = call(b, 49, errDown)
		assert.Equal(t, breaker.Closed, b.State())
		_ = call(b, 1, errDown)
		assert.Equal(t, breaker.Open, b.State())
	})
	bubble(t, "each opening has its own RetryAfter", func(t *testing.T) {
		b := breaker.New(breaker.Config{Window: 1})
		for range 2 {
			_ = call(b, 1, errDown)
			for _, want := range []time.Duration{10 * time.Second, 5 * time.Second} {
				refused, _ := errors.AsType[*breaker.RefusedError](call(b, 1, nil))
				assert.Equal(t, want, refused.RetryAfter())
				time.Sleep(5 * time.Second)
			}
		}
	})
	bubble(t, "hung probes give up their slots, and still count", func(t *testing.T) {
		b := breaker.New(breaker.Config{})
		_ = call(b, 20, errDown)
		time.Sleep(10 * time.Second)
		hung := []func(error){begin(b), begin(b), begin(b)}
		time.Sleep(30*time.Second - 1)
		assert.Nil(t, begin(b))
		time.Sleep(time.Nanosecond)
		assert.NoError(t, call(b, 2, nil))
		for _, end := range hung {
			end(nil)
			assert.Equal(t, breaker.Closed, b.State())
		}
	})
}

func TestSettings(t *testing.T) {
	for _, c := range []struct {
		cfg            breaker.Config
		good, failures int
	}{
		{breaker.Config{Window: 5}, 0, 5},
		{breaker.Config{MinCalls: 200}, 0, 200},
		{breaker.Config{Window: math.MaxInt, OpenFor: math.MaxInt64}, 0, 20},
		{breaker.Config{FailureRate: 0.07}, 100, 7},
		{breaker.Config{FailureRate: 1}, 1, 100},
	} {
		bubble(t, fmt.Sprint(c.good, c.failures), func(t *testing.T) {
			b := breaker.New(c.cfg)
			_ = call(b, c.good, nil)
			_ = call(b, c.failures-1, errDown)
			assert.Equal(t, breaker.Closed, b.State())
			_ = call(b, 1, errDown)
			time.Sleep(time.Second)
			assert.Equal(t, breaker.Open, b.State())
		})
	}
}

func TestMisusePanics(t *testing.T) {
	for want, cfg := range map[string]breaker.Config{
		"Window must not be negative, got -1":         {Window: -1},
		"MinCalls must not be negative, got -1":       {MinCalls: -1},
		"MinCalls must be at most Window (5), got 6":  {Window: 5, MinCalls: 6},
		"SlowCall must not be negative, got -1ns":     {SlowCall: -1},
		"Probes must not be negative, got -1":         {Probes: -1},
		"ProbeTimeout must not be negative, got -1ns": {ProbeTimeout: -1},
		"FailureRate must be from 0 to 1, got 50":     {FailureRate: 50},
		"SlowRate must be from 0 to 1, got NaN":       {SlowRate: math.NaN()},
	} {
		assert.PanicsWithValue(t, "breaker: Config."+want, func() { breaker.New(cfg) })
	}
	assert.PanicsWithValue(t, "breaker: Do: fn is nil", func() { _, _ = breaker.Do[int](t.Context(), breaker.New(breaker.Config{}), nil) })
}

func TestStateString(t *testing.T) {
	assert.Equal(t, "closed open half-open State(7)", fmt.Sprint(breaker.Closed, breaker.Open, breaker.HalfOpen, breaker.State(7)))
}

func TestOnStateChange(t *testing.T) {
	for name, exit := range map[string]func(){"returns": func() {}, "panics": func() { panic("boom") }, "calls Goexit": runtime.Goexit} {
		bubble(t, "calls back and "+name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			var b *breaker.Breaker
			var seen []breaker.State
			b = breaker.New(breaker.Config{OnStateChange: func(_, to breaker.State) {
				if to == breaker.Open {
					assert.ErrorIs(t, call(b, 1, nil), breaker.ErrOpen)
					b.Reset()
				}
				seen = append(seen, to) // after the call back, which must not overtake it
				exit()
			}})
			for range 2 {
				go b.ForceOpen()
				synctest.Wait()
			}
			assert.Equal(t, []breaker.State{breaker.Open, breaker.Closed, breaker.Open, breaker.Closed}, seen)
			assert.Equal(t, name != "returns", logs.Panics() == 4)
		})
	}
	bubble(t, "frees the probe's slot on Goexit", func(t *testing.T) {
		testkit.CaptureLogs(t)
		b := breaker.New(breaker.Config{Window: 1, Probes: 1, OpenFor: -1, OnStateChange: func(_, to breaker.State) {
			if to == breaker.HalfOpen {
				runtime.Goexit()
			}
		}})
		_ = call(b, 1, errDown)
		assert.Nil(t, begin(b))
		assert.NoError(t, call(b, 1, nil))
		assert.Equal(t, breaker.Closed, b.State())
	})
	bubble(t, "holds up no other caller", func(t *testing.T) {
		gate := make(chan struct{})
		defer close(gate)
		b := breaker.New(breaker.Config{OnStateChange: func(_, _ breaker.State) { <-gate }})
		go b.ForceOpen()
		synctest.Wait()
		b.Reset()
		assert.NoError(t, call(b, 1, nil))
	})
}

// Whatever races, the hook sees one unbroken chain of changes, and no slot is lost.
func TestRaces(t *testing.T) {
	type state struct {
		b    *breaker.Breaker
		seen breaker.State // unguarded: the hook's calls are ordered
		end  func(error)
	}
	setup := func(t *testing.T) *state {
		s := new(state)
		s.b = breaker.New(breaker.Config{Window: 1, Probes: 2, OpenFor: -1, OnStateChange: func(from, to breaker.State) {
			assert.Equal(t, s.seen, from)
			assert.NotEqual(t, from, to)
			s.seen = to
		}})
		_ = call(s.b, 1, errDown)
		_ = call(s.b, 1, nil)
		end, once := begin(s.b), new(sync.Once)
		s.end = func(err error) { once.Do(func() { end(err) }) }
		return s
	}
	check := func(t *testing.T, s *state) {
		s.end(context.Canceled)
		now := s.b.State()
		assert.Equal(t, now, s.seen)
		if now == breaker.Open { // forced
			return
		}
		for _, end := range []func(error){begin(s.b), begin(s.b)} {
			require.NotNil(t, end)
			end(nil)
		}
		assert.Equal(t, breaker.Closed, s.b.State())
	}
	type ending = testkit.Ending[*state]
	testkit.Pairs(t, setup, check,
		ending{Name: "probe succeeds", Do: func(s *state) { s.end(nil) }},
		ending{Name: "probe panics", Do: func(s *state) { s.end(errPanic) }},
		ending{Name: "success", Do: func(s *state) { _ = call(s.b, 1, nil) }},
		ending{Name: "failure", Do: func(s *state) { _ = call(s.b, 1, errDown) }},
		ending{Name: "cancellation", Do: func(s *state) { _ = call(s.b, 1, context.Canceled) }},
		ending{Name: "ForceOpen", Do: func(s *state) { s.b.ForceOpen() }},
		ending{Name: "Reset", Do: func(s *state) { s.b.Reset() }},
	)
}

func TestAllocations(t *testing.T) {
	b := breaker.New(breaker.Config{SlowCall: time.Hour})
	_ = call(b, 100, nil)
	testkit.Allocs(t, 0, func() {
		_ = call(b, 9, nil)
		_ = call(b, 1, errDown)
	})
	b.ForceOpen()
	testkit.Allocs(t, 0, func() { _ = call(b, 1, nil) })
	b = breaker.New(breaker.Config{OpenFor: time.Hour})
	_ = call(b, 20, errDown)
	testkit.Allocs(t, 0, func() { _ = call(b, 1, nil) })
}

func BenchmarkClosed(b *testing.B) { _ = call(breaker.New(breaker.Config{}), b.N, nil) }

func BenchmarkOpen(b *testing.B) { _ = call(breaker.New(breaker.Config{}), b.N, errDown) }

func TestStateAsJSON(t *testing.T) {
	text, err := json.Marshal(breaker.Stats{State: breaker.HalfOpen})
	require.NoError(t, err)
	assert.Contains(t, string(text), `"State":"half-open"`)

	var states []breaker.State
	require.NoError(t, json.Unmarshal([]byte(`["closed", " OPEN ", "half-open"]`), &states))
	assert.Equal(t, []breaker.State{breaker.Closed, breaker.Open, breaker.HalfOpen}, states)
	assert.EqualError(t, json.Unmarshal([]byte(`["ajar"]`), &states), `breaker: state "ajar" is not closed, open or half-open`)
}
