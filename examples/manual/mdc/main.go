// Command mdc logs one request's lines, each with the request's fields.
package main

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/asynckit/asynckit/mdc"
)

func load(ctx context.Context) {
	slog.InfoContext(ctx, "loaded", "rows", 3) // it was told nothing about the request
}

func main() {
	text := slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: withoutTime})
	slog.SetDefault(slog.New(mdc.NewHandler(text)))

	handler := mdc.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		load(mdc.With(r.Context(), "account", 7))
	}))

	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-Request-Id", "r-1")
	handler.ServeHTTP(httptest.NewRecorder(), r)
	// level=INFO msg=loaded request_id=r-1 account=7 rows=3
}

func withoutTime(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		return slog.Attr{}
	}
	return a
}
