package future_test

import (
	"context"
	"log/slog"
	"runtime"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/internal/testkit"
)

func explode() { panic("bang") }

var exits = map[string]func(){"panic": explode, "Goexit": runtime.Goexit}

func TestStageExitsAbnormally(t *testing.T) {
	for _, op := range operators {
		if !op.onValue && !op.onFailure {
			continue
		}
		for name, exit := range exits {
			bubble(t, op.name+"/"+name, func(t *testing.T) {
				logs := testkit.CaptureLogs(t)
				p, f := pending()
				stage := op.apply(f, exit)
				below := future.Then(future.Then(stage, inc), inc)
				beside := future.Handle(f, func(int, error) (int, error) { return 1, nil })
				if op.onValue {
					go p.Complete(1)
				} else {
					go p.Fail(errBoom)
				}
				synctest.Wait()

				value, stack := wantPanic(t, stage)
				wantErr(t, errOf(stage), below)
				wantValue(t, 1, beside)
				if name == "panic" {
					assert.Equal(t, "bang", value)
					assert.Contains(t, stack, "explode")
					assert.Equal(t, 1, logs.Panics())
				} else {
					assert.Contains(t, []int{1, 2}, logs.Panics())
				}
			})
		}
	}
}

func TestEveryStageExits(t *testing.T) {
	for name, exit := range exits {
		bubble(t, name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			p, f := pending()
			var order []int
			for i := range 5 {
				f.WhenComplete(func(int, error) { order = append(order, i); exit() })
			}
			go p.Complete(1)
			synctest.Wait()
			assert.Equal(t, []int{0, 1, 2, 3, 4}, order)
			assert.Equal(t, 5, logs.Panics())
		})
	}
}

func TestEarlierErrorBeatsPanickingAction(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	action := func(int, error) { explode() }
	wantErr(t, errBoom, future.Failed[int](errBoom).WhenComplete(action))

	_, f := pending()
	stage := f.WhenComplete(action)
	assert.True(t, stage.Cancel())
	wantErr(t, future.ErrCanceled, stage)
	assert.Equal(t, 2, logs.Panics())
}

func TestNilFutureFromFunction(t *testing.T) {
	testkit.CaptureLogs(t)
	composed := future.Compose(future.Completed(1), func(int) intFuture { return nil })
	value, _ := wantPanic(t, composed)
	assert.Equal(t, "future: Compose: the future from fn is nil", value)
	wantPanic(t, future.Failed[int](errBoom).RecoverWith(func(error) intFuture { return nil }))
}

func TestQueryExitsAbnormally(t *testing.T) {
	for start, query := range queries {
		for name, exit := range exits {
			bubble(t, start+"/"+name, func(t *testing.T) {
				logs := testkit.CaptureLogs(t)
				var given context.Context
				f := query(t.Context(), func(ctx context.Context) (int, error) { given = ctx; exit(); return 1, nil })
				synctest.Wait()
				wantPanic(t, f)
				assert.Equal(t, 1, logs.Panics())
				assert.Error(t, given.Err())
			})
		}
	}
}

// requestHandler adds to each line what its context knows of the request.
type requestHandler struct{ slog.Handler }

func (h requestHandler) Handle(ctx context.Context, r slog.Record) error {
	r.Add("request", ctx.Value(key("request")))
	return h.Handler.Handle(ctx, r)
}

func TestLatePanicIsLoggedWithItsContext(t *testing.T) {
	for name, query := range queries {
		bubble(t, name, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			slog.SetDefault(slog.New(requestHandler{slog.Default().Handler()}))
			f := query(context.WithValue(t.Context(), key("request"), "r-1"), func(ctx context.Context) (int, error) {
				<-ctx.Done()
				explode()
				return 0, nil
			})
			synctest.Wait()
			f.OrTimeout(0)
			synctest.Wait()
			wantErr(t, future.ErrTimeout, f)
			assert.Equal(t, 1, logs.Panics())
			assert.Contains(t, logs.String(), `"request":"r-1"`)
			assert.Contains(t, logs.String(), "explode")
		})
	}
}

func TestPanickingExecutorFailsTheFuture(t *testing.T) {
	testkit.CaptureLogs(t)
	broken := executorFunc(func(context.Context, func(context.Context)) error { panic("bang") })
	wantPanic(t, future.GoOn(t.Context(), broken, one))
	stage := future.ThenOn(t.Context(), broken, future.Completed(1), incCtx)
	<-stage.Done()
	wantPanic(t, stage)
}
