package breaker_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/admission/breaker"
)

func TestSlowCall(t *testing.T) {
	cfg := breaker.Config{SlowCall: time.Second}
	for name, look := range map[string]func(*breaker.Breaker) bool{
		"State": func(b *breaker.Breaker) bool { return b.State() == breaker.Open },
		"Do":    func(b *breaker.Breaker) bool { return call(b, 1, context.Canceled) != context.Canceled }, //nolint:errorlint // the very error
	} {
		bubble(t, "calls that hang open it, as seen by "+name, func(t *testing.T) {
			b := breaker.New(cfg)
			for range 20 {
				defer begin(b)(nil)
			}
			time.Sleep(time.Second - 1)
			assert.False(t, look(b))
			time.Sleep(time.Nanosecond)
			assert.True(t, look(b))
		})
	}
	bubble(t, "calls whose clients leave open it", func(t *testing.T) {
		b := breaker.New(cfg)
		for range 20 {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(2*time.Second, cancel)
			_, _ = breaker.Do(ctx, b, hang)
		}
		assert.Equal(t, breaker.Stats{State: breaker.Open, Calls: 20, Slow: 20, Opened: 1}, b.Stats())
	})
	for err, failures := range map[error]int{nil: 0, context.Canceled: 0, errDown: 1} {
		bubble(t, "counts once", func(t *testing.T) {
			b := breaker.New(cfg)
			end := begin(b)
			time.Sleep(time.Minute)
			assert.Equal(t, breaker.Stats{Calls: 1, Slow: 1}, b.Stats())
			end(err)
			assert.Equal(t, breaker.Stats{Calls: 1, Slow: 1, Failures: failures}, b.Stats())
		})
	}
	bubble(t, "a failure counts after the slow call has left the window", func(t *testing.T) {
		b := breaker.New(cfg)
		end := begin(b)
		time.Sleep(time.Minute)
		_ = call(b, 100, nil)
		end(errDown)
		assert.Equal(t, breaker.Stats{Calls: 100, Failures: 1}, b.Stats())
	})
}
