package future_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/future"
)

func loadName(context.Context) (string, error) { return "main account", nil }
func loadBalance(context.Context) (int, error) { return 120, nil }

// loadPoints stands for a dependency that hangs.
func loadPoints(ctx context.Context) (int, error) {
	<-ctx.Done()
	return 0, ctx.Err()
}

func Example() {
	ctx := context.Background()

	name := future.Go(ctx, loadName)
	points := future.Go(ctx, loadPoints).CompleteOnTimeout(0, 10*time.Millisecond)
	page := future.Combine(name, points, func(name string, points int) (string, error) {
		return fmt.Sprintf("%s: %d points", name, points), nil
	})
	fmt.Println(page.OrTimeout(time.Minute).Await(ctx))
	// Output: main account: 0 points <nil>
}

func ExampleFuture_OrTimeout() {
	ctx := context.Background()
	work := future.Go(ctx, loadPoints)

	_, err := work.OrTimeout(time.Millisecond).Await(ctx)
	fmt.Println(errors.Is(err, context.DeadlineExceeded))

	// Nobody else wanted the work, so it was stopped.
	_, err = work.Await(ctx)
	fmt.Println(err)
	// Output:
	// true
	// future: timed out
}

func ExampleFuture_Shield() {
	ctx := context.Background()
	ready := make(chan struct{})
	loadRates := func(context.Context) (float64, error) {
		<-ready
		return 1.08, nil
	}

	shared := future.Go(context.WithoutCancel(ctx), loadRates)

	// One consumer gives up, and the load goes on for the next.
	fmt.Println(shared.Shield().OrTimeout(time.Millisecond).Await(ctx))
	close(ready)
	fmt.Println(shared.Shield().Await(ctx))
	// Output:
	// 0 future: timed out
	// 1.08 <nil>
}

type connection struct{}

func (*connection) Close() { fmt.Println("closed") }

func ExamplePromise() {
	conn := new(connection)
	p := future.NewPromise[*connection]()
	p.Future().Cancel() // the consumer leaves

	if !p.Complete(conn) {
		conn.Close() // nobody will receive it
	}
	// Output: closed
}

func ExampleWhenAll() {
	ctx := context.Background()
	name, balance := future.Go(ctx, loadName), future.Go(ctx, loadBalance)
	if _, err := future.WhenAll(name, balance).Await(ctx); err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(name.Result())
	fmt.Println(balance.Result())
	// Output:
	// main account <nil>
	// 120 <nil>
}

func ExampleAny() {
	ctx := context.Background()
	down := future.Failed[int](errors.New("replica is down"))
	fmt.Println(future.Any(down, future.Go(ctx, loadPoints), future.Go(ctx, loadBalance)).Await(ctx))
	// Output: 120 <nil>
}
