package kafka

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

// manyKeys makes n records of partition 0, whose keys are their offsets modulo keys.
func manyKeys(n, keys int) []*kgo.Record {
	rs := make([]*kgo.Record, n)
	for i := range rs {
		rs[i] = &kgo.Record{Topic: "t", Offset: int64(i), Key: []byte(strconv.Itoa(i % keys))}
	}
	return rs
}

// exhausted is the error of a handler whose own retries have given up.
func exhausted(ctx context.Context) error {
	_, err := retry.Do(ctx, retry.Policy{Base: -1}, func(context.Context) (int, error) { return 0, errBoom })
	return err
}

func TestAnOutageCostsOnlyTimeAndFewCalls(t *testing.T) {
	const n = 20_000
	for _, test := range []struct {
		keys, batch int
		fail        func(context.Context) error
	}{
		{n, 1, func(context.Context) error { return errBoom }},
		{5, 1, exhausted},
		{n, 500, exhausted},
		{5, 500, func(context.Context) error { return &breaker.RefusedError{Reason: breaker.ErrOpen, Delay: time.Second} }},
	} {
		logs := testkit.CaptureLogs(t)
		synctest.Test(t, func(t *testing.T) {
			back := time.Now().Add(150 * time.Second)
			cfg := Config{DeadLetter: func(context.Context, *kgo.Record, error) error { return nil }}
			r := newBatchRig(t, cfg, BatchConfig{Size: test.batch}, func(ctx context.Context, _ []*kgo.Record) error {
				if time.Now().Before(back) {
					return test.fail(ctx)
				}
				return nil
			}, 0)
			r.deliver(manyKeys(n, test.keys))
			time.Sleep(30 * time.Second)
			assert.Less(t, r.Stats().Failures, uint64(500))
			time.Sleep(time.Until(back) + maxBackoff + time.Second)
			s := r.Stats()
			assert.Less(t, s.Failures, uint64(800))
			assert.Equal(t, []uint64{n, 0, 0}, []uint64{s.Handled, s.DeadLettered, uint64(s.Failing)})
			assert.NoError(t, r.failure)
			time.Sleep(time.Hour)
		})
		assert.Equal(t, 3, strings.Count(logs.String(), `"level":"ERROR","msg":"kafka: records are failing`), "at once, and each minute")
	}
}

func TestBadRecordsHoldUpNoGoodOnes(t *testing.T) {
	testkit.CaptureLogs(t)
	for _, bad := range []int{64, 600} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t, Config{}, func(_ context.Context, r *kgo.Record) error {
				if r.Offset < int64(bad) {
					return errBoom
				}
				return nil
			}, 0)
			rs := manyKeys(bad+11, bad+11)
			r.deliver(rs[:bad+10])
			time.Sleep(time.Second)
			assert.EqualValues(t, 10, r.Stats().Handled)

			time.Sleep(12 * time.Minute) // until each has been tried
			synctest.Wait()
			r.deliver(rs[bad+10:])
			synctest.Wait()
			s := r.Stats()
			assert.EqualValues(t, 11, s.Handled, "a new record does not wait for the retries' turns")
			assert.Equal(t, []int{0, bad}, []int{s.Running, s.Failing})
		})
	}
}

func TestAttemptsAreCountedWhateverTheHandlerDoesInside(t *testing.T) {
	testkit.CaptureLogs(t)
	synctest.Test(t, func(t *testing.T) {
		var calls, retries atomic.Int64
		policy := retry.Policy{Attempts: 1000, OnRetry: func(context.Context, int, error, time.Duration) { retries.Add(1) }}
		r := newRig(t, Config{Retry: policy}, func(ctx context.Context, _ *kgo.Record) error {
			calls.Add(1)
			return exhausted(ctx)
		}, 0)
		r.fetch(0, 0, "a")
		<-r.stopped.Done()
		assert.Equal(t, []int64{1000, 999}, []int64{calls.Load(), retries.Load()})
	})
}

func TestTheBackoffGrowsToThirtySeconds(t *testing.T) {
	testkit.CaptureLogs(t)
	synctest.Test(t, func(t *testing.T) {
		var longest atomic.Int64
		note := func(_ context.Context, _ int, _ error, wait time.Duration) {
			longest.Store(max(longest.Load(), int64(wait)))
		}
		r := newRig(t, Config{Retry: retry.Policy{OnRetry: note}}, func(context.Context, *kgo.Record) error { return errBoom }, 0)
		r.fetch(0, 0, "a")
		time.Sleep(time.Hour)
		assert.InDelta(t, 27, time.Duration(longest.Load()).Seconds(), 3)
		assert.InDelta(t, 240, r.Stats().Failures, 80)
		r.Consumer.mu.Lock()
		defer r.Consumer.mu.Unlock()
		assert.False(t, r.outage.on(), "one record is no outage")
	})
}

func TestRetryIfGivesARecordUpHoweverItSaysNo(t *testing.T) {
	testkit.CaptureLogs(t)
	for says, exit := range failures {
		bubble(t, Config{Retry: retry.Policy{RetryIf: func(error) bool { return exit() == nil }}}, one, func(t *testing.T, r *rig) {
			r.fetch(0, 0, "a")
			r.refuse(0, errors.New("declined"))
			assert.ErrorContains(t, r.failure, "offset 0: declined", says)
		})
	}
}

func TestOnlyItsOwnRecoveryLetsADeadLetterEndAnOutage(t *testing.T) {
	testkit.CaptureLogs(t)
	for _, deadLetterDown := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			back := time.Now().Add(30 * time.Second)
			r := newRig(t, Config{DeadLetter: func(context.Context, *kgo.Record, error) error {
				if deadLetterDown && time.Now().Before(back) {
					return errBoom
				}
				return nil
			}}, func(_ context.Context, r *kgo.Record) error {
				if deadLetterDown || r.Offset%10 == 0 {
					return retry.Permanent(errBoom)
				}
				return errBoom
			}, 0)
			r.deliver(manyKeys(2000, 2000))
			time.Sleep(29 * time.Second)
			assert.Less(t, r.Stats().Failures, uint64(900))
			if time.Sleep(time.Minute); deadLetterDown {
				assert.EqualValues(t, 2000, r.Stats().DeadLettered)
			}
		})
	}
}
