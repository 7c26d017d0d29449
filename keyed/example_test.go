package keyed_test

import (
	"context"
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
