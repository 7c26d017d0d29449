package cases

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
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
func mdcLine(variant string, n, perRequest, loggers int, parent func(*testing.B) context.Context) Case {
	attrs, args := mdcFields(n)
	run := func(wrap func(slog.Handler) slog.Handler, request func(context.Context, *slog.Logger) (context.Context, *slog.Logger, []slog.Attr)) func(*testing.B) {
		return func(b *testing.B) {
			root, logger := parent(b), slog.New(wrap(slog.NewJSONHandler(io.Discard, nil)))
			spread(b, loggers, func(_, ops int) {
				for ops > 0 {
					ctx, l, own := request(root, logger)
					for range min(ops, perRequest) {
						l.LogAttrs(ctx, slog.LevelInfo, "served", own...)
					}
					ops -= perRequest
				}
			})
		}
	}
	same := func(h slog.Handler) slog.Handler { return h }
	c := Case{
		Name: "mdc/line" + variant, Varied: variant != "",
		What: fmt.Sprintf("Log a JSON line in a request that adds %d fields and logs %d lines.", n, perRequest),
		Ours: run(mdc.NewHandler, func(ctx context.Context, l *slog.Logger) (context.Context, *slog.Logger, []slog.Attr) {
			return mdc.With(ctx, args...), l, nil
		}),
		Peers: []Peer{{"fields by hand", run(same, func(ctx context.Context, l *slog.Logger) (context.Context, *slog.Logger, []slog.Attr) {
			return ctx, l, attrs
		})}},
	}
	c.Peers = append(c.Peers, Peer{"Logger.With", run(same, func(ctx context.Context, l *slog.Logger) (context.Context, *slog.Logger, []slog.Attr) {
		return ctx, l.With(args...), nil
	})})
	if !c.Varied {
		c.Target = 1
	}
	return c
}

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
