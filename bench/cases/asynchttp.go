package cases

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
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

func asynchttpEntries(n int) []asynchttpEntry {
	entries := make([]asynchttpEntry, n)
	for i := range entries {
		entries[i] = asynchttpEntry{i, fmt.Sprint("payee ", i), int64(i) * 1999}
	}
	return entries
}

func asynchttpGet(srv *httptest.Server) {
	resp, err := srv.Client().Get(srv.URL)
	check(err)
	_, err = io.Copy(io.Discard, resp.Body)
	check(err)
	check(resp.Body.Close())
	if resp.StatusCode != http.StatusOK {
		panic(resp.Status)
	}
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
					asynchttpGet(srv)
				}
			})
			b.StopTimer()
		}
	}
}

func asynchttpCase(name, variant string, entries int, drive func(http.Handler) func(*testing.B)) Case {
	type result = []asynchttpEntry
	value := asynchttpEntries(entries)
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

// asynchttpStream sends b.N events over loopback, each flushed on its own.
func asynchttpStream(variant string, entries, clients int) Case {
	value := asynchttpEntries(entries)
	drive := func(handler func(events int) http.Handler) func(*testing.B) {
		return func(b *testing.B) {
			srv := httptest.NewServer(handler(max(b.N/clients, 1)))
			defer srv.Close()
			b.ResetTimer()
			var wg sync.WaitGroup
			for range clients {
				wg.Go(func() { asynchttpGet(srv) })
			}
			wg.Wait()
			b.StopTimer()
		}
	}
	return Case{
		Name: "asynchttp/Stream" + variant, Varied: variant != "",
		What: "One server-sent event over loopback, as JSON, flushed, with a limit on a blocked write.",
		Ours: drive(func(events int) http.Handler {
			return asynchttp.Stream(asynchttp.Config{}, func(_ *http.Request, send func([]asynchttpEntry) error) error {
				for range events {
					check(send(value))
				}
				return nil
			})
		}),
		Peers: []Peer{{"by hand", drive(func(events int) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				conn, encoder := http.NewResponseController(w), json.NewEncoder(w)
				for range events {
					check(conn.SetWriteDeadline(time.Now().Add(30 * time.Second)))
					_, _ = io.WriteString(w, "data: ") // Flush reports a failure
					check(encoder.Encode(value))
					_, _ = io.WriteString(w, "\n")
					check(conn.Flush())
				}
			})
		})}},
	}
}

func init() {
	add(asynchttpStream("", 3, 1), asynchttpStream("/32-clients", 3, 32), asynchttpStream("/1000-entries", 1000, 1))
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
