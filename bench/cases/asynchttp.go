package cases

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
)

type asynchttpEntry struct {
	ID     int    `json:"id"`
	Payee  string `json:"payee"`
	Amount int64  `json:"amount"`
}

func asynchttpLoopback(clients int) func(http.Handler) func(*testing.B) {
	return func(h http.Handler) func(*testing.B) {
		return func(b *testing.B) {
			srv := httptest.NewServer(h)
			defer srv.Close()
			srv.Client().Transport.(*http.Transport).MaxIdleConnsPerHost = clients
			b.ResetTimer()
			spread(b, clients, func(_, ops int) {
				for range ops {
					resp, err := srv.Client().Get(srv.URL)
					check(err)
					_, err = io.Copy(io.Discard, resp.Body)
					check(err)
					check(resp.Body.Close())
					if resp.StatusCode != http.StatusOK {
						panic(resp.Status)
					}
				}
			})
			b.StopTimer()
		}
	}
}

func asynchttpCase(name, variant string, entries int, drive func(http.Handler) func(*testing.B)) Case {
	type result = []asynchttpEntry
	value := make(result, entries)
	for i := range value {
		value[i] = asynchttpEntry{i, fmt.Sprint("payee ", i), int64(i) * 1999}
	}
	var cfg asynchttp.Config
	ours := map[string]http.Handler{
		"Func": asynchttp.Func(cfg, func(*http.Request) (result, error) { return value, nil }),
		"Handle": asynchttp.Handle(cfg, func(r *http.Request) *future.Future[result] {
			return future.Go(r.Context(), func(context.Context) (result, error) { return value, nil })
		}),
		"Suspend": asynchttp.Suspend(cfg, func(_ *http.Request, g *guard.Guard[result]) { go g.Resume(value) }),
	}
	peer := http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		check(json.NewEncoder(w).Encode(value))
	}), 30*time.Second, "")
	return Case{
		Name: "asynchttp/" + name + variant, Varied: variant != "",
		What:  "A GET over loopback, under a timeout, answered with a small JSON value.",
		Ours:  drive(ours[name]),
		Peers: []Peer{{"http.TimeoutHandler", drive(peer)}},
	}
}

func init() {
	for _, name := range []string{"Func", "Handle", "Suspend"} {
		c := asynchttpCase(name, "", 3, asynchttpLoopback(1))
		if name == "Func" { // the one that does the peer's job and no more
			c.Target = 1
		}
		add(c,
			asynchttpCase(name, "/no-network", 3, serving),
			asynchttpCase(name, "/32-clients", 3, asynchttpLoopback(32)),
			asynchttpCase(name, "/1000-entries", 1000, asynchttpLoopback(1)))
	}
}
