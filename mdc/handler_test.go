package mdc_test

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log"
	"log/slog"
	"strings"
	"testing"
	"testing/slogtest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

// plain writes text lines that hold only the message and the attributes.
func plain(w io.Writer) slog.Handler {
	return slog.NewTextHandler(w, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey || a.Key == slog.LevelKey {
			return slog.Attr{}
		}
		return a
	}})
}

func TestSlogtest(t *testing.T) {
	builtin := map[string]func(slog.Handler) slog.Handler{
		"without fields": mdc.NewHandler,
		"with fields": func(h slog.Handler) slog.Handler {
			slog.SetDefault(slog.New(h))
			return mdc.Logger(mdc.With(t.Context(), "request_id", "r")).Handler()
		},
	}
	for name, wrap := range builtin {
		t.Run(name, func(t *testing.T) {
			testkit.CaptureLogs(t)
			var buf bytes.Buffer
			slogtest.Run(t, func(*testing.T) slog.Handler {
				buf.Reset()
				return wrap(slog.NewJSONHandler(&buf, nil))
			}, func(t *testing.T) (line map[string]any) {
				require.NoError(t, json.Unmarshal(buf.Bytes(), &line))
				return line
			})
		})
	}
}

// opaque hides a handler's type, as another wrapper would.
type opaque struct{ slog.Handler }

func (o opaque) WithAttrs(attrs []slog.Attr) slog.Handler { return opaque{o.Handler.WithAttrs(attrs)} }

func TestLines(t *testing.T) {
	type logger = *slog.Logger
	same := func(l logger) logger { return l }
	for _, tt := range []struct {
		name   string
		derive func(logger) logger
		args   []any
		want   string
	}{
		{"plain", same, []any{"x", 0}, "a=1 b=2 x=0"},
		{"the call wins", same, []any{"a", 9}, "b=2 a=9"},
		{"an inline group wins", same, []any{slog.Group("", "b", 9)}, "a=1 b=9"},
		{"With wins", func(l logger) logger { return l.With("a", 9) }, nil, "a=9 b=2"},
		{"group", func(l logger) logger { return l.WithGroup("g") }, []any{"a", 9}, "a=1 b=2 g.a=9"},
		{"groups and attributes", func(l logger) logger {
			return l.With("b", 8).WithGroup("g").With("a", 7).WithGroup("h")
		}, []any{"x", 0}, "b=8 a=1 g.a=7 g.h.x=0"},
		{"a group takes its key", func(l logger) logger { return l.WithGroup("a") }, []any{"x", 0}, "b=2 a.x=0"},
		{"also when filled by With", func(l logger) logger { return l.WithGroup("a").With("x", 0) }, nil, "b=2 a.x=0"},
		{"an empty group does not", func(l logger) logger { return l.WithGroup("a") }, nil, "a=1 b=2"},
		{"nothing added", func(l logger) logger { return slog.New(l.Handler().WithGroup("").WithAttrs(nil)) }, nil, "a=1 b=2"},
		{"wrapped twice", func(l logger) logger { return slog.New(mdc.NewHandler(l.Handler())) }, nil, "a=1 b=2"},
		{"wrapped twice, apart", func(l logger) logger { return slog.New(mdc.NewHandler(opaque{l.Handler()})) }, nil, "a=1 b=2"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var buf bytes.Buffer
			for _, next := range []slog.Handler{plain(&buf), opaque{plain(&buf)}} {
				l, ctx := tt.derive(slog.New(mdc.NewHandler(next))), mdc.With(t.Context(), "a", 1, "b", 2)
				for range 5 {
					l.InfoContext(ctx, "m", tt.args...)
				}
			}
			assert.Equal(t, strings.Repeat("msg=m "+tt.want+"\n", 10), buf.String())
		})
	}
}

func TestEachLineHasItsOwnFields(t *testing.T) {
	var buf bytes.Buffer
	l, ctx := slog.New(mdc.NewHandler(plain(&buf))), mdc.With(t.Context(), "a", 1)
	for range 10 {
		l.InfoContext(ctx, "m")
	}
	buf.Reset()
	l.With("x", 0).InfoContext(ctx, "m")
	l.InfoContext(ctx, "m", "a", 9)
	l.InfoContext(mdc.Without(ctx, "a"), "m")
	l.DebugContext(ctx, "disabled")
	assert.Equal(t, "msg=m x=0 a=1\nmsg=m a=9\nmsg=m\n", buf.String())
}

func TestDerivedLoggersStayApart(t *testing.T) {
	var buf bytes.Buffer
	ctx := mdc.With(t.Context(), "x", 0, "y", 0)
	top := slog.New(mdc.NewHandler(plain(&buf))).With("a", 1, "b", 1, "c", 1)
	nested := top.WithGroup("g").WithGroup("h").WithGroup("i")
	for _, l := range []*slog.Logger{top.With("x", 1), top.With("y", 1), nested.With("x", 1), nested.WithGroup("j"), nested.With("y", 1)} {
		l.InfoContext(ctx, "m")
	}
	assert.Equal(t, "x=1 y=0\ny=1 x=0\nx=0 y=0 g.h.i.x=1\nx=0 y=0\nx=0 y=0 g.h.i.y=1\n",
		strings.ReplaceAll(buf.String(), "msg=m a=1 b=1 c=1 ", ""))
}

type counter struct{ n int }

func (c *counter) LogValue() slog.Value {
	c.n++
	return slog.IntValue(c.n)
}

func TestValuersResolveAsInSlog(t *testing.T) {
	var buf bytes.Buffer
	l := slog.New(mdc.NewHandler(plain(&buf))).WithGroup("g").With("once", new(counter))
	ctx := mdc.With(t.Context(), "each", new(counter))
	for range 10 {
		buf.Reset()
		l.InfoContext(ctx, "m")
	}
	assert.Equal(t, "msg=m each=10 g.once=1\n", buf.String())
}

func TestConcurrentLines(t *testing.T) {
	var logs testkit.Logs
	l := slog.New(mdc.NewHandler(plain(&logs)))
	for range testkit.Rounds {
		ctx := mdc.With(t.Context(), "a", 1)
		thrice := func() {
			for range 3 {
				l.InfoContext(ctx, "m")
			}
		}
		testkit.Race(thrice, thrice)
	}
	assert.Equal(t, strings.Repeat("msg=m a=1\n", 6*testkit.Rounds), logs.String())
}

func TestLogger(t *testing.T) {
	for name, wrap := range map[string]func(slog.Handler) slog.Handler{
		"plain default": func(h slog.Handler) slog.Handler { return h },
		"mdc default":   mdc.NewHandler,
	} {
		t.Run(name, func(t *testing.T) {
			testkit.CaptureLogs(t)
			var buf bytes.Buffer
			slog.SetDefault(slog.New(wrap(plain(&buf))))
			ctx := mdc.With(t.Context(), "a", 1, "b", 1)
			l := mdc.Logger(ctx)
			l.Info("m")
			l.Info("m", "a", 2)
			l.InfoContext(ctx, "m")
			l.InfoContext(mdc.With(t.Context(), "b", 3, "c", 3), "m")
			l.WithGroup("g").Info("m", "x", 0)
			require.NoError(t, l.Handler().Handle(nil, slog.Record{Message: "m"})) //nolint:staticcheck // slog's handlers accept nil
			slog.Info("m")
			assert.Equal(t, " a=1 b=1\n b=1 a=2\n a=1 b=1\n b=3 c=3 a=1\n a=1 b=1 g.x=0\n a=1 b=1\n\n",
				strings.ReplaceAll(buf.String(), "msg=m", ""))
		})
	}
}

func TestBuiltinHandlerAsDefault(t *testing.T) {
	builtin := slog.Default()
	testkit.CaptureLogs(t)
	var buf bytes.Buffer
	log.SetOutput(&buf)
	log.SetFlags(log.Lshortfile)
	slog.SetDefault(slog.New(mdc.NewHandler(builtin.With("service", "s").Handler())).With("v", 1))

	ctx := mdc.With(t.Context(), "a", 1)
	slog.InfoContext(ctx, "one")
	slog.Default().WithGroup("g").WarnContext(ctx, "two", "x", 0)
	slog.DebugContext(ctx, "disabled")
	mdc.Logger(ctx).Info("three")
	log.Print("four")
	assert.Equal(t, "INFO one service=s v=1 a=1\nWARN two service=s v=1 a=1 g.x=0\nINFO three service=s v=1 a=1\nfour\n", buf.String())
}

func TestLoggerOnTheBuiltinHandlerAsDefault(t *testing.T) {
	builtin := slog.Default()
	testkit.CaptureLogs(t)
	slog.SetDefault(builtin)
	var buf bytes.Buffer
	log.SetOutput(&buf)
	log.SetFlags(0)
	slog.SetDefault(mdc.Logger(mdc.With(t.Context(), "a", 1)))
	slog.Info("one")
	assert.Equal(t, "INFO one a=1\n", buf.String())
}

type sink struct{}

func (sink) Write(p []byte) (int, error) { return len(p), nil }

// wrapBuiltin makes slog's built-in handler, wrapped, the default for the test.
func wrapBuiltin(t *testing.T, w io.Writer, flags int) {
	builtin := slog.Default()
	testkit.CaptureLogs(t)
	log.SetOutput(w)
	log.SetFlags(flags)
	slog.SetDefault(slog.New(mdc.NewHandler(builtin.Handler())))
}

func TestTheBuiltinHandlerDoesNotReadTheStack(t *testing.T) {
	for name, flags := range map[string]int{"plain": log.LstdFlags, "with files": log.Lshortfile} {
		t.Run(name, func(t *testing.T) {
			wrapBuiltin(t, sink{}, flags)
			ctx := mdc.With(t.Context(), "a", 1)
			testkit.Allocs(t, 0, func() { slog.InfoContext(ctx, "m", "x", 1) })
		})
	}
}

func TestEachLineOfTheBuiltinHandlerHasOneTime(t *testing.T) {
	var logs testkit.Logs
	wrapBuiltin(t, &logs, log.Ltime)
	log.Print("before")
	line := func() { slog.Info("slog") }
	testkit.Race(line, line, line)
	log.Print("after")
	assert.Regexp(t, `^[0-9:]{8} before\n([0-9:]{8} INFO slog\n){3}[0-9:]{8} after\n$`, logs.String())
}

func TestPackageLogStillReachesAnotherDefault(t *testing.T) {
	logger := slog.New(mdc.NewHandler(slog.Default().Handler()))
	logs := testkit.CaptureLogs(t)
	for _, h := range []slog.Handler{slog.Default().Handler(), mdc.NewHandler(slog.Default().Handler())} {
		slog.SetDefault(slog.New(h))
		logger.Info("built-in")
		log.Print("log")
	}
	assert.Equal(t, 2, strings.Count(logs.String(), `"msg":"log"`))
}

// outer is a handler of the user's own, around ours.
type outer struct{ slog.Handler }

func TestTheBuiltinHandlerTellsItsCallersApart(t *testing.T) {
	for name, flags := range map[string]int{"plain": 0, "with files": log.Lshortfile} {
		t.Run(name, func(t *testing.T) {
			var logs testkit.Logs
			wrapBuiltin(t, &logs, flags)
			log.SetFlags(flags)
			slog.SetDefault(slog.New(outer{slog.Default().Handler()})) // so that every line comes round
			ctx := mdc.With(t.Context(), "a", 1)
			bare := func(msg string) { // as a bridge from another logger makes it
				assert.NoError(t, slog.Default().Handler().Handle(t.Context(), slog.Record{Level: slog.LevelWarn, Message: msg}))
			}
			bare("ERROR alone")
			for range testkit.Rounds {
				testkit.Race(func() { slog.InfoContext(ctx, "slog") }, func() { log.Print("log") }, func() { slog.Error("INFO") }, func() { bare("bridge") })
			}
			counts := map[string]int{}
			for line := range strings.Lines(logs.String()) {
				counts[strings.TrimSpace(line)]++
			}
			const n = testkit.Rounds
			assert.Equal(t, map[string]int{"WARN ERROR alone": 1, "INFO slog a=1": n, "log": n, "ERROR INFO": n, "WARN bridge": n}, counts)
		})
	}
}

func jsonLogger() (*slog.Logger, context.Context) {
	return slog.New(mdc.NewHandler(slog.NewJSONHandler(io.Discard, nil))),
		mdc.With(context.Background(), "request_id", "r", "tenant", "t", "actor", "a", "attempt", 2)
}

func TestLineAllocations(t *testing.T) {
	l, ctx := jsonLogger()
	testkit.Allocs(t, 0, func() { l.InfoContext(ctx, "m", "x", 1, "y", 2) })
	testkit.Allocs(t, 1, func() { mdc.With(context.Background(), "a", "b", "c", 1) })
	other := l.With("other", 1)
	testkit.Allocs(t, 0, func() { other.InfoContext(ctx, "m", "x", 1) })
}

func BenchmarkLine(b *testing.B) {
	l, ctx := jsonLogger()
	for b.Loop() {
		l.InfoContext(ctx, "served")
	}
}

func BenchmarkRequestOfTwoLines(b *testing.B) {
	l, _ := jsonLogger()
	for b.Loop() {
		ctx := mdc.With(b.Context(), "request_id", "7QK2MZ4XW6B3NVRT5YHJCD2FGA", "tenant", "acme", "actor", "user-81723", "attempt", 2)
		l.InfoContext(ctx, "started")
		l.InfoContext(ctx, "served")
	}
}
