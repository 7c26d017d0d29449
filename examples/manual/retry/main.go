// This program loads a balance from a service that fails twice.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/asynckit/asynckit/deadline/retry"
)

// Keep one policy, with one budget, for each service that you call.
var policy = retry.Policy{Budget: retry.NewBudget(retry.BudgetConfig{Name: "ledger"})}

func main() {
	calls := 0
	balance, err := retry.Do(context.Background(), policy, func(context.Context) (int, error) {
		if calls++; calls < 3 {
			return 0, errors.New("connection reset")
		}
		return 42, nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("balance", balance, "after", calls, "calls")
}
