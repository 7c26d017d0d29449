// Package loadtest runs a step of the tutorial in virtual time, with no sockets.
package loadtest

import (
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/asynckit/asynckit/examples/tutorial/load"
	"github.com/asynckit/asynckit/internal/testkit"
)

// Run offers s to the handler that routes makes. It replaces the default transport
// and logger meanwhile, so its tests must not be parallel.
func Run(t *testing.T, s load.Scenario, routes func() http.Handler) (result load.Result, prices *load.Prices) {
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.DiscardHandler))
	transport := http.DefaultTransport
	defer func() { http.DefaultTransport = transport }()

	synctest.Test(t, func(t *testing.T) {
		prices = load.NewPrices(s)
		http.DefaultTransport = serve(t, prices)
		result = load.Offer(s, serve(t, routes()), "http://shop/quotes/tea")
	})
	return result, prices
}

// serve serves h in memory until the test ends, and returns a transport that leads to it.
func serve(t *testing.T, h http.Handler) *http.Transport {
	ln := testkit.NewPipeListener()
	server := &http.Server{Handler: h}
	go func() { _ = server.Serve(ln) }() // it returns ErrServerClosed
	t.Cleanup(func() { _ = server.Close() })
	return &http.Transport{DialContext: ln.DialContext}
}
