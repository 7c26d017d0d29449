// Command step1 is an ordinary net/http service. Try: curl -i localhost:8080/quotes/tea
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net/http"
	"net/url"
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

func (s shop) quote(w http.ResponseWriter, r *http.Request) {
	q, err := s.fetch(r.Context(), r.PathValue("sku"))
	if err != nil {
		log.Print(err)
		http.Error(w, "internal error", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(q) // fails only if the client has gone
}

func routes() http.Handler {
	s := shop{client: &http.Client{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /quotes/{sku}", s.quote)
	return mux
}

func main() {
	flag.Parse()
	log.Fatal(http.ListenAndServe(*addr, routes()))
}
