// This program applies payments in order for each account.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/asynckit/asynckit/keyed"
)

func main() {
	ctx := context.Background()
	payments := []struct {
		account string
		cents   int
	}{{"ann", 100}, {"bob", 5}, {"ann", -30}, {"bob", 10}, {"ann", 7}}
	statements := map[string]*[]int{"ann": {}, "bob": {}}

	accounts := keyed.New[string](keyed.Config{Name: "accounts"})
	for _, p := range payments {
		err := accounts.Submit(ctx, p.account, func(context.Context) {
			// No lock is needed: one account's tasks run one after another.
			statement := statements[p.account]
			*statement = append(*statement, p.cents)
		})
		if err != nil {
			log.Fatal(err)
		}
	}

	// Close waits for the tasks that were accepted.
	if err := accounts.Close(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println(*statements["ann"], *statements["bob"])
}
