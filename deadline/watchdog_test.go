package deadline_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/internal/testkit"
)

// stuckInTheLedger ignores its context.
func stuckInTheLedger(ctx context.Context, dog *deadline.Watchdog, d time.Duration) {
	defer dog.Watch(ctx, "ledger", time.Second)()
	time.Sleep(d)
}

type brokenWriter struct{}

func (brokenWriter) Write([]byte) (int, error) { panic("broken") }

func TestWatchdog(t *testing.T) {
	dumps := func(logs *testkit.Logs) int { return strings.Count(logs.String(), "watched work overran") }

	bubble(t, "is silent for work in time", func(t *testing.T) {
		logs, dog := testkit.CaptureLogs(t), deadline.NewWatchdog(deadline.WatchdogConfig{})
		stuckInTheLedger(t.Context(), dog, ms)
		stop := dog.Watch(t.Context(), "unlimited", 0)
		time.Sleep(time.Hour)
		stop()
		assert.Empty(t, logs.String())
	})

	bubble(t, "dumps a crowd once, grouped", func(t *testing.T) {
		logs, dog := testkit.CaptureLogs(t), deadline.NewWatchdog(deadline.WatchdogConfig{})
		for range 37 {
			go stuckInTheLedger(timeout(t, ms), dog, 2*time.Second)
		}
		time.Sleep(58 * time.Second)
		assert.Regexp(t, `"name":"ledger".*"skipped":0.*\\n37 @ `, logs.String())
		assert.Equal(t, 1, strings.Count(logs.String(), "deadline_test.stuckInTheLedger"))

		stuckInTheLedger(t.Context(), dog, 2*time.Second) // 58 s after the dump
		assert.Equal(t, 1, dumps(logs))
		stuckInTheLedger(t.Context(), dog, time.Minute)
		assert.Contains(t, logs.String(), `"skipped":37`)
		stuckInTheLedger(t.Context(), dog, time.Minute)
		assert.Equal(t, 3, dumps(logs))
		assert.Equal(t, 2, strings.Count(logs.String(), `"skipped":0`))
	})

	bubble(t, "takes its interval and logger", func(t *testing.T) {
		logs, level := new(testkit.Logs), new(slog.LevelVar)
		logger := slog.New(slog.NewTextHandler(logs, &slog.HandlerOptions{Level: level}))
		dog := deadline.NewWatchdog(deadline.WatchdogConfig{Interval: 3 * time.Second, Logger: logger})
		level.Set(slog.LevelError)
		stuckInTheLedger(t.Context(), dog, 2*time.Second) // costs no turn
		level.Set(slog.LevelWarn)
		for range 3 {
			stuckInTheLedger(t.Context(), dog, 2*time.Second)
		}
		assert.Equal(t, 2, dumps(logs))
	})

	bubble(t, "survives its logger", func(t *testing.T) {
		logs := testkit.CaptureLogs(t)
		dog := deadline.NewWatchdog(deadline.WatchdogConfig{Logger: slog.New(slog.NewTextHandler(brokenWriter{}, nil))})
		stuckInTheLedger(t.Context(), dog, time.Minute)
		assert.Equal(t, 1, logs.Panics())
	})
}
