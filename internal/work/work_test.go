package work

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type key string

var errOwn, errParent, errTask = errors.New("own"), errors.New("parent"), errors.New("task")

// A family is a context with both of the contexts that it follows.
type family struct {
	*Context
	endParent, endTask context.CancelCauseFunc
}

func newFamily(*testing.T) family {
	f := family{Context: new(Context)}
	parent, endParent := context.WithCancelCause(context.Background())
	f.Init(parent)
	f.endParent = endParent
	f.task, f.endTask = context.WithCancelCause(context.Background())
	return f
}

var endings = map[error]func(family){
	errOwn:    func(f family) { f.Cancel(errOwn) },
	errParent: func(f family) { f.endParent(errParent) },
	errTask:   func(f family) { f.endTask(errTask) },
}

func TestFirstEndIsTheCause(t *testing.T) {
	for want, first := range endings {
		for later, second := range endings {
			for _, watched := range []bool{false, true} {
				if want == errTask && later != errTask && !watched { //nolint:errorlint // map keys
					continue // nobody saw the task end, and it leaves no record of when it did
				}
				synctest.Test(t, func(t *testing.T) {
					f := newFamily(t)
					if watched {
						f.Done()
					}
					assert.NoError(t, f.Err())
					first(f)
					synctest.Wait()
					second(f)
					<-f.Done()
					assert.Equal(t, context.Canceled, f.Err())
					assert.ErrorIs(t, context.Cause(f), want, "then %v, watched %v", later, watched)
				})
			}
		}
	}
}

func TestChildrenEndAtOnceWithoutAGoroutine(t *testing.T) {
	f := newFamily(t)
	before := runtime.NumGoroutine()
	child, cancel := context.WithCancel(context.WithValue(f, key("a"), 1))
	defer cancel()
	assert.LessOrEqual(t, runtime.NumGoroutine(), before)
	f.Cancel(errOwn)
	assert.Same(t, errOwn, context.Cause(child))
}

func TestEndingsRace(t *testing.T) {
	racers := []testkit.Ending[family]{}
	for cause, end := range endings {
		racers = append(racers,
			testkit.Ending[family]{Name: cause.Error(), Do: end},
			testkit.Ending[family]{Name: "watched " + cause.Error(), Do: func(f family) {
				done := f.Done()
				go end(f)
				<-done
				assert.Error(t, f.Err(), "Done is closed")
			}})
	}
	testkit.Pairs(t, newFamily, func(t *testing.T, f family) {
		cause := context.Cause(f)
		assert.Error(t, cause)
		f.Cancel(errOwn)
		f.endParent(errParent)
		assert.Same(t, cause, context.Cause(f))
	}, racers...)
}

func TestValuesAndDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		within := func(d time.Duration) context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			t.Cleanup(cancel)
			return ctx
		}
		soon, late, never := within(time.Second), within(time.Hour), t.Context()
		for _, pair := range [][2]context.Context{{soon, late}, {late, soon}, {never, soon}, {soon, never}, {soon, nil}} {
			deadline, ok := (&Context{parent: pair[0], task: pair[1]}).Deadline()
			assert.True(t, ok)
			assert.Equal(t, time.Second, time.Until(deadline))
		}

		c := &Context{
			parent: context.WithValue(context.WithValue(soon, key("a"), "parent"), key("b"), "parent"),
			task:   context.WithValue(never, key("a"), "task"),
		}
		time.Sleep(time.Minute)
		c.Cancel(errOwn)
		assert.Equal(t, "task", c.Value(key("a")))
		assert.Equal(t, "parent", c.Value(key("b")))
		assert.Equal(t, context.DeadlineExceeded, c.Err())
		assert.Equal(t, "asynckit work context", fmt.Sprint(c))
	})
}

func TestOnlyItsOwnTimeoutIsMarked(t *testing.T) {
	marked := func(parents, own error) bool {
		parent, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		if parents != nil {
			cancel(parents)
		}
		c := &Context{parent: parent}
		c.Cancel(own)
		return c.Value(timeouts.TimedOutKey{}) != nil
	}
	assert.True(t, marked(nil, context.DeadlineExceeded))
	assert.False(t, marked(nil, context.Canceled))
	assert.False(t, marked(context.DeadlineExceeded, context.DeadlineExceeded))
}

// An outcome is a receiver that counts.
type outcome struct {
	returned, skipped atomic.Int32
	err               error
}

func (o *outcome) Returned(_ context.Context, _ int, err error) { o.returned.Add(1); o.err = err }
func (o *outcome) Skipped(err error)                            { o.skipped.Add(1); o.err = err }

// A slot is an executor that keeps one task for the test to run.
type slot struct {
	task    func(context.Context)
	refusal error
}

func (s *slot) Submit(_ context.Context, task func(context.Context)) error {
	s.task = task
	return s.refusal
}

func TestReceiverHearsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 5 * testkit.Rounds {
			ctx, cancel := context.WithCancel(t.Context())
			var o outcome
			var ex slot
			var calls int32
			NewCall(ctx, "test", func(context.Context) (int, error) { calls++; return 1, nil }, &o).Submit(ctx, &ex)
			testkit.Race(cancel, func() { ex.task(context.Background()) })
			synctest.Wait()
			assert.Equal(t, calls, o.returned.Load())
			assert.Equal(t, 1-calls, o.skipped.Load())
		}
	})
}

func TestLongLivedContextsKeepNoQuery(t *testing.T) {
	for _, refusal := range []error{nil, errOwn} {
		var o outcome
		ex := &slot{refusal: refusal}
		q := NewCall(t.Context(), "test", func(ctx context.Context) (int, error) { ctx.Done(); return 1, nil }, &o)
		gone := weak.Make(q)
		q.Submit(t.Context(), ex)
		if refusal == nil {
			ex.task(t.Context())
		}
		ex.task = nil
		assert.Equal(t, refusal, o.err)
		assert.True(t, testkit.Collected(gone))
	}
}

func TestAbnormalEnds(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	var panicked, timedOut outcome
	NewCall(context.Background(), "test", func(context.Context) (int, error) { panic("bang") }, &panicked).Run()
	assert.EqualError(t, panicked.err, "panic: bang")
	assert.Equal(t, 1, logs.Panics())

	ctx, cancel := context.WithCancelCause(t.Context())
	NewCall(ctx, "test", func(ctx context.Context) (int, error) {
		cancel(context.DeadlineExceeded)
		return 0, ctx.Err()
	}, &timedOut).Run()
	assert.Equal(t, context.DeadlineExceeded, timedOut.err)
}

func TestKeptContextKeepsNoFunction(t *testing.T) {
	var kept context.Context
	o := new(outcome)
	gone := weak.Make(o)
	NewCall(t.Context(), "test", func(ctx context.Context) (int, error) { kept = ctx; return 1, o.err }, o).Run()
	assert.True(t, testkit.Collected(gone))
	assert.Error(t, kept.Err())
}

// A tripwire is a live context that calls a function the first time it is checked.
type tripwire struct {
	context.Context
	trip func()
}

func (c *tripwire) Err() error {
	if trip := c.trip; trip != nil {
		c.trip = nil
		trip()
	}
	return nil
}

func TestSkippedJustBeforeItStarts(t *testing.T) {
	var o outcome
	ctx := &tripwire{Context: context.Background()}
	q := NewCall(ctx, "test", func(context.Context) (int, error) { return 1, nil }, &o)
	ctx.trip = func() { q.skip(errOwn) }
	q.Run()
	assert.Same(t, errOwn, o.err)
	assert.Zero(t, o.returned.Load())
}

func TestEndedBeforeItStarts(t *testing.T) {
	for want, end := range endings {
		var o outcome
		f := newFamily(t)
		q := NewCall(f.Parent(), "test", func(context.Context) (int, error) { return 1, nil }, &o)
		f.Context, q.Context.task = &q.Context, f.task
		end(f)
		q.Run()
		assert.ErrorIs(t, o.err, want)
		assert.EqualValues(t, 1, o.skipped.Load())
	}
}
