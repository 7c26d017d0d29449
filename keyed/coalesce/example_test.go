package coalesce_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/asynckit/asynckit/keyed/coalesce"
)

func ExampleFlight() {
	// The key holds everything that the answer depends on.
	type priceKey struct{ Tenant, SKU string }
	prices := coalesce.NewFlight[priceKey, int](coalesce.FlightConfig{Name: "prices"})

	ctx, key := context.Background(), priceKey{"acme", "tea"}
	price, err := prices.Do(ctx, key, func(context.Context) (int, error) {
		return 250, nil // concurrent callers with this key share one call
	})
	fmt.Println(price, err)

	// After a write, a call that is still running may have read the old price.
	prices.Forget(key)
	// Output: 250 <nil>
}

func ExampleLoader() {
	table := map[int]string{1: "Ann", 2: "Bo"}
	names := coalesce.NewLoader(coalesce.LoaderConfig{Name: "names"}, func(_ context.Context, ids []int) (map[int]string, error) {
		found := make(map[int]string, len(ids))
		for _, id := range ids { // SELECT id, name FROM users WHERE id = ANY($1)
			if name, ok := table[id]; ok {
				found[id] = name
			}
		}
		return found, nil
	})

	ctx := context.Background()
	fmt.Println(names.Load(ctx, 1))
	fmt.Println(names.LoadMany(ctx, []int{1, 2, 3}))
	_, err := names.Load(ctx, 3)
	fmt.Println(errors.Is(err, coalesce.ErrNotFound))
	// Output:
	// Ann <nil>
	// map[1:Ann 2:Bo] <nil>
	// true
}
