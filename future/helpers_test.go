package future_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/future"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	intFuture  = *future.Future[int]
	intPromise = *future.Promise[int]
	key        string
)

var errBoom, errOther = errors.New("boom"), errors.New("other")

func pending() (intPromise, intFuture) {
	p := future.NewPromise[int]()
	return p, p.Future()
}

func inc(v int) (int, error)                       { return v + 1, nil }
func incCtx(_ context.Context, v int) (int, error) { return v + 1, nil }
func add(a, b int) (int, error)                    { return a + b, nil }
func one(context.Context) (int, error)             { return 1, nil }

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

func errOf[T any](f *future.Future[T]) error {
	_, err := f.Result()
	return err
}

func wantValue[T any](t *testing.T, want T, f *future.Future[T]) {
	t.Helper()
	v, err := f.Result()
	assert.NoError(t, err)
	assert.Equal(t, want, v)
}

// wantErr checks for that very error, not a wrapped one.
func wantErr[T any](t *testing.T, want error, f *future.Future[T]) {
	t.Helper()
	v, err := f.Result()
	assert.True(t, err == want, "got %v, want %v", err, want) //nolint:errorlint // identity is the point
	assert.Zero(t, v)
}

func wantPanic[T any](t *testing.T, f *future.Future[T]) (value any, stack string) {
	t.Helper()
	p, ok := errors.AsType[*future.PanicError](errOf(f))
	if !ok {
		t.Fatalf("got %v, want a PanicError", errOf(f))
	}
	return p.Value, string(p.Stack)
}

// hang returns work that waits for its context, and where it records the cause.
func hang() (func(context.Context) (int, error), *error) {
	cause := new(error)
	return func(ctx context.Context) (int, error) {
		<-ctx.Done()
		*cause = context.Cause(ctx)
		return 0, ctx.Err()
	}, cause
}

type executorFunc func(context.Context, func(context.Context)) error

func (f executorFunc) Submit(ctx context.Context, task func(context.Context)) error {
	return f(ctx, task)
}

// spawn gives each task a goroutine.
var spawn = executorFunc(func(ctx context.Context, task func(context.Context)) error {
	go task(context.WithoutCancel(ctx))
	return nil
})

// then adapts a stage of another type, and lets a test call in from inside it.
func then[T any](f *future.Future[T], call func(), value func(T) int) intFuture {
	return future.Then(f, func(v T) (int, error) { call(); return value(v), nil })
}

// An operator makes a stage of one source. Each passes the source's result on,
// and calls call from its function, if that runs.
type operator struct {
	name               string
	onValue, onFailure bool // when its function runs
	apply              func(f intFuture, call func()) intFuture
}

var operators = []operator{
	{"Then", true, false, func(f intFuture, call func()) intFuture {
		return future.Then(f, func(v int) (int, error) { call(); return v, nil })
	}},
	{"ThenOn", true, false, func(f intFuture, call func()) intFuture {
		return future.ThenOn(context.Background(), future.Inline{}, f, func(_ context.Context, v int) (int, error) { call(); return v, nil })
	}},
	{"Compose", true, false, func(f intFuture, call func()) intFuture {
		return future.Compose(f, func(v int) intFuture { call(); return future.Completed(v) })
	}},
	{"Handle", true, true, func(f intFuture, call func()) intFuture {
		return future.Handle(f, func(v int, err error) (int, error) { call(); return v, err })
	}},
	{"Recover", false, true, func(f intFuture, call func()) intFuture {
		return f.Recover(func(err error) (int, error) { call(); return 0, err })
	}},
	{"RecoverWith", false, true, func(f intFuture, call func()) intFuture {
		return f.RecoverWith(func(err error) intFuture { call(); return future.Failed[int](err) })
	}},
	{"WhenComplete", true, true, func(f intFuture, call func()) intFuture {
		return f.WhenComplete(func(int, error) { call() })
	}},
	{"OrTimeout", false, false, func(f intFuture, _ func()) intFuture { return f.OrTimeout(time.Hour) }},
	{"CompleteOnTimeout", false, false, func(f intFuture, _ func()) intFuture { return f.CompleteOnTimeout(-1, time.Hour) }},
	{"Shield", false, false, func(f intFuture, _ func()) intFuture { return f.Shield() }},
	{"Race", false, false, func(f intFuture, _ func()) intFuture { return future.Race(f, f) }},
	{"Combine", true, false, func(f intFuture, call func()) intFuture {
		return future.Combine(f, f, func(v, _ int) (int, error) { call(); return v, nil })
	}},
	{"All", true, false, func(f intFuture, call func()) intFuture {
		return then(future.All(f, f), call, func(vs []int) int { return vs[1] })
	}},
	{"WhenAll", true, false, func(f intFuture, call func()) intFuture {
		return then(future.WhenAll(f, f), call, func(struct{}) int { v, _ := f.Result(); return v })
	}},
	{"AllSettled", true, true, func(f intFuture, call func()) intFuture {
		return future.Then(future.AllSettled(f, f), func(rs []future.Result[int]) (int, error) { call(); return rs[1].Value, rs[1].Err })
	}},
	{"Any", false, true, func(f intFuture, call func()) intFuture {
		return future.Any(f, f).Recover(func(err error) (int, error) {
			call()
			return 0, err.(interface{ Unwrap() []error }).Unwrap()[1]
		})
	}},
}

func times(yes bool) int {
	if yes {
		return 1
	}
	return 0
}
