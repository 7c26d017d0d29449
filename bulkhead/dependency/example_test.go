package dependency_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead/dependency"
)

func ExampleQuery() {
	ctx := context.Background()
	loadBalance := func(context.Context) (int, error) { return 0, sql.ErrNoRows }

	ledger := dependency.New(dependency.Config{
		Name:    "ledger",
		Timeout: 2 * time.Second,
		Breaker: breaker.Config{IsFailure: func(err error) bool { return !errors.Is(err, sql.ErrNoRows) }},
	})
	balance, err := dependency.Query(ctx, ledger, loadBalance)

	stats := ledger.Stats()
	fmt.Println(balance, err)
	fmt.Println("failures:", stats.Breaker.Failures, "retries:", stats.Budget.Retries)
	// Output:
	// 0 sql: no rows in result set
	// failures: 0 retries: 0
}

func ExampleCommand() {
	bank := dependency.New(dependency.Config{Name: "bank"})
	transfer := func(context.Context) (string, error) { return "receipt 7", nil }

	fmt.Println(dependency.Command(context.Background(), bank, transfer))
	bank.Breaker().ForceOpen()
	if _, err := dependency.Command(context.Background(), bank, transfer); errors.Is(err, breaker.ErrOpen) {
		fmt.Println("no money has moved:", err)
	}
	// Output:
	// receipt 7 <nil>
	// no money has moved: breaker: open ("bank")
}

func ExampleStatusError() {
	isFailure := func(err error) bool {
		status, ok := errors.AsType[*dependency.StatusError](err)
		return !ok || status.Code != http.StatusTooManyRequests
	}
	partner := dependency.New(dependency.Config{Name: "partner", Breaker: breaker.Config{IsFailure: isFailure}})

	client := &http.Client{Transport: partner.Transport(always(http.StatusTooManyRequests, nil))}
	if resp, err := client.Get("http://partner.test/"); err == nil {
		defer resp.Body.Close()
		fmt.Println(resp.StatusCode, "failures:", partner.Stats().Breaker.Failures)
	}
	// Output: 429 failures: 0
}
