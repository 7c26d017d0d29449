// Command step5 is the finished service. Try: curl -i localhost:8080/quotes/tea
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

var (
	addr      = flag.String("addr", "localhost:8080", "the address to serve on")
	pricesURL = flag.String("prices", "http://localhost:8081", "the price service")
)

type Quote struct {
	Cents int `json:"cents"`
}

type shop struct{ client *http.Client }

func (s shop) fetch(ctx context.Context, sku string) (Quote, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, *pricesURL+"/prices/"+url.PathEscape(sku), nil)
	if err != nil {
		return Quote{}, err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return Quote{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return Quote{}, fmt.Errorf("prices: %s", resp.Status)
	}
	var q Quote
	err = json.NewDecoder(resp.Body).Decode(&q)
	return q, err
}

func (s shop) quote(r *http.Request) (Quote, error) {
	return s.fetch(r.Context(), r.PathValue("sku"))
}

func routes(c *shutdown.Coordinator) http.Handler {
	prices := dependency.New(dependency.Config{Name: "prices"})
	s := shop{client: &http.Client{Transport: prices.Transport(nil)}}
	cfg := asynchttp.Config{Admission: admission.New(admission.Config{Name: "api"})}
	mux := http.NewServeMux()
	mux.Handle("GET /quotes/{sku}", asynchttp.Func(cfg, s.quote))
	mux.Handle("GET /readyz", c.Readiness())
	return mdc.Middleware(deadline.Middleware(time.Second, mux))
}

func main() {
	flag.Parse()
	slog.SetDefault(slog.New(mdc.NewHandler(slog.NewTextHandler(os.Stderr, nil))))

	c := shutdown.New(shutdown.Config{})
	c.Serve("api", &http.Server{Addr: *addr, Handler: routes(c), ReadHeaderTimeout: 5 * time.Second}, nil)
	if err := c.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
