package deadline_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestFanOut(t *testing.T) {
	bubble(t, "answers without an optional part", func(t *testing.T) {
		start := time.Now()
		f := deadline.NewFanOut(t.Context(), deadline.Budget{Total: time.Second})
		profile := deadline.Required(f, "profile", 0, after(80*ms, 1, nil))
		transactions := deadline.Required(f, "transactions", 0, after(150*ms, 2, nil))
		rewards := deadline.Optional(f, "rewards", 0, -1, after(0, 3, errDown))
		for range 2 {
			warnings, err := f.Wait()
			require.NoError(t, err)
			assert.Equal(t, []deadline.Warning{{Name: "rewards", Err: errDown}}, warnings)
		}
		assert.Equal(t, 150*ms, time.Since(start))
		assert.Equal(t, []int{1, 2, -1}, []int{profile.Value(), transactions.Value(), rewards.Value()})
	})

	for name, failure := range map[string]task{"error": after(ms, 0, errDown), "timeout": after(time.Hour, 0, nil)} {
		bubble(t, "cancels the siblings, before Wait, of a required part's "+name, func(t *testing.T) {
			f := deadline.NewFanOut(t.Context(), deadline.Budget{})
			causes := make(chan error, 1)
			deadline.Optional(f, "sibling", 0, -1, func(ctx context.Context) (int, error) {
				<-ctx.Done()
				causes <- context.Cause(ctx)
				return 0, nil
			})
			deadline.Required(f, "ledger", 2*ms, failure)
			assert.Equal(t, context.Canceled, <-causes)

			deadline.Required(f, "too late", 0, never(t))
			warnings, err := f.Wait()
			assert.EqualError(t, err, map[string]string{
				"error":   `deadline: "ledger": down`,
				"timeout": `deadline: "ledger" exceeded its limit of 2ms`,
			}[name])
			assert.EqualError(t, warnings[0].Err, `deadline: "sibling": another part failed`)
			assert.ErrorIs(t, warnings[0].Err, context.Canceled)
		})
	}

	bubble(t, "falls back when the caller's deadline passes", func(t *testing.T) {
		f := deadline.NewFanOut(timeout(t, ms), deadline.Budget{})
		deadline.Required(f, "a", 0, one)
		deadline.Optional(f, "b", 0, -1, after(time.Hour, 2, nil))
		warnings, err := f.Wait()
		require.NoError(t, err)
		assert.ErrorIs(t, warnings[0].Err, context.DeadlineExceeded)
	})

	bubble(t, "keeps a timeout that a cancel function passed on", func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		f := deadline.NewFanOut(ctx, deadline.Budget{})
		deadline.Optional(f, "a", 0, -1, after(time.Hour, 1, nil))
		deadline.Required(f, "b", 0, after(time.Hour, 2, nil))
		deadline.Optional(f, "c", 0, -1, after(time.Hour, 3, nil))
		cancel(context.DeadlineExceeded)
		warnings, err := f.Wait()
		for _, err := range []error{err, warnings[0].Err, warnings[1].Err} {
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		}
	})

	bubble(t, "does not fail for an optional part's own cancellation", func(t *testing.T) {
		f := deadline.NewFanOut(t.Context(), deadline.Budget{})
		deadline.Optional(f, "a", 0, -1, after(0, 0, context.Canceled))
		_, err := f.Wait()
		assert.NoError(t, err)
	})

	bubble(t, "skips parts on a dead context", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		f := deadline.NewFanOut(ctx, deadline.Budget{})
		deadline.Optional(f, "a", 0, -1, never(t))
		_, err := f.Wait()
		assert.ErrorIs(t, err, context.Canceled)
	})

	bubble(t, "waits for a part that a part starts", func(t *testing.T) {
		f := deadline.NewFanOut(t.Context(), deadline.Budget{})
		var inner *deadline.Part[int]
		deadline.Required(f, "outer", 0, func(context.Context) (int, error) {
			time.Sleep(ms)
			inner = deadline.Required(f, "inner", 0, after(ms, 2, nil))
			return 1, nil
		})
		wait := func() {
			_, err := f.Wait()
			assert.NoError(t, err)
			assert.Equal(t, 2, inner.Value())
		}
		testkit.Race(wait, wait)
	})

	bubble(t, "times out a part that starts after the others have settled", func(t *testing.T) {
		start := time.Now()
		f := deadline.NewFanOut(t.Context(), deadline.Budget{})
		deadline.Required(f, "a", 5*ms, one)
		time.Sleep(ms)
		deadline.Required(f, "b", 9*ms, after(time.Hour, 2, nil))
		_, err := f.Wait()
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 10*ms, time.Since(start))
	})

	bubble(t, "ends a part's context when it returns", func(t *testing.T) {
		f := deadline.NewFanOut(t.Context(), deadline.Budget{})
		p := deadline.Required(f, "a", 0, func(ctx context.Context) (context.Context, error) { return ctx, nil })
		_, _ = f.Wait()
		synctest.Wait()
		assert.Equal(t, context.Canceled, p.Value().Err())
	})
}

func TestBudget(t *testing.T) {
	const s = time.Second
	for _, c := range []struct{ parent, total, reserve, limit, want time.Duration }{
		{none, 0, 0, 0, 30 * s},
		{none, 0, s, 0, 29 * s},
		{60 * s, 0, s, 0, 59 * s},
		{60 * s, 10 * s, s, 0, 9 * s},
		{5 * s, 10 * s, s, 0, 4 * s},
		{5 * s, forever, s, forever, 4 * s},
		{none, 10 * s, -s, 0, 10 * s},
		{none, 10 * s, s, 2 * s, 2 * s},
		{none, 10 * s, s, 20 * s, 9 * s},
		{none, 10 * s, 0, -s, 0},
		{none, -s, 0, 0, 0},
		{none, s, forever, 0, 0},
	} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			start := time.Now()
			f := deadline.NewFanOut(timeout(t, c.parent), deadline.Budget{Total: c.total, Reserve: c.reserve})
			deadline.Required(f, "a", c.limit, func(ctx context.Context) (int, error) {
				assert.Equal(t, c.want, left(ctx))
				return after(time.Hour, 1, nil)(ctx)
			})
			_, err := f.Wait()
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, c.want, time.Since(start))
		})
	}
}

func TestMissingDataIsNeverAZero(t *testing.T) {
	bubble(t, "panics", func(t *testing.T) {
		f := deadline.NewFanOut(t.Context(), deadline.Budget{})
		good := deadline.Required(f, "good", 0, one)
		bad := deadline.Required(f, "bad", 0, after(ms, 0, errDown))
		synctest.Wait()
		assert.PanicsWithValue(t, `deadline: Value: part "good" was read before Wait returned`, func() { good.Value() })

		_, _ = f.Wait()
		assert.Equal(t, 1, good.Value())
		assert.PanicsWithValue(t, `deadline: Value: required part "bad" has no value, and Wait returned an error: down`, func() { bad.Value() })
		assert.PanicsWithValue(t, `deadline: part "late" was started after Wait returned`, func() { deadline.Required(f, "late", 0, one) })
	})
}

func TestFinishedFanOutIsCollected(t *testing.T) {
	f := deadline.NewFanOut(t.Context(), deadline.Budget{Total: time.Hour})
	deadline.Required(f, "a", 0, one)
	_, _ = f.Wait()
	ref := weak.Make(f)
	// The part's goroutine may still be on its way out.
	assert.Eventually(t, func() bool { return testkit.Collected(ref) }, 20*time.Second, ms)
}

// Each part's fate and Wait's time follow from the parts' durations and limits.
func TestFanOutModel(t *testing.T) {
	rng := testkit.Rand(t)
	type plan struct {
		required bool
		ends     time.Duration
		err      error
		part     *deadline.Part[int]
	}
	bubble(t, "random parts", func(t *testing.T) {
		for range 500 {
			// No two events fall on one instant, except the ends of the budget.
			times := rng.Perm(40)
			draw := func() time.Duration {
				d := time.Duration(times[0]+1) * ms
				times = times[1:]
				return d
			}
			counts, start := abandonedSince(), time.Now()
			total, leaves := draw(), draw()
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(leaves, cancel)
			f := deadline.NewFanOut(ctx, deadline.Budget{Total: total})

			plans := make([]plan, rng.IntN(7))
			var last time.Duration
			failsAt, wantErr := leaves, context.Canceled
			for i := range plans {
				p, takes, limit := &plans[i], draw(), draw()
				p.required, p.err = rng.IntN(3) == 0, []error{nil, nil, errDown}[rng.IntN(3)]
				if fn := after(takes, i, p.err); p.required {
					p.part = deadline.Required(f, strconv.Itoa(i), limit, fn)
				} else {
					p.part = deadline.Optional(f, strconv.Itoa(i), limit, -1, fn)
				}
				if p.ends = min(takes, limit, total); p.ends < takes {
					p.err = context.DeadlineExceeded
				}
				if last = max(last, p.ends); p.required && p.err != nil && p.ends < failsAt {
					failsAt, wantErr = p.ends, p.err
				}
			}
			if last < failsAt {
				wantErr = nil
			}

			warnings, err := f.Wait()
			require.ErrorIs(t, err, wantErr)
			require.Equal(t, min(last, failsAt), time.Since(start))
			time.Sleep(time.Second) // late results change nothing
			for i, p := range plans {
				switch cut := p.ends > failsAt; {
				case !cut && p.err == nil:
					require.Equal(t, i, p.part.Value())
				case p.required:
					require.Panics(t, func() { p.part.Value() })
				default:
					require.Equal(t, -1, p.part.Value())
					require.Equal(t, strconv.Itoa(i), warnings[0].Name)
					if cut {
						require.ErrorIs(t, warnings[0].Err, context.Canceled)
					} else if p.ends < failsAt {
						require.ErrorIs(t, warnings[0].Err, p.err)
					}
					warnings = warnings[1:]
				}
			}
			require.Empty(t, warnings)
			require.Zero(t, counts()[1])
		}
	})
}

func TestFanOutRaces(t *testing.T) {
	type state struct {
		f        *deadline.FanOut
		cancel   context.CancelCauseFunc
		a, b     chan error
		required *deadline.Part[int]
		optional *deadline.Part[int]
		waited   chan error
	}
	setup := func(t *testing.T) *state {
		ctx, cancel := context.WithCancelCause(t.Context())
		s := &state{cancel: cancel, a: make(chan error, 3), b: make(chan error, 3), waited: make(chan error, 1)}
		s.f = deadline.NewFanOut(ctx, deadline.Budget{})
		s.required = deadline.Required(s.f, "a", 0, func(context.Context) (int, error) { return 1, <-s.a })
		s.optional = deadline.Optional(s.f, "b", 0, -1, func(context.Context) (int, error) { return 2, <-s.b })
		go func() {
			_, err := s.f.Wait()
			s.waited <- err
		}()
		return s
	}
	check := func(t *testing.T, s *state) {
		defer s.cancel(nil)
		s.a <- nil
		s.b <- nil
		warnings, err := s.f.Wait()
		assert.Equal(t, err, <-s.waited)
		assert.Equal(t, len(warnings) == 0, s.optional.Value() == 2)
		if err == nil {
			assert.Equal(t, 1, s.required.Value())
		} else if errors.Is(err, errDown) {
			assert.Panics(t, func() { s.required.Value() })
		}
	}
	type ending = testkit.Ending[*state]
	before := running()
	testkit.Pairs(t, setup, check,
		ending{Name: "required returns", Do: func(s *state) { s.a <- nil }},
		ending{Name: "required fails", Do: func(s *state) { s.a <- errDown }},
		ending{Name: "optional returns", Do: func(s *state) { s.b <- nil }},
		ending{Name: "cancel", Do: func(s *state) { s.cancel(nil) }},
		ending{Name: "timeout", Do: func(s *state) { s.cancel(context.DeadlineExceeded) }},
	)
	assert.Eventually(t, func() bool { return running() <= before }, 20*time.Second, ms)
}

func running() int {
	_, n := deadline.Abandoned()
	return n
}

func TestWarningAsJSON(t *testing.T) {
	text, err := json.Marshal([]deadline.Warning{{Name: "rewards", Err: errors.New(`"down"`)}, {}})
	require.NoError(t, err)
	assert.JSONEq(t, `[{"Name": "rewards", "Err": "\"down\""}, {"Name": "", "Err": null}]`, string(text))
}
