package breaker_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/deadline"
)

var errNoAccount = errors.New("no such account")

func loadBalance(context.Context) (int, error) { return 0, errors.New("connection refused") }

func ExampleDo() {
	ctx := context.Background()

	ledger := breaker.New(breaker.Config{
		Name:      "ledger",
		IsFailure: func(err error) bool { return !errors.Is(err, errNoAccount) },
	})
	balance := func(ctx context.Context) (int, error) {
		return breaker.Do(ctx, ledger, func(ctx context.Context) (int, error) {
			return deadline.Call(ctx, "ledger", time.Second, loadBalance)
		})
	}

	for calls := 1; ; calls++ {
		if _, err := balance(ctx); errors.Is(err, breaker.ErrOpen) {
			fmt.Printf("call %d: %v\n", calls, err)
			break
		}
	}
	// Output: call 21: breaker: open ("ledger")
}

func ExampleBreaker_ForceOpen() {
	b := breaker.New(breaker.Config{
		OnStateChange: func(from, to breaker.State) { fmt.Println(from, "to", to) },
	})
	b.ForceOpen()
	b.Reset()
	// Output:
	// closed to open
	// open to closed
}
