// This program calls a service that is down, until its breaker opens.
package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/asynckit/asynckit/admission/breaker"
)

// Keep one breaker for each service that you call.
var ledger = breaker.New(breaker.Config{Name: "ledger"})

func loadBalance(context.Context) (int, error) { return 0, errors.New("connection refused") }

func main() {
	for call := 1; call <= 100; call++ {
		_, err := breaker.Do(context.Background(), ledger, loadBalance)
		if errors.Is(err, breaker.ErrOpen) {
			fmt.Println("call", call, "was not made:", err)
			return
		}
	}
}
