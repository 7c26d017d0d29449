package mdc

import (
	"context"
	"log"
	"log/slog"
	"reflect"
	"runtime"
)

// A loopBreaker makes it safe to wrap slog's built-in handler and install the
// result as the default.
//
// The built-in handler writes through package log, and slog.SetDefault points
// package log at the new default. So each line comes round a second time, with
// log's lock held, and would wait for that lock for ever. A loopBreaker writes
// such a line to where log pointed before. Swapping in a TextHandler would be
// simpler, but would lose the attributes and level that the built-in one has.
type loopBreaker struct {
	slog.Handler
	out *log.Logger
}

func breakLoop(next slog.Handler) slog.Handler {
	if reflect.TypeOf(next).String() != "*slog.defaultHandler" {
		return next
	}
	// The caller's file is no longer known by the time a line comes round.
	return loopBreaker{next, log.New(log.Writer(), "", log.Flags()&^(log.Lshortfile|log.Llongfile))}
}

func (h loopBreaker) Handle(ctx context.Context, r slog.Record) error {
	if calledByLog() {
		return h.out.Output(0, r.Message)
	}
	return h.Handler.Handle(ctx, r)
}

func (h loopBreaker) WithAttrs(attrs []slog.Attr) slog.Handler {
	return loopBreaker{h.Handler.WithAttrs(attrs), h.out}
}

func (h loopBreaker) WithGroup(name string) slog.Handler {
	return loopBreaker{h.Handler.WithGroup(name), h.out}
}

// calledByLog reports whether the writer that slog gives package log is on the stack.
func calledByLog() bool {
	var pcs [32]uintptr
	frames := runtime.CallersFrames(pcs[:runtime.Callers(3, pcs[:])])
	for {
		frame, more := frames.Next()
		if frame.Function == "log/slog.(*handlerWriter).Write" {
			return true
		}
		if !more {
			return false
		}
	}
}
