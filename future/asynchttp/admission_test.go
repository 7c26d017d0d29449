package asynchttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
)

func TestAdmissionIsToldTheRoute(t *testing.T) {
	cfg := asynchttp.Config{Admission: admission.New(admission.Config{})}
	get(t.Context(), asynchttp.Suspend(cfg, func(_ *http.Request, g *guard.Guard[int]) { g.Resume(1) }))
	routes := cfg.Admission.Stats().Routes
	require.Len(t, routes, 1)
	assert.Equal(t, "GET /accounts/{id}", routes[0].Name)
}

func TestAClientsTimeIsNotTheServicesLatency(t *testing.T) {
	const work = 10 * time.Millisecond
	for name, serve := range map[string]func(asynchttp.Config){
		"an upload": func(cfg asynchttp.Config) {
			pr, pw := io.Pipe()
			time.AfterFunc(10*s, func() { _ = pw.Close() })
			asynchttp.Func(cfg, after(work, echo)).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", pr))
		},
		"a download": func(cfg asynchttp.Config) {
			ctx := context.Background()
			get(ctx, asynchttp.Func(cfg, after(work, returns(&download{ctx: ctx, left: 1, pause: 10 * s}, nil))))
		},
		"a stream": func(cfg asynchttp.Config) {
			stream(cfg, httptest.NewRequest(http.MethodGet, "/", nil), script(work, 1, 10*s))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			cfg := asynchttp.Config{Admission: admission.New(admission.Config{})}
			serve(cfg)
			assert.InEpsilon(t, work, cfg.Admission.Stats().Routes[0].Latency, 0.5, name)
		})
	}
}
