package admission_test

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/admission"
)

func TestASickRouteCostsAHealthyOneNothing(t *testing.T) {
	for name, sick := range map[string]work{
		"overloaded": {route: "sick", takes: 20 * ms},
		"timing out": {route: "sick", takes: 800 * ms, aside: true, err: errWork},
		"hung":       {route: "sick", takes: time.Minute, aside: true},
	} {
		t.Run(name, func(t *testing.T) {
			withService(t, 4, func(t *testing.T, s *service) {
				well := work{route: "well", takes: 80 * ms, aside: true}
				s.offer(200, 3*time.Second, well, work{route: "sick", takes: 20 * ms})
				s.offer(1000, 4*time.Second, well, sick)
				r := routeStats(t, s.Controller, "well")
				assert.Equal(t, []any{false, uint64(0)}, []any{r.Limited, r.Rejected})
				assert.InEpsilon(t, 80*ms, r.Baseline, 0.15)
				r = routeStats(t, s.Controller, "sick")
				assert.True(t, r.Limited && r.Rejected > 0 && r.InFlight < 400, "%+v", r)

				s.offer(100, 25*time.Second, work{route: "sick", takes: 20 * ms})
				assert.False(t, routeStats(t, s.Controller, "sick").Limited, "it is free again")
			})
		})
	}
}

func TestManySmallRoutesOverloadAPool(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		var kinds []work
		for i := range 200 {
			kinds = append(kinds, work{route: letters(i), takes: 20 * ms})
		}
		s.offer(1000, 4*time.Second, kinds...)
		assert.Greater(t, s.offer(1000, 2*time.Second, kinds...), 190.0)
		between(t, 4, 40, s.Stats().InFlight)
	})
}

func TestASlowQueryLeavesRoomForAQuickRoute(t *testing.T) {
	withService(t, 20, func(t *testing.T, s *service) {
		lookup, query := work{route: "lookup", takes: 5 * ms}, work{route: "query", takes: time.Second}
		s.Go(func() { s.offer(5, 5*time.Second, query); s.offer(50, 25*time.Second, query) })
		s.offer(200, 15*time.Second, lookup)
		assert.Greater(t, s.offer(200, 15*time.Second, lookup), 195.0)
		assert.True(t, routeStats(t, s.Controller, "query").Limited)
	})
}

func TestABurstIsPacedButNotRefused(t *testing.T) {
	for _, queue := range []int{-1, 10} {
		synctest.Test(t, func(t *testing.T) {
			s := newService(admission.Config{MaxQueue: queue}, 500)
			s.burst(500, slow)
			s.Wait()
			assert.EqualValues(t, 500, s.answered.Load())
		})
	}
}

func TestPausesAndStreamsAreNoLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := admission.New(admission.Config{})
		ticket := admit(t, c)
		ticket.Resume() // with no pause to end
		for _, step := range []func(){func() {}, ticket.Pause, ticket.Pause, ticket.Resume, ticket.Resume, ticket.Detach, ticket.Pause} {
			step()
			time.Sleep(10 * ms)
		}
		assert.Equal(t, 1, c.Stats().InFlight)
		ticket.Release()
		for _, ended := range []*admission.Ticket{ticket, nil} {
			ended.Pause()
			ended.Resume()
			ended.Detach()
		}
		assert.Equal(t, admission.Stats{Limit: unlimited, Latency: 20 * ms}, c.Stats())
	})
}

// A slowClient takes a second for each read and write.
type slowClient struct{ *httptest.ResponseRecorder }

func (slowClient) Read([]byte) (int, error)                { time.Sleep(time.Second); return 0, io.EOF }
func (slowClient) Write(p []byte) (int, error)             { time.Sleep(time.Second); return len(p), nil }
func (c slowClient) WriteString(s string) (n int, e error) { return c.Write([]byte(s)) }
func (slowClient) Flush()                                  { time.Sleep(time.Second) }

func TestMiddlewareLeavesOutTheClientsTime(t *testing.T) {
	large := strings.Repeat("x", 1<<20)
	for name, h := range map[string]http.HandlerFunc{
		"upload":      func(_ http.ResponseWriter, r *http.Request) { _, _ = io.ReadAll(r.Body) },
		"Write":       func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(large)); w.(http.Flusher).Flush() },
		"WriteString": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, large) },
		"ReadFrom": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = w.(io.ReaderFrom).ReadFrom(bytes.NewBufferString(large))
		},
		"event stream": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "Text/Event-Stream ; charset=utf-8")
			w.(http.Flusher).Flush()
			time.Sleep(time.Hour)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			c, client := admission.New(admission.Config{}), slowClient{httptest.NewRecorder()}
			r := httptest.NewRequest(http.MethodPost, "/files", client)
			body, mux := r.Body, http.NewServeMux()
			mux.HandleFunc("POST /files", func(w http.ResponseWriter, inner *http.Request) {
				assert.Equal(t, body, r.Body, "net/http looks at the body of its own request")
				time.Sleep(5 * ms)
				h(w, inner)
			})
			c.Middleware(mux).ServeHTTP(client, r)
			assert.Equal(t, "POST /files", r.Pattern)
			route := routeStats(t, c, "POST /files")
			assert.Equal(t, []any{5 * ms, 5 * ms}, []any{route.Latency, route.Baseline}, name)
		})
	}
}

func TestALimitedRouteOfUploadsIsBounded(t *testing.T) {
	withService(t, 4, func(t *testing.T, s *service) {
		upload := work{takes: 20 * ms, pause: 500 * ms}
		s.offer(600, 10*time.Second, upload)
		assert.Greater(t, s.offer(600, 3*time.Second, upload), 100.0)
		assert.Less(t, s.Stats().InFlight, 300)
	})
}

func TestNoQueueMeansRefusalOnlyOfACongestedRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newService(admission.Config{MaxWait: -1}, 4)
		s.offer(1000, 4*time.Second, quick)
		assert.Greater(t, s.offer(1000, 2*time.Second, quick), 180.0)
		between(t, 3, 10, s.Stats().InFlight)
		s.Wait()
	})
}
