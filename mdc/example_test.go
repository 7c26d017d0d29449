package mdc_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/mdc"
)

func Example() {
	logger := slog.New(mdc.NewHandler(plain(os.Stdout))) // plain: any slog.Handler

	h := mdc.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		ctx := mdc.With(r.Context(), "account", 7)
		logger.InfoContext(ctx, "loaded", "rows", 3)
	}))

	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil)
	r.Header.Set("X-Request-Id", "r-1")
	h.ServeHTTP(w, r)
	fmt.Println(w.Header().Get("X-Request-Id"))
	// Output:
	// msg=loaded request_id=r-1 account=7 rows=3
	// r-1
}

// Who asked travels to the worker as it was at Submit, and outlives the request.
func Example_audit() {
	logger := slog.New(mdc.NewHandler(plain(os.Stdout)))
	pool := bulkhead.NewPool(bulkhead.PoolConfig{Name: "audit", Workers: 1})
	request, respond := context.WithCancel(context.Background())

	ctx := mdc.With(request, "actor", "user-17", "tenant", "acme", "source", "api")
	err := pool.Submit(ctx, func(ctx context.Context) {
		actor, _ := mdc.Get(ctx, "actor")
		logger.InfoContext(ctx, "limit changed", "approved_by", actor)
	})
	respond()

	fmt.Println(err, pool.Close(context.Background()))
	// Output:
	// msg="limit changed" actor=user-17 tenant=acme source=api approved_by=user-17
	// <nil> <nil>
}
