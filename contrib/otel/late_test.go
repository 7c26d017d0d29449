package otelasync_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
)

// deaf is work that ignores its context for a minute.
func deaf(context.Context) (int, error) {
	time.Sleep(time.Minute)
	return 7, nil
}

func TestLateResultOfAFuture(t *testing.T) {
	bubble(t, func(r *rig) {
		for _, limit := range []time.Duration{time.Second, time.Hour} { // only the first is late
			otelasync.Future(background, r.tel, "quote", func(ctx context.Context) *future.Future[int] {
				return future.Go(ctx, deaf)
			}).OrTimeout(limit)
		}
		time.Sleep(2 * time.Minute)
		r.has(series{"future_late_total{name=quote}": 1, "future_pending{name=quote}": 0})
	})
}

func TestLateResultOfAGuardAlsoReachesOnLate(t *testing.T) {
	bubble(t, func(r *rig) {
		g, got := otelasync.Guard[int](background, r.tel, "quote", nil), make(chan int, 2)
		g.OnLate(func(v int, _ error) { got <- v })
		g.SetTimeout(time.Second)
		g.Go(nil, deaf)
		time.Sleep(2 * time.Minute)
		g.Resume(8)
		r.has(series{"guard_late_total{name=quote}": 2})
		assert.Equal(r, []int{7, 8}, []int{<-got, <-got})
	})
}

func TestLateResultOfARequest(t *testing.T) {
	for name, handler := range map[string]func(*rig, asynchttp.Config) http.Handler{
		"Func": func(_ *rig, cfg asynchttp.Config) http.Handler {
			return asynchttp.Func(cfg, func(req *http.Request) (int, error) { return deaf(req.Context()) })
		},
		"Suspend": func(_ *rig, cfg asynchttp.Config) http.Handler {
			return asynchttp.Suspend(cfg, func(_ *http.Request, g *guard.Guard[int]) { g.Go(nil, deaf) })
		},
		"Handle, through Future": func(r *rig, cfg asynchttp.Config) http.Handler {
			return asynchttp.Handle(cfg, func(req *http.Request) *future.Future[int] {
				return otelasync.Future(req.Context(), r.tel, "quote", func(ctx context.Context) *future.Future[int] {
					return future.Go(ctx, deaf)
				})
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(r *rig) {
				h := routed(handler(r, asynchttp.Config{Observer: otelasync.Observer(r.tel)}))
				assert.Equal(r, http.StatusGatewayTimeout, get(h, "/accounts/1").Code)
				assert.Zero(r, r.sum("http_late"))
				time.Sleep(time.Minute)
				r.has(series{"http_late_total{" + route + "}": 1, "http_pending{" + route + "}": 0})
			})
		})
	}
}
