// Command step2 answers within a second. Try: curl -i localhost:8080/quotes/tea
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/url"
	"time"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/future/asynchttp"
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

func routes() http.Handler {
	s := shop{client: &http.Client{}}
	cfg := asynchttp.Config{}
	mux := http.NewServeMux()
	mux.Handle("GET /quotes/{sku}", asynchttp.Func(cfg, s.quote))
	return deadline.Middleware(time.Second, mux)
}

func main() {
	flag.Parse()
	log.Fatal(http.ListenAndServe(*addr, routes()))
}
