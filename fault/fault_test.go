package fault_test

import (
	"context"
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestAbnormalExits(t *testing.T) {
	for text, exit := range map[string]func(){
		"panic: boom":                      func() { panic("boom") },
		"panic: context deadline exceeded": func() { panic(context.DeadlineExceeded) },
		"panic: runtime.Goexit was called": runtime.Goexit,
	} {
		t.Run(text, func(t *testing.T) {
			logs := testkit.CaptureLogs(t)
			var got []error
			testkit.Race(func() {
				fault.Call(t.Context(), "test",
					func(context.Context) (int, error) { exit(); return 1, nil },
					func(_ int, err error) { got = append(got, err) })
			}, func() { fault.Contain(t.Context(), "test", exit) })

			require.Len(t, got, 1)
			var p *fault.PanicError
			require.ErrorAs(t, got[0], &p)
			assert.EqualError(t, p, text)
			assert.Contains(t, string(p.Stack), "TestAbnormalExits")
			assert.False(t, fault.IsTimeout(p))
			assert.Equal(t, 2, logs.Panics())
		})
	}
}

func TestReturnIsNotLogged(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	sum := 0
	fault.Call(t.Context(), "test", func(context.Context) (int, error) { return 2, nil }, func(v int, _ error) { sum += v })
	fault.Contain(t.Context(), "test", func() { sum++ })
	assert.Equal(t, 3, sum)
	assert.Empty(t, logs.String())
}

func TestRefusal(t *testing.T) {
	full := errors.New("full")
	err := &fault.RefusedError{Name: "db", Reason: full, Delay: time.Second}
	assert.ErrorIs(t, err, full)
	assert.EqualError(t, err, `full ("db")`)
	assert.Equal(t, time.Second, err.RetryAfter())
	assert.EqualError(t, new(fault.RefusedError), "refused")
}

func TestContextErr(t *testing.T) {
	assert.NoError(t, fault.ContextErr(t.Context()))
	own := errors.New("own")
	canceled := func(cause error) error {
		ctx, cancel := context.WithCancelCause(t.Context())
		cancel(cause)
		return fault.ContextErr(ctx)
	}
	assert.Equal(t, context.Canceled, canceled(nil))
	assert.EqualError(t, canceled(fault.Canceled("gone")), "gone")
	assert.ErrorIs(t, canceled(own), own)
	assert.ErrorIs(t, canceled(own), context.Canceled)
	assert.NotErrorIs(t, canceled(&fault.RefusedError{Name: "sibling", Reason: own}), own)
	assert.ErrorIs(t, canceled(&fault.RefusedError{Name: "sibling", Reason: own}), context.Canceled)
	assert.True(t, os.IsTimeout(canceled(fault.Timeout("slow"))))
	assert.NotErrorIs(t, canceled(fault.Timeout("slow")), context.Canceled)

	ctx, cancel := context.WithTimeoutCause(t.Context(), -1, own)
	defer cancel()
	assert.ErrorIs(t, fault.ContextErr(ctx), own)
	assert.ErrorIs(t, fault.ContextErr(ctx), context.DeadlineExceeded)
}

func BenchmarkCall(b *testing.B) {
	fn := func(context.Context) (int, error) { return 1, nil }
	for b.Loop() {
		fault.Call(b.Context(), "benchmark", fn, func(int, error) {})
	}
}
