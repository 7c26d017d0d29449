package admission_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
)

// occupied returns a controller whose one place is taken, and which has seen one
// request of the given latency, unless that is 0.
func occupied(t *testing.T, cfg admission.Config, latency time.Duration) (*admission.Controller, *admission.Ticket) {
	cfg.FixedLimit = 1
	c := admission.New(cfg)
	if latency > 0 {
		first := admit(t, c)
		time.Sleep(latency)
		first.Release()
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithCancel(background)
		cancel()
		_ = c.Close(ctx) // only to send the waiters away
	})
	return c, admit(t, c)
}

// served checks that releasing held admits the calls one by one, in this order.
// It fails each at once, so that the latency stays as it is.
func served(t *testing.T, held *admission.Ticket, calls ...*call) {
	t.Helper()
	for i, k := range calls {
		require.True(t, k.waiting(), "call %d is early", i)
		held.Fail(errWork)
		require.True(t, k.admitted(), "call %d is late", i)
		held = k.ticket
	}
}

func TestPriorityThenArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{}, 0)
		low, lower := start(at(admission.Low), c), start(at(-100), c)
		normal, unset := start(at(admission.Normal), c), start(background, c)
		high := start(at(admission.High), c)
		critical, higher := start(at(admission.Critical), c), start(at(100), c)
		served(t, held, critical, higher, high, normal, unset, low, lower)
	})
}

func TestFullQueueDisplacesTheLowest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{MaxQueue: 3}, 0)
		normal, oldLow, newLow := start(background, c), start(at(admission.Low), c), start(at(admission.Low), c)
		refusal(t, start(at(admission.Low), c).wait(), admission.ErrOverloaded)
		critical := start(at(admission.Critical), c)
		refusal(t, newLow.wait(), admission.ErrOverloaded)
		assert.Zero(t, newLow.took)
		assert.Equal(t, 3, c.Stats().Waiting)
		assert.EqualValues(t, 2, c.Stats().Rejected)
		served(t, held, critical, normal, oldLow)
	})
}

func TestDefaultQueueIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := occupied(t, admission.Config{}, 0)
		for range 1030 {
			go func() { _, _ = c.Admit(background) }()
		}
		synctest.Wait()
		assert.Equal(t, 1024, c.Stats().Waiting)
		assert.EqualValues(t, 6, c.Stats().Rejected)
	})
}

func TestHowLongARequestWaits(t *testing.T) {
	for _, tc := range []struct{ maxWait, latency, want time.Duration }{
		{0, 0, time.Second},
		{0, 20 * ms, time.Second},
		{0, 400 * ms, 4 * time.Second},
		{0, time.Hour, 30 * time.Second},
		{50 * ms, time.Second, 50 * ms},
		{time.Hour, 20 * ms, time.Hour},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, _ := occupied(t, admission.Config{MaxWait: tc.maxWait}, tc.latency)
			k := start(background, c)
			refusal(t, k.wait(), admission.ErrOverloaded)
			assert.Equal(t, tc.want, k.took)
			s := c.Stats()
			assert.Equal(t, []any{0, uint64(1), tc.want}, []any{s.Waiting, s.Rejected, s.WaitTime})
		})
	}
}

func TestContextEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{}, 20*ms)
		ctx, cancel := context.WithTimeout(background, 300*ms)
		defer cancel()
		assert.ErrorIs(t, start(ctx, c).wait(), context.DeadlineExceeded)

		time.Sleep(time.Second)
		ctx, cancel = context.WithCancel(background)
		head, behind := start(ctx, c), start(background, c)
		cancel()
		assert.ErrorIs(t, head.wait(), context.Canceled)
		assert.Zero(t, c.Stats().Rejected)
		served(t, held, behind)
	})
}

func TestStandingQueueServesTheNewestAndDisplacesTheOldest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{MaxQueue: 3}, 20*ms)
		first, second, third := start(background, c), start(background, c), start(background, c)
		time.Sleep(300 * ms)
		high := start(at(admission.High), c)
		refusal(t, first.wait(), admission.ErrOverloaded)
		served(t, held, high, third, second)
	})
}

// stand keeps a request in c's queue for d, which must be a multiple of 500 ms.
func stand(c *admission.Controller, d time.Duration) {
	for range d / (500 * ms) {
		ctx, cancel := context.WithCancel(at(admission.High))
		k := start(ctx, c)
		time.Sleep(500 * ms)
		cancel()
		_ = k.wait()
	}
}

func TestLastingOverloadRefusesQuickly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := occupied(t, admission.Config{}, 20*ms)
		waits := func(p admission.Priority) time.Duration {
			k := start(at(p), c)
			refusal(t, k.wait(), admission.ErrOverloaded)
			return k.took
		}
		stand(c, 10*time.Second)
		time.Sleep(50 * ms)
		assert.Equal(t, 20*ms, waits(admission.Normal), "a moment's lull does not end an overload")
		assert.Equal(t, time.Second, waits(admission.High))
		time.Sleep(500 * ms)
		assert.Equal(t, time.Second, waits(admission.Normal), "a longer one does, however long it lasted")
	})
}

func TestMaxWaitHoldsInAnOverload(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, _ := occupied(t, admission.Config{MaxWait: 700 * ms}, 20*ms)
		stand(c, 3*time.Second)
		k := start(background, c)
		refusal(t, k.wait(), admission.ErrOverloaded)
		assert.Equal(t, 700*ms, k.took)
	})
}

func TestOverloadRefusesWhatCannotFinishInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, held := occupied(t, admission.Config{}, 20*ms)
		ctx, cancel := context.WithTimeout(at(admission.High), 500*ms)
		defer cancel()
		hurried, patient := start(ctx, c), start(background, c)
		refusal(t, hurried.wait(), admission.ErrOverloaded)
		assert.Equal(t, 460*ms, hurried.took)

		// A slower request shortens what is useful, and the waiter learns that at its turn.
		ctx, cancel = context.WithTimeout(at(admission.High), 100*ms)
		defer cancel()
		hurried = start(ctx, c)
		time.Sleep(50 * ms)
		held.Release()
		refusal(t, hurried.wait(), admission.ErrOverloaded)
		assert.True(t, patient.admitted())
	})
}

func TestRetryAfterReflectsTheLoad(t *testing.T) {
	retryAfter := func(queued int, lasted time.Duration) (d time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			c, _ := occupied(t, admission.Config{MaxQueue: queued, MaxWait: time.Hour}, 100*ms)
			for range queued {
				start(background, c)
			}
			time.Sleep(lasted)
			refused := refusal(t, start(background, c).wait(), admission.ErrOverloaded)
			d = refused.RetryAfter()
		})
		return d
	}
	assert.Equal(t, 200*ms, retryAfter(1, 0))
	assert.Equal(t, 2100*ms, retryAfter(20, 0))
	assert.Equal(t, 2200*ms, retryAfter(1, 8*time.Second))
	assert.Equal(t, 10200*ms, retryAfter(1, 30*time.Minute))
}
