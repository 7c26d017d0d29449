package otelasync_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"

	"github.com/asynckit/asynckit/bulkhead"
	otelasync "github.com/asynckit/asynckit/contrib/otel"
	"github.com/asynckit/asynckit/future/asynchttp"
)

func TestGlobalProvidersMayComeLater(t *testing.T) {
	// They take over from the defaults only once, so this needs a process of its own.
	if os.Getenv("OTELASYNC_CHILD") == "" {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
		cmd.Env = append(os.Environ(), "OTELASYNC_CHILD=1")
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, string(output))
		assert.Contains(t, string(output), "--- PASS")
		return
	}
	tel := otelasync.New(otelasync.Config{})
	otelasync.Observe(tel, bulkhead.New(bulkhead.Config{Name: "early", Limit: 3}))
	otelasync.Observe(tel, bulkhead.New(bulkhead.Config{Name: "stopped", Limit: 4}))()
	h := routed(asynchttp.Func(asynchttp.Config{Observer: otelasync.Observer(tel)}, ok))
	get(h, "/accounts/1") // nobody listens yet

	r := newRig(t)
	otel.SetMeterProvider(r.meters)
	otel.SetTracerProvider(r.tracers)
	otelasync.Observe(tel, bulkhead.New(bulkhead.Config{Name: "late", Limit: 5}))
	get(h, "/accounts/1")
	r.has(series{"bulkhead_limit{name=early}": 3, "bulkhead_limit{name=late}": 5, "http_duration_seconds_count{outcome=success," + route + "}": 1})
	assert.EqualValues(t, 8, r.sum("bulkhead_limit"))
	assert.Len(t, r.spans.Ended(), 1)
}
