// This program serves 100 concurrent requests with a few calls to its backends.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/asynckit/asynckit/keyed/coalesce"
)

// A key holds everything that the answer depends on, the tenant included.
type priceKey struct{ Tenant, SKU string }

// fetchPrice stands for a call to another service.
func fetchPrice(_ context.Context, key priceKey) (int, error) {
	time.Sleep(20 * time.Millisecond)
	return 100 * len(key.SKU), nil
}

// fetchNames stands for SELECT id, name FROM users WHERE id = ANY($1).
func fetchNames(_ context.Context, ids []int) (map[int]string, error) {
	time.Sleep(2 * time.Millisecond)
	names := make(map[int]string, len(ids))
	for _, id := range ids {
		names[id] = fmt.Sprint("user ", id)
	}
	return names, nil
}

// Make these once, and share them among all requests.
var (
	prices = coalesce.NewFlight[priceKey, int](coalesce.FlightConfig{Name: "prices"})
	names  = coalesce.NewLoader(coalesce.LoaderConfig{Name: "names"}, fetchNames)
)

func quote(ctx context.Context, user int, key priceKey) (string, error) {
	name, err := names.Load(ctx, user)
	if err != nil {
		return "", err
	}
	cents, err := prices.Do(ctx, key, func(ctx context.Context) (int, error) {
		return fetchPrice(ctx, key)
	})
	return fmt.Sprint(name, " pays ", cents), err
}

func main() {
	quotes := make([]string, 100)
	var requests sync.WaitGroup
	for user := range quotes {
		requests.Go(func() {
			var err error
			if quotes[user], err = quote(context.Background(), user, priceKey{"acme", "tea"}); err != nil {
				log.Fatal(err)
			}
		})
	}
	requests.Wait()
	fmt.Println(quotes[7])
	log.Printf("%d queries and %d price calls", names.Stats().Batches, prices.Stats().Calls)
}
