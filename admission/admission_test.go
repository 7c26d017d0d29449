package admission_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const ms = time.Millisecond

var (
	background = context.Background()
	errWork    = errors.New("the work failed")
)

type allow func() bool

func (f allow) Allow() bool { return f() }

func at(p admission.Priority) context.Context { return admission.WithPriority(background, p) }

func admit(t *testing.T, c *admission.Controller) *admission.Ticket {
	t.Helper()
	ticket, err := c.Admit(background)
	require.NoError(t, err)
	return ticket
}

// A call is an Admit on a goroutine of its own, in a bubble.
type call struct {
	done   chan struct{}
	ticket *admission.Ticket
	err    error
	took   time.Duration
}

// start returns once the call has ended or waits.
func start(ctx context.Context, c *admission.Controller) *call {
	k := &call{done: make(chan struct{})}
	go func() {
		defer close(k.done)
		began := time.Now()
		k.ticket, k.err = c.Admit(ctx)
		k.took = time.Since(began)
	}()
	synctest.Wait()
	return k
}

func (k *call) waiting() bool {
	synctest.Wait()
	select {
	case <-k.done:
		return false
	default:
		return true
	}
}

func (k *call) wait() error {
	<-k.done
	return k.err
}

func (k *call) admitted() bool { return !k.waiting() && k.err == nil }

// refusal checks that err is a refusal for the reason, and returns a copy of it.
func refusal(t *testing.T, err, reason error) admission.RefusedError {
	t.Helper()
	require.ErrorIs(t, err, reason)
	require.NotErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, context.Canceled)
	refused, ok := errors.AsType[*admission.RefusedError](err)
	require.True(t, ok)
	return *refused
}

func TestImpossibleSettingsPanic(t *testing.T) {
	assert.PanicsWithValue(t, "admission: Config.FixedLimit must be at least 0, got -1", func() {
		admission.New(admission.Config{FixedLimit: -1})
	})
	assert.PanicsWithValue(t, "admission: Middleware: next is nil", func() {
		admission.New(admission.Config{}).Middleware(nil)
	})
}

func TestPriorityString(t *testing.T) {
	all := []admission.Priority{-9, admission.Low, admission.Normal, admission.High, admission.Critical, 9}
	assert.Equal(t, "[low low normal high critical critical]", fmt.Sprint(all))
}

func TestNoWaiting(t *testing.T) {
	for _, cfg := range []admission.Config{{MaxWait: -1}, {MaxQueue: -1}, {MaxWait: -1, MaxQueue: 5}} {
		cfg.Name, cfg.FixedLimit = "api", 2
		c := admission.New(cfg)
		first := admit(t, c)
		admit(t, c)
		ticket, err := c.Admit(at(admission.Critical))
		assert.Nil(t, ticket)
		refused := refusal(t, err, admission.ErrOverloaded)
		assert.Equal(t, "api", refused.Name)
		assert.Positive(t, refused.RetryAfter())
		assert.NotErrorIs(t, err, fault.ErrRateLimited)
		assert.Equal(t, admission.Stats{Name: "api", Limit: 2, InFlight: 2, Rejected: 1}, c.Stats())
		first.Release()
		admit(t, c)
	}
}

func TestOnlyTheFirstEndingCounts(t *testing.T) {
	c := admission.New(admission.Config{})
	first := admit(t, c)
	first.Release()
	admit(t, c)
	first.Release()
	first.Fail(errWork)
	for _, none := range []*admission.Ticket{nil, {}} {
		none.Release()
		none.Fail(errWork)
	}
	assert.Equal(t, 1, c.Stats().InFlight)
}

func TestDeadContextTakesNothing(t *testing.T) {
	c := admission.New(admission.Config{Rate: allow(func() bool {
		t.Error("the rate was asked")
		return true
	})})
	ctx, cancel := context.WithCancelCause(background)
	cancel(errWork)
	ticket, err := c.Admit(ctx)
	assert.Nil(t, ticket)
	assert.ErrorIs(t, err, context.Canceled)
	assert.ErrorIs(t, err, errWork)
	assert.Equal(t, admission.Stats{Limit: 100_000}, c.Stats())
}

func TestRate(t *testing.T) {
	var c *admission.Controller
	tokens := 1
	c = admission.New(admission.Config{Rate: allow(func() bool {
		c.Stats() // would deadlock under the lock
		tokens--
		return tokens >= 0
	})})
	admit(t, c).Release()
	_, err := c.Admit(at(admission.Critical))
	refused := refusal(t, err, admission.ErrOverloaded)
	assert.Positive(t, refused.RetryAfter())
	assert.ErrorIs(t, err, fault.ErrRateLimited)
	assert.Equal(t, -1, tokens)
	assert.Zero(t, c.Stats().InFlight)
	assert.EqualValues(t, 1, c.Stats().Rejected)

	require.NoError(t, c.Close(background))
	_, err = c.Admit(background)
	refusal(t, err, admission.ErrClosed)
}

func TestStatsOfWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := admission.New(admission.Config{FixedLimit: 1, MaxWait: math.MaxInt64})
		held := admit(t, c)
		low := start(at(admission.Low), c)
		time.Sleep(30 * ms)
		high := start(at(admission.High), c)
		time.Sleep(10 * ms)
		assert.Equal(t, admission.Stats{Limit: 1, InFlight: 1, Waiting: 2, OldestWait: 40 * ms}, c.Stats())

		held.Release()
		require.NoError(t, high.wait())
		assert.Equal(t, admission.Stats{
			Limit: 1, InFlight: 1, Waiting: 1, OldestWait: 40 * ms, Latency: 40 * ms, Waits: 1, WaitTime: 10 * ms,
		}, c.Stats())

		time.Sleep(1000 * time.Hour)
		high.ticket.Release()
		require.NoError(t, low.wait())
		assert.Zero(t, c.Stats().OldestWait)
	})
}

func TestClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := admission.New(admission.Config{Name: "api", FixedLimit: 2})
		first, second := admit(t, c), admit(t, c)
		waiter := start(background, c)

		ctx, cancel := context.WithTimeout(background, 10*ms)
		defer cancel()
		err := c.Close(ctx)
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.ErrorContains(t, err, `admission "api": close gave up with 2 unfinished`)
		assert.Equal(t, "api", refusal(t, waiter.wait(), admission.ErrClosed).Name)
		assert.Zero(t, waiter.took)

		closed := make(chan error, 2)
		for range cap(closed) {
			go func() { closed <- c.Close(background) }()
		}
		first.Release()
		_, err = c.Admit(background)
		refusal(t, err, admission.ErrClosed)
		synctest.Wait()
		assert.Empty(t, closed)
		second.Fail(errWork)
		assert.NoError(t, <-closed)
		assert.NoError(t, <-closed)
		assert.NoError(t, c.Close(ctx), "nothing is unfinished, so a dead context does not matter")
	})
}

func TestIdleControllerOutlivesABubble(t *testing.T) {
	c := admission.New(admission.Config{FixedLimit: 1})
	for range 2 {
		synctest.Test(t, func(t *testing.T) {
			held := admit(t, c)
			next := start(background, c)
			held.Release()
			require.NoError(t, next.wait())
			next.ticket.Release()
		})
		admit(t, c).Release()
	}
}

func TestAllocations(t *testing.T) {
	c := admission.New(admission.Config{})
	ctx, cancel := context.WithCancel(at(admission.High))
	defer cancel()
	testkit.Allocs(t, 0, func() {
		ticket, _ := c.Admit(ctx)
		defer ticket.Release()
		ticket.Fail(errWork)
	})

	full := admission.New(admission.Config{FixedLimit: 1, MaxWait: -1})
	admit(t, full)
	testkit.Allocs(t, 0, func() { _, _ = full.Admit(ctx) })
}

func BenchmarkAdmit(b *testing.B) {
	c := admission.New(admission.Config{})
	b.ReportAllocs()
	for range b.N {
		ticket, _ := c.Admit(background)
		ticket.Release()
	}
}

func BenchmarkAdmitQueued(b *testing.B) {
	c := admission.New(admission.Config{FixedLimit: 1})
	b.ReportAllocs()
	b.SetParallelism(8)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			ticket, _ := c.Admit(background)
			ticket.Release()
		}
	})
}
