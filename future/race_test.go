package future_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/testkit"
)

// A contest is a source, a stage of it, and an action that watches each.
type contest struct {
	p              intPromise
	stage, last    intFuture
	wins           atomic.Int32 // calls that said they settled the source
	calls, actions atomic.Int32
}

func (c *contest) count(won bool) { c.wins.Add(int32(times(won))) }

func TestEndingsRace(t *testing.T) {
	for _, op := range operators {
		t.Run(op.name, func(t *testing.T) {
			type ending = testkit.Ending[*contest]
			endings := []ending{
				{Name: "Complete", Do: func(c *contest) { c.count(c.p.Complete(7)) }},
				{Name: "Fail", Do: func(c *contest) { c.count(c.p.Fail(errBoom)) }},
				{Name: "timeout", Do: func(c *contest) { c.last.OrTimeout(0) }},
			}
			if op.name == "Then" {
				endings = append(endings,
					ending{Name: "Cancel the source", Do: func(c *contest) { c.count(c.p.Future().Cancel()) }},
					ending{Name: "Cancel the stage", Do: func(c *contest) { c.stage.Cancel() }})
			}
			testkit.Pairs(t, func(*testing.T) *contest {
				c := &contest{p: future.NewPromise[int]()}
				c.stage = op.apply(c.p.Future(), func() { c.calls.Add(1) })
				c.last = c.stage.WhenComplete(func(int, error) { c.actions.Add(1) })
				return c
			}, func(t *testing.T, c *contest) {
				assert.EqualValues(t, 1, c.actions.Load())
				assert.LessOrEqual(t, c.calls.Load(), int32(1))
				assert.LessOrEqual(t, c.wins.Load(), int32(1))
				assert.NotEqual(t, future.ErrPending, errOf(c.stage))
				assert.NotEqual(t, future.ErrPending, errOf(c.last))
				if op.name != "Shield" {
					assert.NotEqual(t, future.ErrPending, errOf(c.p.Future()))
				}
				if errOf(c.last) == nil {
					wantValue(t, 7, c.last)
				}
			}, endings...)
		})
	}
}

func TestAttachRacesSettling(t *testing.T) {
	for _, op := range operators {
		for range testkit.Rounds {
			p, f := pending()
			var stage intFuture
			calls := 0
			testkit.Race(func() { p.Complete(7) }, func() { stage = op.apply(f, func() { calls++ }) })
			wantValue(t, 7, stage)
			assert.Equal(t, times(op.onValue), calls, op.name)
		}
	}
}

func TestJoinRacesItsInputs(t *testing.T) {
	for range 10 * testkit.Rounds {
		p, a := pending()
		q, b := pending()
		_, loser := pending()
		var first intFuture
		testkit.Race(func() { p.Complete(1); q.Complete(2) }, func() { first = future.Race(a, loser, b) })
		wantValue(t, 1, first)
		wantErr(t, future.ErrCanceled, loser)
	}
}

func TestLastInputsRace(t *testing.T) {
	for range testkit.Rounds {
		p, a := pending()
		q, b := pending()
		all, sum := future.All(a, b), future.Combine(a, b, add)
		testkit.Race(func() { p.Complete(1) }, func() { q.Complete(2) })
		wantValue(t, []int{1, 2}, all)
		wantValue(t, 3, sum)
	}
}

func TestComposeRacesCancel(t *testing.T) {
	for round := range 5 * testkit.Rounds {
		p, f := pending()
		q, inner := pending()
		ran := false
		stage := future.Compose(f, func(int) intFuture { ran = true; return inner })
		actors := []func(){func() { p.Complete(1) }, func() { stage.Cancel() }, func() { q.Complete(2) }}
		testkit.Race(actors[:2+round%2]...)
		assert.NotEqual(t, future.ErrPending, errOf(stage))
		if ran {
			assert.NotEqual(t, future.ErrPending, errOf(inner), "left running for nobody")
		}
	}
}

func TestTimerRacesResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range testkit.Rounds {
			p, f := pending()
			won := make(chan bool, 1)
			time.AfterFunc(time.Second, func() { won <- p.Complete(7) })
			v, err := f.OrTimeout(time.Second).Await(t.Context())
			if completed := <-won; err == nil {
				assert.True(t, completed)
				assert.Equal(t, 7, v)
			} else {
				assert.Same(t, future.ErrTimeout, err)
			}
		}
	})
}

func TestAwaitRacesItsContext(t *testing.T) {
	for range testkit.Rounds {
		p, f := pending()
		ctx, cancel := context.WithCancel(t.Context())
		testkit.Race(cancel, func() { p.Complete(7) }, func() {
			v, err := f.Await(ctx)
			assert.True(t, v == 7 && err == nil || v == 0 && err != nil, "%v, %v", v, err)
		})
	}
}

func TestQueryRacesItsEnd(t *testing.T) {
	for name, query := range queries {
		bubble(t, name, func(t *testing.T) {
			for range testkit.Rounds {
				ctx, cancel := context.WithCancel(t.Context())
				fn, _ := hang()
				f := query(ctx, fn)
				testkit.Race(cancel, func() { f.Cancel() })
				_, err := f.Await(t.Context())
				assert.ErrorIs(t, err, context.Canceled)
			}
		})
	}
}
