package cases

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/asynckit/asynckit/mdc"
)

type mdcKey struct{}

func mdcFields(n int) (attrs []slog.Attr, args []any) {
	attrs = []slog.Attr{
		slog.String("request_id", "7QK2MZ4XW6B3NVRT5YHJCD2FGA"), slog.String("tenant", "acme"),
		slog.String("actor", "user-81723"), slog.Int("attempt", 2),
	}
	for i := len(attrs); i < n; i++ {
		attrs = append(attrs, slog.Int(fmt.Sprint("field", i), i))
	}
	for _, a := range attrs {
		args = append(args, a)
	}
	return attrs, args
}

// mdcLine logs lines that have n fields, perRequest of them from each new context.
// Both sides find what they log with in the context, as code deep in a request must.
func mdcLine(variant string, n, perRequest, loggers int, parent func(*testing.B) context.Context) Case {
	_, args := mdcFields(n)
	run := func(request func(context.Context) context.Context, logger func(context.Context) *slog.Logger) func(*testing.B) {
		return func(b *testing.B) {
			root := parent(b)
			spread(b, loggers, func(_, ops int) {
				for ; ops > 0; ops -= perRequest {
					ctx := request(root)
					for range min(ops, perRequest) {
						logger(ctx).InfoContext(ctx, "served")
					}
				}
			})
		}
	}
	plain := slog.New(slog.NewJSONHandler(io.Discard, nil))
	ours := slog.New(mdc.NewHandler(plain.Handler()))
	c := Case{
		Name: "mdc/line" + variant, Varied: variant != "",
		What: fmt.Sprintf("Log a JSON line in a request that adds %d fields and logs %d lines.", n, perRequest),
		Ours: run(func(ctx context.Context) context.Context { return mdc.With(ctx, args...) },
			func(context.Context) *slog.Logger { return ours }),
		Peers: []Peer{{"Logger.With in a context", run(
			func(ctx context.Context) context.Context {
				return context.WithValue(ctx, mdcKey{}, plain.With(args...))
			},
			func(ctx context.Context) *slog.Logger { return ctx.Value(mdcKey{}).(*slog.Logger) })}},
	}
	if perRequest <= 5 && n == 4 {
		c.Target = 1
	}
	return c
}

// mdcByHand is the cheapest way to log one line with fields: to pass them.
func mdcByHand() Case {
	attrs, _ := mdcFields(4)
	c := mdcLine("/1-per-request/by-hand", 4, 1, 1, cancellable)
	c.Target, c.Peers = 0, []Peer{{"fields by hand", func(b *testing.B) {
		ctx, l := cancellable(b), slog.New(slog.NewJSONHandler(io.Discard, nil))
		for range b.N {
			l.LogAttrs(ctx, slog.LevelInfo, "served", attrs...)
		}
	}}}
	return c
}

// mdcSink is io.Discard, which package log would recognise and skip formatting for.
type mdcSink struct{}

func (mdcSink) Write(p []byte) (int, error) { return len(p), nil }

// mdcBuiltin logs through slog's built-in handler, as a program that set no other does.
func mdcBuiltin() Case {
	_, args := mdcFields(4)
	run := func(setUp func(*testing.B) (context.Context, *slog.Logger)) func(*testing.B) {
		return func(b *testing.B) {
			logger, writer, flags := slog.Default(), log.Writer(), log.Flags()
			defer func() {
				slog.SetDefault(logger)
				log.SetOutput(writer)
				log.SetFlags(flags)
			}()
			slog.SetDefault(mdcBuiltinLogger)
			log.SetOutput(mdcSink{})
			log.SetFlags(log.LstdFlags)
			ctx, l := setUp(b)
			for range b.N {
				l.InfoContext(ctx, "served")
			}
		}
	}
	return Case{
		Name: "mdc/line/built-in", Varied: true, What: "Log a line with 4 fields through slog's built-in handler, wrapped and made the default.",
		Ours: run(func(b *testing.B) (context.Context, *slog.Logger) {
			slog.SetDefault(slog.New(mdc.NewHandler(slog.Default().Handler())))
			return mdc.With(cancellable(b), args...), slog.Default()
		}),
		Peers: []Peer{{"Logger.With", run(func(b *testing.B) (context.Context, *slog.Logger) { return cancellable(b), slog.With(args...) })}},
	}
}

var mdcBuiltinLogger = slog.Default()

// serving calls h with one request over and over, and discards the responses.
func serving(h http.Handler) func(*testing.B) {
	return func(b *testing.B) {
		w, r := mdcWriter{}, httptest.NewRequestWithContext(cancellable(b), http.MethodGet, "/", nil)
		for range b.N {
			h.ServeHTTP(w, r)
		}
	}
}

type mdcWriter http.Header

func (w mdcWriter) Header() http.Header       { return http.Header(w) }
func (mdcWriter) Write(p []byte) (int, error) { return len(p), nil }
func (mdcWriter) WriteHeader(int)             {}

type mdcTransport func(*http.Request) (*http.Response, error)

func (f mdcTransport) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func init() {
	const many = 1 << 30
	add(mdcLine("", 4, 5, 1, cancellable),
		mdcLine("/one-request", 4, many, 1, cancellable),
		mdcLine("/1-per-request", 4, 1, 1, cancellable),
		mdcLine("/2-per-request", 4, 2, 1, cancellable),
		mdcByHand(),
		mdcBuiltin(),
		mdcLine("/20-per-request", 4, 20, 1, cancellable),
		mdcLine("/deep", 4, 5, 1, deep),
		mdcLine("/8-loggers", 4, 5, 8, cancellable),
		mdcLine("/40-fields", 40, 5, 1, cancellable))

	_, args := mdcFields(4)
	add(Case{
		Name: "mdc/With", What: "Add two fields to a context that has four.",
		Ours: func(b *testing.B) {
			ctx := mdc.With(cancellable(b), args...)
			for range b.N {
				mdc.With(ctx, "order", "o-17", "step", 3)
			}
		},
		Peers: []Peer{{"Logger.With in a context", func(b *testing.B) {
			ctx := context.WithValue(cancellable(b), mdcKey{}, slog.New(slog.NewJSONHandler(io.Discard, nil)).With(args...))
			for range b.N {
				_ = context.WithValue(ctx, mdcKey{}, ctx.Value(mdcKey{}).(*slog.Logger).With("order", "o-17", "step", 3))
			}
		}}},
	})

	var next http.Handler = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	add(Case{
		Name: "mdc/Middleware", What: "Give a request a new id, and echo it.",
		Ours: serving(mdc.Middleware(next)),
		Peers: []Peer{{"by hand", serving(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			id := r.Header.Get("X-Request-Id")
			if id == "" {
				id = rand.Text()
			}
			w.Header().Set("X-Request-Id", id)
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), mdcKey{}, id)))
		}))}},
	})

	var wire http.RoundTripper = mdcTransport(func(*http.Request) (*http.Response, error) { return nil, nil })
	sending := func(t http.RoundTripper) func(*testing.B) {
		return func(b *testing.B) {
			ctx := context.WithValue(mdc.With(cancellable(b), args...), mdcKey{}, "7QK2MZ4XW6B3NVRT5YHJCD2FGA")
			r := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil)
			r.Header.Set("Accept", "application/json")
			for range b.N {
				_, err := t.RoundTrip(r) //nolint:bodyclose // there is no response
				check(err)
			}
		}
	}
	add(Case{
		Name: "mdc/Transport", What: "Forward the request id on an outgoing request.",
		Ours: sending(mdc.Transport(wire)),
		Peers: []Peer{{"by hand", sending(mdcTransport(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.Header.Set("X-Request-Id", r.Context().Value(mdcKey{}).(string))
			return wire.RoundTrip(r)
		}))}},
	})
}
