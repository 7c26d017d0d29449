package guard_test

import (
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/guard"
)

// feed stands for any API that answers through a callback.
type feed struct{ notify func(string) }

func (f *feed) Subscribe(fn func(string)) (unsubscribe func()) {
	f.notify = fn
	return func() { fmt.Println("unsubscribed") }
}

func Example() {
	ctx, prices := context.Background(), new(feed)

	g := guard.New(ctx, func(price string, err error) { fmt.Println("answer:", price, err) })
	g.OnLate(func(price string, _ error) { fmt.Println("late:", price) })
	g.SetTimeout(time.Minute)
	g.Defer(prices.Subscribe(func(price string) { g.Resume(price) }))

	prices.notify("1.08")
	prices.notify("1.09")
	fmt.Println(g.Outcome())
	// Output:
	// answer: 1.08 <nil>
	// unsubscribed
	// late: 1.09
	// success
}

func ExampleGuard_OnTimeout() {
	ctx := context.Background()
	loadPrice := func(ctx context.Context) (string, error) {
		<-ctx.Done() // a dependency that hangs
		return "", ctx.Err()
	}

	g := guard.New[string](ctx, nil)
	g.OnTimeout(func() { g.Resume("cached price") })
	g.SetTimeout(10 * time.Millisecond)
	g.Go(nil, loadPrice)
	price, err := g.Wait()

	fmt.Println(price, err)
	fmt.Println("the work saw:", context.Cause(g.Context()))
	// Output:
	// cached price <nil>
	// the work saw: guard: timed out
}
