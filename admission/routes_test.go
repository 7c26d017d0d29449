package admission_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/internal/testkit"
)

var nothing = http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})

func get(ctx context.Context, h http.Handler, path string) {
	r := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path}}
	h.ServeHTTP(&httptest.ResponseRecorder{}, r.WithContext(ctx))
}

// names returns the routes, with a tilde before those that were made from a path.
func names(c *admission.Controller) (all []string) {
	for _, r := range c.Stats().Routes {
		if r.FromPath {
			r.Name = "~" + r.Name
		}
		all = append(all, r.Name)
	}
	return all
}

func routeStats(t *testing.T, c *admission.Controller, name string) admission.RouteStats {
	t.Helper()
	for _, r := range c.Stats().Routes {
		if r.Name == name {
			return r
		}
	}
	t.Errorf("no route %q", name)
	return admission.RouteStats{}
}

// letters returns a different word for each i, which does not look like an id.
func letters(i int) string {
	return strings.Map(func(r rune) rune { return r - '0' + 'a' }, fmt.Sprint(i))
}

func TestRouteFromAPath(t *testing.T) {
	for path, want := range map[string]string{
		"":                                      "/",
		"//users//7/":                           "/users/*",
		"/v2/oauth2/s3":                         "/v2/oauth2/s3",
		"/orders/ord_8f3k2/at":                  "/orders/*/at",
		"/a/b/c/d/e/f/g/h/i/j":                  "/a/b/c/d/e/f/g/h",
		"/\xff":                                 "/?",
		"/f47ac10b-58cc-4372-a567-0e02b2c3d479": "/*",
		"/" + strings.Repeat("x", 1<<20):        "/*",
	} {
		c := admission.New(admission.Config{})
		get(background, c.Middleware(nothing), path)
		assert.Equal(t, []string{"~GET " + want}, names(c))
	}
}

func FuzzRouteFromAPath(f *testing.F) {
	f.Add("/users/7/posts")
	f.Add(strings.Repeat("/"+strings.Repeat("é", 20), 9))
	f.Fuzz(func(t *testing.T, path string) {
		c := admission.New(admission.Config{})
		get(background, c.Middleware(nothing), path)
		get(background, c.Middleware(nothing), path)
		require.Len(t, names(c), 1)
		assert.LessOrEqual(t, len(names(c)[0]), 257)
	})
}

func TestRouteFromANameOrAPattern(t *testing.T) {
	inner := http.NewServeMux()
	inner.Handle("GET /api/users/{id}", nothing)
	inner.Handle("/api/teams/{name}/", nothing)
	for _, tc := range []struct {
		mount, name, path string
		next              http.Handler
		want              []string
	}{
		{"/", "", "/api/users/bob", inner, []string{"GET /api/users/{id}"}},
		{"/", "given", "/api/users/bob", inner, []string{"given"}},
		{"/", strings.Repeat("x", 999), "/", inner, []string{strings.Repeat("x", 256)}},
		{"/", "", "/unknown", inner, nil},
		{"/", "", "/api/teams/red", inner, []string{"~GET /api/teams/red"}}, // a redirect
		{"/users/{id}", "", "/users/bob", nothing, []string{"/users/{id}"}},
		{"/api/", "", "/api/", nothing, []string{"/api/"}},
		{"/api/", "", "/api/users/7", nothing, []string{"~GET /api/users/*"}}, // a whole router
	} {
		c, outer := admission.New(admission.Config{}), http.NewServeMux()
		outer.Handle(tc.mount, c.Middleware(tc.next))
		get(admission.WithRoute(background, tc.name), outer, tc.path)
		assert.Equal(t, tc.want, names(c), tc.path)
	}
}

func TestAdmitRequest(t *testing.T) {
	c := admission.New(admission.Config{})
	ticket, err := c.AdmitRequest(background, httptest.NewRequest(http.MethodPut, "/files/12", nil))
	require.NoError(t, err)
	admit(t, c)
	assert.Equal(t, []admission.RouteStats{{InFlight: 1}, {Name: "PUT /files/*", FromPath: true, InFlight: 1}}, c.Stats().Routes)
	ticket.Release()
}

func TestUserNamesBecomeOneRoute(t *testing.T) {
	c, rng := admission.New(admission.Config{}), testkit.Rand(t)
	h := c.Middleware(nothing)
	for range 5000 {
		get(background, h, "/users/"+letters(rng.IntN(2000))+"/posts")
	}
	assert.Contains(t, names(c), "~GET /users/*/posts")
	assert.Less(t, len(names(c)), 200)
	for range 100 {
		get(background, h, "/users/search")
	}
	assert.Contains(t, names(c), "~GET /users/search", "a frequent word is no id")
}

func liveBytes() int64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return int64(m.HeapAlloc)
}

func TestAFloodOfNamesNeitherGrowsMemoryNorCostsARouteItsProtection(t *testing.T) {
	flood := 100_000
	if testkit.Instrumented() {
		flood = 10_000
	}
	for name, send := range map[string]func(c *admission.Controller, i int){
		"paths": func(c *admission.Controller, i int) { get(background, c.Middleware(nothing), "/"+letters(i)+"/x") },
		"deep paths": func(c *admission.Controller, i int) {
			get(background, c.Middleware(nothing), "/"+letters(i%100)+"/"+letters(i/100%100)+"/"+letters(i)+"/x")
		},
		"routes and tenants": func(c *admission.Controller, i int) {
			ticket, _ := c.Admit(admission.WithTenant(admission.WithRoute(background, letters(i)), letters(i)))
			ticket.Release()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s, before := newService(admission.Config{}, 4), liveBytes()
			s.Go(func() {
				for i := range flood {
					if send(s.Controller, i); i%(flood/1000) == 0 {
						time.Sleep(8 * ms)
					}
				}
			})
			time.Sleep(time.Second) // the real route comes when the tables are full
			wanted := work{takes: 20 * ms, path: "/real/7"}
			s.offer(600, 4*time.Second, wanted)
			assert.Greater(t, s.offer(600, 2*time.Second, wanted), 180.0, name)
			r := routeStats(t, s.Controller, "GET /real/*")
			assert.True(t, r.Limited && r.InFlight < 20, "%s: %+v", name, r)
			s.Wait()
			assert.Less(t, liveBytes()-before, int64(8<<20), name)
			assert.LessOrEqual(t, len(s.Stats().Routes), 1025, name)

			time.Sleep(10 * time.Minute)
			get(background, s.Middleware(nothing), "/new")
			assert.Equal(t, []string{"~GET /new"}, names(s.Controller), "%s: idle routes are forgotten", name)
		})
	}
}

func TestMaxPerRoute(t *testing.T) {
	assert.Panics(t, func() { admission.New(admission.Config{MaxPerRoute: -1}) })
	synctest.Test(t, func(t *testing.T) {
		c, streams := admission.New(admission.Config{MaxPerRoute: 3}), admission.WithRoute(background, "streams")
		var last *admission.Ticket
		for range 3 {
			last = start(streams, c).ticket
			last.Detach()
		}
		refusal(t, start(streams, c).wait(), admission.ErrOverloaded)
		assert.Equal(t, uint64(1), routeStats(t, c, "streams").Rejected)
		admit(t, c)
		next := start(streams, c)
		last.Release()
		assert.True(t, next.admitted())
	})
}

func TestRoutesThatFindNoRoomShareTheUnnamedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := admission.New(admission.Config{})
		for i := range 1030 {
			_, err := c.Admit(admission.WithRoute(background, letters(i)))
			require.NoError(t, err)
		}
		assert.Len(t, c.Stats().Routes, 1025)
		assert.Equal(t, 6, routeStats(t, c, "").InFlight)
	})
}
