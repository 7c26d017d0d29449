package bulkhead_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
)

func ExampleDo() {
	ctx := context.Background()
	fetchPoints := func(context.Context) (int, error) { return 120, nil }

	rewards := bulkhead.New(bulkhead.Config{Name: "rewards", Limit: 10})

	points, err := bulkhead.Do(ctx, rewards, 50*time.Millisecond, fetchPoints)
	if errors.Is(err, bulkhead.ErrFull) {
		points, err = 0, nil // fetchPoints never ran: answer without it
	}
	fmt.Println(points, err)
	// Output: 120 <nil>
}

func ExampleBulkhead_AcquireN() {
	ctx := context.Background()
	megabytes := bulkhead.New(bulkhead.Config{Name: "uploads", Limit: 100})

	permit, err := megabytes.AcquireN(ctx, 100)
	if err != nil {
		log.Fatal(err)
	}
	defer permit.Release()

	_, err = megabytes.TryAcquire(ctx, 0)
	fmt.Println(err)
	// Output: bulkhead: full ("uploads")
}

func ExamplePool() {
	ctx := context.Background()
	request, hangUp := context.WithCancel(ctx)

	mail := bulkhead.NewPool(bulkhead.PoolConfig{Name: "mail", Workers: 4, Queue: 100})

	err := mail.Submit(request, func(ctx context.Context) {
		<-request.Done() // the request ends; the task's context does not
		fmt.Println("sent, context error:", ctx.Err())
	})
	if err != nil {
		log.Fatal(err) // the task will never run
	}
	hangUp()

	if err := mail.Close(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: sent, context error: <nil>
}
