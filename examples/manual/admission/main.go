// Command admission puts one controller in front of a whole service.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/asynckit/asynckit/admission"
)

func main() {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /orders/{id}", func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, "order", r.PathValue("id"))
	})
	mux.HandleFunc("POST /payments", func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, "paid")
	})

	gate := admission.New(admission.Config{Name: "api"})
	server := httptest.NewServer(classify(gate.Middleware(mux))) // in a service: http.ListenAndServe
	defer server.Close()

	resp, err := http.Get(server.URL + "/orders/7")
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	for _, route := range gate.Stats().Routes {
		fmt.Println(route.Name, "limited:", route.Limited)
	}
}

// classify is optional. It says which requests matter most, and whom they are for.
func classify(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, _, _ := r.BasicAuth() // in a service: the account that authentication found
		ctx := admission.WithTenant(r.Context(), account)
		if strings.HasPrefix(r.URL.Path, "/payments") {
			ctx = admission.WithPriority(ctx, admission.Critical)
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}
