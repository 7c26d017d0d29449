package retry_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
)

func ExampleDo() {
	ctx := context.Background()
	calls := 0
	loadBalance := func(context.Context) (int, error) {
		if calls++; calls < 3 {
			return 0, errors.New("connection reset")
		}
		return 42, nil
	}

	// One policy and one budget for each dependency.
	policy := retry.Policy{Base: 10 * time.Millisecond, Budget: retry.NewBudget(retry.BudgetConfig{Name: "ledger"})}

	balance, err := retry.Do(ctx, policy, loadBalance)

	fmt.Println(balance, err, policy.Budget.Stats().Retries)
	// Output: 42 <nil> 2
}

func ExamplePermanent() {
	errNoAccount := errors.New("no such account")
	calls := 0
	_, err := retry.Do(context.Background(), retry.Policy{}, func(context.Context) (int, error) {
		calls++
		return 0, retry.Permanent(errNoAccount)
	})
	fmt.Println(calls, errors.Is(err, errNoAccount))
	// Output: 1 true
}

func ExampleHedge() {
	ctx := context.Background()
	var calls atomic.Int32
	loadQuote := func(ctx context.Context) (string, error) {
		if calls.Add(1) == 1 {
			<-ctx.Done() // a slow replica
			return "", ctx.Err()
		}
		return "1.09", nil
	}

	policy := retry.HedgePolicy[string]{Delay: 20 * time.Millisecond, Budget: retry.NewBudget(retry.BudgetConfig{Name: "quotes"})}
	quote, err := retry.Hedge(ctx, policy, loadQuote)

	fmt.Println(quote, err)
	// Output: 1.09 <nil>
}

func ExamplePolicy_Next() {
	ctx := context.Background()
	policy, attempt, err := retry.Policy{Attempts: 25}, 1, errors.New("connection reset")
	schedule := func(wait time.Duration) { fmt.Println("again within 100 ms:", wait < 100*time.Millisecond) }

	if wait, again := policy.Next(ctx, attempt, err); again {
		schedule(wait)
	}
	// Output: again within 100 ms: true
}
