// Command asynchttp serves one route. Try: curl -i localhost:8080/accounts/7
package main

import (
	"log"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/future/asynchttp"
)

type Account struct {
	ID      string `json:"id"`
	Balance int    `json:"balance"`
}

var errNoAccount = &asynchttp.Problem{Status: http.StatusNotFound, Code: "no_account"}

func account(r *http.Request) (Account, error) {
	switch id := r.PathValue("id"); id {
	case "7":
		return Account{ID: id, Balance: 1200}, nil // 200, as JSON
	case "slow":
		time.Sleep(time.Minute) // the client gets a 504 after 2 s all the same
	}
	return Account{}, errNoAccount // 404, as problem details
}

func main() {
	cfg := asynchttp.Config{Timeout: 2 * time.Second}
	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{id}", asynchttp.Func(cfg, account))
	log.Fatal(http.ListenAndServe("localhost:8080", mux))
}
