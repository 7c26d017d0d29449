package keyed_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/asynckit/asynckit/keyed"
)

func Example() {
	ctx := context.Background()
	statements := map[string]*[]int{"ada": {}, "bob": {}}
	payments := []struct {
		account string
		cents   int
	}{{"ada", 100}, {"bob", 50}, {"ada", -30}, {"bob", 5}, {"ada", 7}}

	accounts := keyed.New[string](keyed.Config{Name: "accounts"})
	for _, p := range payments {
		err := accounts.Submit(ctx, p.account, func(context.Context) {
			statement := statements[p.account] // no lock: one task of an account at a time
			*statement = append(*statement, p.cents)
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := accounts.Close(ctx); err != nil {
		log.Fatal(err)
	}

	fmt.Println(*statements["ada"], *statements["bob"])
	// Output: [100 -30 7] [50 5]
}

func ExampleOffsets() {
	ctx := context.Background()
	type record struct {
		key    string
		offset int64
	}
	records := []record{{"ada", 10}, {"bob", 11}, {"eve", 15}, {"ada", 16}}
	apply := func(_ context.Context, r record) error {
		if r.key == "eve" {
			return errors.New("no such account")
		}
		return nil
	}
	accounts := keyed.New[string](keyed.Config{})

	var offsets keyed.Offsets
	for _, r := range records {
		if err := offsets.Start(r.offset); err != nil {
			log.Fatal(err)
		}
		err := accounts.Submit(ctx, r.key, func(ctx context.Context) {
			if apply(ctx, r) == nil {
				offsets.Finish(r.offset) // on success only: never deferred
			}
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	if err := accounts.Flush(ctx); err != nil {
		log.Fatal(err)
	}
	if position, ok := offsets.Position(); ok {
		fmt.Println("commit", position)
	}
	// Output: commit 15
}

func ExampleExecutor_Lane() {
	ctx := context.Background()
	accounts := keyed.New[string](keyed.Config{})

	ada := accounts.Lane("ada") // for code that takes an executor and knows no keys
	for _, step := range []string{"reserve", "charge"} {
		if err := ada.Submit(ctx, func(context.Context) { fmt.Println(step) }); err != nil {
			log.Fatal(err)
		}
	}
	if err := accounts.Close(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// reserve
	// charge
}
