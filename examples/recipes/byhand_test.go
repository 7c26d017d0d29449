package recipes_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future"
)

type lookup = func(context.Context) (int, error)

func priceByHand(ctx context.Context, quote lookup) (int, error) {
	limited, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	type result struct {
		price int
		err   error
	}
	done := make(chan result, 1) // without the buffer, a late quote leaks
	go func() {                  // a panic in here kills the process
		price, err := quote(limited)
		done <- result{price, err}
	}()
	select {
	case r := <-done:
		if r.err == nil || limited.Err() == nil {
			return r.price, r.err
		}
	case <-limited.Done():
	}
	return listPrice, ctx.Err()
}

func price(ctx context.Context, quote lookup) (int, error) {
	return future.Go(ctx, quote).CompleteOnTimeout(listPrice, 200*time.Millisecond).Await(ctx)
}

const listPrice = 100

func TestBothPricesAgree(t *testing.T) {
	for takes, want := range map[time.Duration]int{time.Millisecond: 90, time.Second: listPrice} {
		for _, price := range []func(context.Context, lookup) (int, error){price, priceByHand} {
			synctest.Test(t, func(t *testing.T) {
				got, err := price(t.Context(), func(context.Context) (int, error) { time.Sleep(takes); return 90, nil })
				assert.NoError(t, err)
				assert.Equal(t, want, got)
				time.Sleep(takes)
			})
		}
	}
}
