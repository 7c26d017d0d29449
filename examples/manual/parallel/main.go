// This program prices the lines of an order, 20 at a time.
package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"

	"github.com/asynckit/asynckit/future/parallel"
)

// price stands for a call to another service.
func price(ctx context.Context, sku string) (int, error) {
	select {
	case <-time.After(10 * time.Millisecond):
		return 100 * len(sku), nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func main() {
	ctx := context.Background()
	skus := []string{"tea", "coffee", "milk"}

	// All the results at once, in the order of skus.
	prices, err := parallel.Map(ctx, 20, skus, price)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(prices)

	// Or one by one, still in order, without holding them all in memory.
	source := parallel.Values(slices.Values(skus))
	for cents, err := range parallel.Stream(ctx, parallel.Config{Limit: 20}, source, price) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(cents)
	}
}
