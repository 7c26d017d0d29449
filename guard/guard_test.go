package guard_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/guard"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type key string

var (
	errBoom = errors.New("boom")
	errSlow = fmt.Errorf("slow: %w", context.DeadlineExceeded)
	exits   = map[string]func(){"panic": func() { panic("bang") }, "Goexit": runtime.Goexit}
)

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, test func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// pass lets d go by, and waits for all that it sets off.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// A subject is a guard that notes what its callbacks are told.
type subject struct {
	*guard.Guard[int]
	end context.CancelCauseFunc

	mu    sync.Mutex
	notes []string
}

func newSubject(t *testing.T) *subject {
	ctx, end := context.WithCancelCause(context.WithValue(t.Context(), key("request"), "r-1"))
	s := &subject{end: end}
	s.Guard = guard.New(ctx, func(v int, err error) { s.note("deliver", v, err) })
	s.OnLate(func(v int, err error) { s.note("late", v, err) })
	return s
}

func (s *subject) note(what ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	line := fmt.Sprintln(what...)
	s.notes = append(s.notes, line[:len(line)-1])
}

func (s *subject) noted() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.notes
}

func (s *subject) deferNote(what any) { s.Defer(func() { s.note(what) }) }

func TestEndings(t *testing.T) {
	onTimeout := func(fn func(*subject)) func(*subject) {
		return func(s *subject) {
			s.OnTimeout(func() { fn(s) })
			s.SetTimeout(time.Second)
		}
	}
	for name, c := range map[string]struct {
		end        func(*subject)
		outcome    guard.Outcome
		value      int
		err, cause error
	}{
		"Resume":              {func(s *subject) { s.Resume(7) }, guard.Succeeded, 7, nil, guard.ErrCanceled},
		"Fail":                {func(s *subject) { s.Fail(errBoom) }, guard.Failed, 0, errBoom, guard.ErrCanceled},
		"Fail by a timeout":   {func(s *subject) { s.Fail(errSlow) }, guard.Failed, 0, errSlow, guard.ErrTimeout},
		"Cancel":              {func(s *subject) { s.Cancel() }, guard.Canceled, 0, guard.ErrCanceled, guard.ErrCanceled},
		"timeout":             {func(s *subject) { s.SetTimeout(time.Second) }, guard.TimedOut, 0, guard.ErrTimeout, guard.ErrTimeout},
		"idle OnTimeout":      {onTimeout(func(*subject) {}), guard.TimedOut, 0, guard.ErrTimeout, guard.ErrTimeout},
		"fallback":            {onTimeout(func(s *subject) { s.Resume(7) }), guard.Succeeded, 7, nil, guard.ErrTimeout},
		"Fail in OnTimeout":   {onTimeout(func(s *subject) { s.Fail(errBoom) }), guard.Failed, 0, errBoom, guard.ErrTimeout},
		"Cancel in OnTimeout": {onTimeout(func(s *subject) { s.Cancel() }), guard.Canceled, 0, guard.ErrCanceled, guard.ErrCanceled},
		"disconnect":          {func(s *subject) { s.end(nil) }, guard.Canceled, 0, guard.ErrCanceled, context.Canceled},
		"caller's cause":      {func(s *subject) { s.end(errBoom) }, guard.Canceled, 0, errBoom, errBoom},
		"caller's timeout":    {func(s *subject) { s.end(errSlow) }, guard.TimedOut, 0, guard.ErrTimeout, errSlow},
	} {
		for when, watched := range map[string]bool{"watched": true, "unwatched": false} {
			bubble(t, name+"/"+when, func(t *testing.T) {
				s := newSubject(t)
				s.deferNote("first")
				s.deferNote("second")
				assert.Equal(t, guard.Pending, s.Outcome())
				if watched {
					s.Context().Done()
					s.Done()
				}
				c.end(s)
				v, err := s.Wait()
				assert.Equal(t, c.value, v)
				assert.ErrorIs(t, err, c.err)

				s.end(errors.New("too late"))
				s.SetTimeout(0)
				assert.False(t, s.Resume(8))
				assert.False(t, s.Fail(errBoom))
				assert.False(t, s.Cancel())
				s.deferNote("third")

				assert.Equal(t, c.outcome, s.Outcome())
				assert.Same(t, c.cause, context.Cause(s.Context()))
				assert.Equal(t, "r-1", s.Context().Value(key("request")))
				assert.Equal(t, []string{fmt.Sprint("deliver ", v, " ", err), "second", "first", "late 8 <nil>", "late 0 boom", "third"}, s.noted())
			})
		}
	}
}

func TestEndOfContext(t *testing.T) {
	bubble(t, "beats what is offered after it", func(t *testing.T) {
		s := newSubject(t)
		s.OnTimeout(func() { s.note("OnTimeout") })
		s.end(nil)
		assert.Equal(t, guard.Canceled, s.Outcome())
		assert.False(t, s.Resume(7))
		v, err := s.Wait()
		assert.Zero(t, v)
		assert.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, guard.Canceled, s.Outcome())
		assert.Contains(t, s.noted(), "late 7 <nil>")
	})
	bubble(t, "does not run OnTimeout", func(t *testing.T) {
		for range 20 {
			ctx, cancel := context.WithCancelCause(t.Context())
			g := guard.New[int](ctx, nil)
			g.OnTimeout(func() { t.Error("OnTimeout ran") })
			cancel(errSlow)
			g.SetTimeout(0)
			_, err := g.Wait()
			assert.ErrorIs(t, err, errSlow)
		}
	})
	t.Run("before New", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), -1)
		defer cancel()
		var got error
		g := guard.New(ctx, func(_ int, err error) { got = err })
		assert.ErrorIs(t, got, context.DeadlineExceeded)
		assert.Equal(t, guard.TimedOut, g.Outcome())
		assert.Equal(t, context.DeadlineExceeded, g.Context().Err())
	})
}

func TestOrderOfFinishing(t *testing.T) {
	var g *guard.Guard[int]
	var order []string
	step := func(name string) {
		order = append(order, name)
		assert.Equal(t, guard.Succeeded, g.Outcome())
		assert.Error(t, g.Context().Err())
		assert.False(t, g.Resume(2))
		select {
		case <-g.Done():
			t.Error("Done was closed during", name)
		default:
		}
	}
	g = guard.New(context.Background(), func(int, error) {
		g.Defer(func() { step("added by deliver") })
		step("deliver")
	})
	for i := range 3 {
		g.Defer(func() { step(fmt.Sprint(i)) })
	}
	assert.True(t, g.Resume(1))
	<-g.Done()
	assert.Equal(t, []string{"deliver", "added by deliver", "2", "1", "0"}, order)
}

func TestTimeouts(t *testing.T) {
	bubble(t, "a later one replaces the earlier", func(t *testing.T) {
		s := newSubject(t)
		s.SetTimeout(time.Second)
		s.SetTimeout(math.MaxInt64)
		pass(time.Hour)
		s.SetTimeout(time.Minute)
		pass(time.Minute - 1)
		assert.Equal(t, guard.Pending, s.Outcome())
		pass(1)
		assert.Equal(t, guard.TimedOut, s.Outcome())
	})
	t.Run("expired", func(t *testing.T) {
		for _, d := range []time.Duration{0, math.MinInt64} {
			s := newSubject(t)
			s.SetTimeout(d)
			assert.Equal(t, guard.TimedOut, s.Outcome())
		}
	})
	bubble(t, "OnTimeout gives more time", func(t *testing.T) {
		s := newSubject(t)
		s.OnTimeout(func() { s.note("replaced") })
		s.OnTimeout(func() { s.note("extended"); s.SetTimeout(time.Second) })
		s.SetTimeout(time.Second)
		pass(2 * time.Second)
		assert.True(t, s.Resume(7))
		assert.Equal(t, []string{"extended", "extended", "deliver 7 <nil>"}, s.noted())
		assert.Same(t, guard.ErrCanceled, context.Cause(s.Context()), "it was in time after all")
	})
	bubble(t, "OnTimeout does not recurse", func(t *testing.T) {
		s := newSubject(t)
		var depths []int
		s.OnTimeout(func() {
			if depths = append(depths, runtime.Callers(0, make([]uintptr, 100))); len(depths) < 3 {
				s.SetTimeout(0)
			}
		})
		s.SetTimeout(time.Second)
		<-s.Done()
		assert.Equal(t, []int{depths[0], depths[0], depths[0]}, depths)
	})
}

func TestLaterOnLateReplacesTheEarlier(t *testing.T) {
	s := newSubject(t)
	s.Resume(1)
	s.OnLate(func(v int, _ error) { s.note("instead", v) })
	s.Resume(2)
	assert.Equal(t, []string{"deliver 1 <nil>", "instead 2"}, s.noted())
}

func TestCallbacksExitAbnormally(t *testing.T) {
	for name, exit := range exits {
		bubble(t, "deliver and cleanups/"+name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			var order []int
			g := guard.New(t.Context(), func(int, error) { order = append(order, 0); exit() })
			for i := 3; i > 0; i-- {
				g.Defer(func() { order = append(order, i); exit() })
			}
			go g.Resume(7)
			v, err := g.Wait()
			assert.NoError(t, err)
			assert.Equal(t, 7, v)
			assert.Equal(t, []int{0, 1, 2, 3}, order)
			assert.Equal(t, 4, logs.Panics())

			g.OnLate(func(int, error) { exit() })
			go g.Resume(8)
			go g.Defer(exit)
			synctest.Wait()
			assert.Equal(t, 6, logs.Panics())
		})
		for where, start := range map[string]func(*subject){
			"OnTimeout": func(s *subject) { s.OnTimeout(exit); s.SetTimeout(time.Second) },
			"Go":        func(s *subject) { s.Go(nil, func(context.Context) (int, error) { exit(); return 1, nil }) },
		} {
			bubble(t, where+"/"+name, func(t *testing.T) {
				logs := testkit.CaptureLogs(t)
				s := newSubject(t)
				start(s)
				_, err := s.Wait()
				assert.ErrorAs(t, err, new(*guard.PanicError))
				assert.Equal(t, guard.Failed, s.Outcome())
				assert.Equal(t, 1, logs.Panics())
			})
		}
	}
}

func TestNilArgumentsPanic(t *testing.T) {
	s := newSubject(t)
	for want, call := range map[string]func(){
		"Fail: err":      func() { s.Fail(nil) },
		"Defer: cleanup": func() { s.Defer(nil) },
		"OnLate: fn":     func() { s.OnLate(nil) },
		"OnTimeout: fn":  func() { s.OnTimeout(nil) },
		"Go: fn":         func() { s.Go(nil, nil) },
	} {
		assert.PanicsWithValue(t, "guard: "+want+" is nil", call)
	}
	assert.True(t, s.Resume(1))
}

func TestNames(t *testing.T) {
	assert.Equal(t, "[pending success error timeout cancelled Outcome(5)]",
		fmt.Sprint([]guard.Outcome{guard.Pending, guard.Succeeded, guard.Failed, guard.TimedOut, guard.Canceled, 5}))
	assert.ErrorIs(t, guard.ErrTimeout, context.DeadlineExceeded)
	assert.ErrorIs(t, guard.ErrCanceled, context.Canceled)
}

func TestTimeLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := guard.New[int](t.Context(), nil)
		left := func() string { return fmt.Sprint(g.TimeLeft()) }
		assert.Equal(t, "0s false", left())
		g.SetTimeout(time.Hour)
		g.SetTimeout(time.Minute)
		time.Sleep(time.Second)
		assert.Equal(t, "59s true", left())
		g.Resume(1)
		g.SetTimeout(time.Hour)
		time.Sleep(time.Minute)
		assert.Equal(t, "-1s true", left())
	})
}
