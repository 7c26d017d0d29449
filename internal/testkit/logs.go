package testkit

import (
	"log"
	"log/slog"
	"strings"
	"sync"
	"testing"
)

// Logs is a writer that keeps what is written to it, from any goroutine.
type Logs struct {
	mu   sync.Mutex
	text strings.Builder
}

// CaptureLogs sends slog's default logger to the result, as JSON lines, until
// the test ends. The test must not be parallel.
func CaptureLogs(t testing.TB) *Logs {
	logs := new(Logs)
	logger, writer, flags := slog.Default(), log.Writer(), log.Flags()
	slog.SetDefault(slog.New(slog.NewJSONHandler(logs, &slog.HandlerOptions{Level: slog.LevelDebug})))
	t.Cleanup(func() {
		slog.SetDefault(logger)
		// SetDefault redirected package log, and does not undo that.
		log.SetOutput(writer)
		log.SetFlags(flags)
	})
	return logs
}

func (l *Logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Panics counts the recovered panics that were logged.
func (l *Logs) Panics() int { return strings.Count(l.String(), "asynckit: recovered a panic") }
