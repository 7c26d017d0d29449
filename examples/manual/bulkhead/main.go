// This program lets ten calls at a time reach a service.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
)

// Keep one bulkhead for each service that you call.
var rewards = bulkhead.New(bulkhead.Config{Name: "rewards", Limit: 10})

func fetchPoints(context.Context) (int, error) { return 120, nil }

func main() {
	// Wait up to 50 ms for one of the ten permits.
	points, err := bulkhead.Do(context.Background(), rewards, 50*time.Millisecond, fetchPoints)
	switch {
	case errors.Is(err, bulkhead.ErrFull):
		fmt.Println("no points today") // fetchPoints never ran
	case err != nil:
		log.Fatal(err)
	default:
		fmt.Println(points, "points")
	}
}
