package mdc

import (
	"cmp"
	"context"
	"log"
	"log/slog"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// A loopBreaker makes it safe to wrap slog's built-in handler and install the
// result as the default.
//
// The built-in handler writes through package log, and slog.SetDefault points
// package log at the new default. So each line comes round a second time, with
// log's lock held, and would wait for that lock for ever. A loopBreaker writes
// such a line to where log pointed before. Swapping in a TextHandler would be
// simpler, but would lose the attributes and level that the built-in one has.
//
// The way round doubles the cost of a line and changes nothing in it. So if the
// default is this very handler, it points package log back, which is how
// slog.SetDefault leaves it for the built-in handler itself.
type loopBreaker struct {
	slog.Handler
	*loop
}

// A loop is shared by the handlers that derive from one loopBreaker.
type loop struct {
	out      *log.Logger
	undoing  sync.Mutex
	inFlight atomic.Int32 // lines that the built-in handler is writing
	sites    sync.Map     // from a record's PC to whether that call goes through package log
}

func breakLoop(next slog.Handler) slog.Handler {
	if reflect.TypeOf(next).String() != "*slog.defaultHandler" {
		return next
	}
	// The caller's file is no longer known by the time a line comes round.
	return loopBreaker{next, &loop{out: log.New(log.Writer(), "", log.Flags()&^(log.Lshortfile|log.Llongfile))}}
}

func (h loopBreaker) Handle(ctx context.Context, r slog.Record) error {
	if h.fromLog(&r) {
		return h.out.Output(0, r.Message)
	}
	if reflect.TypeOf(log.Writer()) == redirected {
		h.undoRedirect()
	}
	h.inFlight.Add(1)
	defer h.inFlight.Add(-1)
	return h.Handler.Handle(ctx, r)
}

// redirected is the type of the writer that slog.SetDefault gives package log.
var redirected = reflect.TypeOf(slog.NewLogLogger(slog.DiscardHandler, 0).Writer())

// undoRedirect points package log at l.out, unless another handler is the default
// or lies on the way, and may want to see the lines of package log.
func (l *loop) undoRedirect() {
	outer, ok := slog.Default().Handler().(*handler)
	if !ok {
		return
	}
	if inner, ok := outer.next.(loopBreaker); !ok || inner.loop != l || reflect.TypeOf(l.out.Writer()) == redirected {
		return
	}
	// Other lines wait here until the writer has changed. So none of them gets the
	// time from these flags, and then comes round to get it again.
	l.undoing.Lock()
	defer l.undoing.Unlock()
	log.SetFlags(cmp.Or(log.Flags(), l.out.Flags()))
	log.SetOutput(l.out.Writer())
}

// fromLog reports whether r has come through package log, whose lock is then held.
// The stack always tells, but reading it costs ten times as much as a line.
func (l *loop) fromLog(r *slog.Record) bool {
	if r.PC == 0 { // as package log leaves it, unless it was told to print files
		return l.inFlight.Load() > 0 && r.NumAttrs() == 0 && startsWithLevel(r.Message) || calledByLog()
	}
	known, ok := l.sites.Load(r.PC)
	if !ok {
		known = calledByLog()
		l.sites.Store(r.PC, known)
	}
	return known.(bool)
}

// startsWithLevel reports whether line begins as those of the built-in handler do.
func startsWithLevel(line string) bool {
	return slices.ContainsFunc([]string{"INFO", "WARN", "ERROR", "DEBUG"}, func(level string) bool { return strings.HasPrefix(line, level) })
}

func (h loopBreaker) WithAttrs(attrs []slog.Attr) slog.Handler {
	return loopBreaker{h.Handler.WithAttrs(attrs), h.loop}
}

func (h loopBreaker) WithGroup(name string) slog.Handler {
	return loopBreaker{h.Handler.WithGroup(name), h.loop}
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
