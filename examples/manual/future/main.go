// This program makes two calls side by side, and does without the slow one.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/asynckit/asynckit/future"
)

func loadName(context.Context) (string, error) { return "Ada", nil }

// loadPoints stands for a service that is too slow today.
func loadPoints(ctx context.Context) (int, error) {
	select {
	case <-time.After(time.Minute):
		return 120, nil
	case <-ctx.Done():
		return 0, ctx.Err()
	}
}

func main() {
	ctx := context.Background()

	// Both calls start now. After 50 ms, loadPoints is cancelled and counts as 0.
	name := future.Go(ctx, loadName)
	points := future.Go(ctx, loadPoints).CompleteOnTimeout(0, 50*time.Millisecond)

	page := future.Combine(name, points, func(name string, points int) (string, error) {
		return fmt.Sprintf("%s has %d points", name, points), nil
	})
	text, err := page.Await(ctx)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(text)
}
