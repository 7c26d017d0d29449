// This program builds a page from two services, of which the optional one hangs.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/asynckit/asynckit/deadline"
)

func loadProfile(context.Context) (string, error) { return "Ada", nil }

func loadRewards(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func main() {
	f := deadline.NewFanOut(context.Background(), deadline.Budget{Total: 20 * time.Second})
	profile := deadline.Required(f, "profile", 0, loadProfile)
	rewards := deadline.Optional(f, "rewards", 50*time.Millisecond, -1, loadRewards) // -1 is the fallback

	warnings, err := f.Wait()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(profile.Value(), rewards.Value())
	for _, w := range warnings {
		fmt.Println(w.Err)
	}
}
