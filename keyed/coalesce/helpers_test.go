package coalesce_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	bg      = context.Background()
	errBoom = errors.New("boom")
)

type valueKey struct{}

// A caller is a call in the background, which has got as far as it can.
type caller[T any] struct {
	leave context.CancelFunc
	done  chan struct{}
	value T
	err   error
}

func start[T any](ctx context.Context, call func(context.Context) (T, error)) *caller[T] {
	ctx, cancel := context.WithCancel(ctx)
	c := &caller[T]{done: make(chan struct{}), leave: func() { cancel(); synctest.Wait() }}
	go func() {
		defer close(c.done)
		c.value, c.err = call(ctx)
	}()
	synctest.Wait()
	return c
}

func closing(ctx context.Context, closer interface{ Close(context.Context) error }) *caller[bool] {
	return start(ctx, func(ctx context.Context) (bool, error) { return true, closer.Close(ctx) })
}

func (c *caller[T]) waiting() bool {
	synctest.Wait()
	select {
	case <-c.done:
		return false
	default:
		return true
	}
}

func (c *caller[T]) got(t *testing.T, want T) {
	t.Helper()
	require.False(t, c.waiting())
	require.NoError(t, c.err)
	require.Equal(t, want, c.value)
}

func (c *caller[T]) failed(t *testing.T, want error) {
	t.Helper()
	require.False(t, c.waiting())
	require.ErrorIs(t, c.err, want)
}

// A gate holds up work, whatever its context says, until the test lets it return.
type gate struct {
	ctx  context.Context
	keys []int
	open chan error
}

func (g *gate) release(err error) { g.open <- err; synctest.Wait() }

// gates records the calls that reach a backend. Read it after synctest.Wait.
type gates struct{ calls chan *gate }

func newGates() gates { return gates{make(chan *gate, 100)} }

func (gs gates) enter(ctx context.Context, keys ...int) error {
	g := &gate{ctx, keys, make(chan error)}
	gs.calls <- g
	return <-g.open
}

// next returns the oldest call that the test has not yet seen.
func (gs gates) next(t *testing.T, keys ...int) *gate {
	t.Helper()
	synctest.Wait()
	require.NotEmpty(t, gs.calls)
	g := <-gs.calls
	require.ElementsMatch(t, keys, g.keys)
	return g
}

func (gs gates) none(t *testing.T) {
	t.Helper()
	synctest.Wait()
	require.Empty(t, gs.calls)
}
