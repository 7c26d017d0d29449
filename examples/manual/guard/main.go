// Command guard waits for a callback that comes too late.
package main

import (
	"context"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/guard"
)

func main() {
	var callback func(price string)
	subscribe := func(fn func(string)) (unsubscribe func()) {
		callback = fn
		return func() { fmt.Println("unsubscribed") }
	}

	g := guard.New[string](context.Background(), nil)
	g.OnLate(func(price string, _ error) { fmt.Println("too late:", price) })
	g.Defer(subscribe(func(price string) { g.Resume(price) }))
	g.SetTimeout(10 * time.Millisecond)

	_, err := g.Wait() // unsubscribed
	fmt.Println(err)   // guard: timed out
	callback("9.99")   // too late: 9.99
}
