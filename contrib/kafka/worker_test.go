package kafka

import (
	"context"
	"errors"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/telemetry"
)

var (
	errBoom = errors.New("boom")
	once    = retry.Policy{Attempts: 1}

	// failures are the ways in which a function can fail, by what the error says.
	failures = map[string]func() error{
		"boom":          func() error { return errBoom },
		"panic: kaboom": func() error { panic("kaboom") },
		"Goexit":        func() error { runtime.Goexit(); return nil },
		"canceled":      func() error { return context.Canceled },
	}
)

// backOff lets the wait between two attempts pass.
func backOff() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func TestARetriedRecordKeepsItsKeyWaiting(t *testing.T) {
	testkit.CaptureLogs(t)
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aa")
		r.refuse(0, errBoom)
		backOff()
		r.refuse(0, context.DeadlineExceeded)
		backOff()
		assert.EqualValues(t, 0, r.tick())
		r.succeed(0, 1)
		assert.Equal(t, []int64{0, 0, 0, 1}, r.began)
		assert.EqualValues(t, 2, r.tick())
	})
}

func TestAPanicIsLoggedOnceAndNotRetried(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "a")
		r.exit(0, failures["panic: kaboom"])
		assert.ErrorAs(t, r.failure, new(*PanicError))
		assert.EqualValues(t, 1, r.Stats().Failures)
		assert.Equal(t, 1, logs.Panics())
	})
}

func TestAFailedRecordStopsTheConsumer(t *testing.T) {
	testkit.CaptureLogs(t)
	for says, fail := range failures {
		bubble(t, Config{Retry: once}, one, func(t *testing.T, r *rig) {
			r.fetch(0, 0, "aabbcc")
			r.exit(2, fail)
			require.Error(t, r.stopped.Err(), says)
			assert.ErrorContains(t, r.failure, `kafka: topic "t" partition 0 offset 2: `)
			assert.ErrorContains(t, r.failure, says)

			done := r.revoke(0)
			r.succeed(0)
			assert.Empty(t, done, "offset 4 is running")
			r.succeed(4)
			require.NoError(t, <-done)
			assert.ElementsMatch(t, []int64{0, 2, 4}, r.began, "the key's next record must not start")
			assert.EqualValues(t, 1, r.committed(0))
			assert.Equal(t, []span{{4, 5}}, r.finished(0))
		})
	}
}

func TestDeadLetterFinishesAFailedRecord(t *testing.T) {
	for says, fail := range failures {
		logs := testkit.CaptureLogs(t)
		synctest.Test(t, func(t *testing.T) {
			var cause error
			stored := make(chan error)
			r := newRig(t, Config{Retry: once, DeadLetter: func(_ context.Context, r *kgo.Record, err error) error {
				r.Topic, r.Partition, r.Offset, r.Key = "dead", 9, 1, nil // as producing it does
				cause = err
				return <-stored
			}}, nil, 0)
			r.fetch(0, 0, "aa")
			r.exit(0, fail)
			assert.ErrorContains(t, cause, says)
			assert.Empty(t, r.offsets())
			assert.EqualValues(t, 0, r.tick())

			stored <- nil
			synctest.Wait()
			assert.Equal(t, []int64{1}, r.offsets())
			assert.EqualValues(t, 1, r.tick())
			s := r.Stats()
			assert.Equal(t, []uint64{0, 1}, []uint64{s.Handled, s.DeadLettered})
			assert.Equal(t, 1, s.Bytes)
			assert.NoError(t, r.failure)
		})
		assert.Contains(t, logs.String(), `dead letter","consumer":"g","topic":"t","partition":0,"offset":0`)
	}
}

func TestAFailedDeadLetterStopsTheConsumer(t *testing.T) {
	testkit.CaptureLogs(t)
	for _, first := range failures {
		for says, fail := range failures {
			cfg := Config{Retry: once, DeadLetter: func(context.Context, *kgo.Record, error) error { return fail() }}
			bubble(t, cfg, one, func(t *testing.T, r *rig) {
				r.fetch(0, 3, "aa")
				r.exit(3, first)
				require.Error(t, r.failure)
				assert.Regexp(t, "offset 3: .*; dead letter: .*"+says, r.failure.Error())
				assert.Empty(t, r.offsets())
				assert.EqualValues(t, 3, r.tick())
			})
		}
	}
}

func TestDeadLetterIsRetried(t *testing.T) {
	testkit.CaptureLogs(t)
	answers := make(chan error, 2)
	answers <- errBoom
	answers <- nil
	cfg := Config{DeadLetter: func(context.Context, *kgo.Record, error) error { return <-answers }}
	bubble(t, cfg, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "a")
		r.refuse(0, retry.Permanent(errBoom))
		backOff()
		assert.EqualValues(t, 1, r.tick())
		assert.Empty(t, answers)
	})
}

func TestAHungHandlerIsToldToStopAndNeverOverlapped(t *testing.T) {
	testkit.CaptureLogs(t)
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aa")
		start, hung := time.Now(), r.call(0)
		<-hung.ctx.Done()
		assert.Equal(t, 30*time.Second, time.Since(start))
		time.Sleep(time.Hour)
		assert.Equal(t, []int64{0}, r.offsets())

		r.refuse(0, hung.ctx.Err())
		backOff()
		assert.NoError(t, r.call(0).ctx.Err(), "the next attempt has its own time")
	})
	bubble(t, Config{Timeout: -1}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "a")
		time.Sleep(time.Hour)
		assert.NoError(t, r.call(0).ctx.Err())
	})
}

type brokenPropagator struct{ telemetry.Propagator }

func TestAPropagatorsPanicIsTheRecordsFailure(t *testing.T) {
	testkit.CaptureLogs(t)
	bubble(t, Config{Propagator: brokenPropagator{}}, one, func(t *testing.T, r *rig) {
		r.deliver([]*kgo.Record{{Headers: []kgo.RecordHeader{{Key: "traceparent"}}}})
		synctest.Wait()
		assert.ErrorAs(t, r.failure, new(*PanicError))
		assert.EqualValues(t, 0, r.tick())
	})
}
