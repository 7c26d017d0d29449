// This program calls an HTTP service whose first response is a 503.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/asynckit/asynckit/bulkhead/dependency"
)

// Keep one dependency for each service that you call.
var (
	prices = dependency.New(dependency.Config{Name: "prices"})
	client = &http.Client{Transport: prices.Transport(nil)}
)

func main() {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if requests.Add(1) == 1 {
			http.Error(w, "restarting", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, "9.99")
	}))
	defer server.Close()

	resp, err := client.Get(server.URL)
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	price, err := io.ReadAll(resp.Body)
	fmt.Println(resp.Status, string(price), err, "after", requests.Load(), "requests")
}
