package asynchttp_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/shutdown"
)

// underServe makes one request to h in a bubble. stop shuts down, and returns the time since the request.
func underServe(t *testing.T, h http.Handler) (resp *http.Response, stop func() time.Duration) {
	c, ln, start := shutdown.New(shutdown.Config{NoSignals: true, Delay: -1}), testkit.NewPipeListener(), time.Now()
	c.Serve("api", &http.Server{Handler: h}, ln)
	resp, err := (&http.Client{Transport: &http.Transport{DialContext: ln.DialContext}}).Get("http://test/")
	require.NoError(t, err)
	return resp, func() time.Duration {
		assert.NoError(t, c.Shutdown(t.Context()))
		return time.Since(start)
	}
}

func TestIntakeWaitsForWorkThatOutlivesItsResponse(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		resp, stop := underServe(t, serve(asynchttp.Config{Timeout: s}, after(10*s, returns(1, nil))))
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, http.StatusGatewayTimeout, resp.StatusCode)
		assert.Equal(t, 10*s, stop())
	})
}

func TestIntakeDoesNotWaitForDetachedWork(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		resp, stop := underServe(t, serve(asynchttp.Config{}, after(s, func(r *http.Request) (any, error) {
			future.Go(context.WithoutCancel(r.Context()), func(context.Context) (int, error) { time.Sleep(time.Hour); return 0, nil })
			time.Sleep(s)
			return 1, nil
		})))
		require.NoError(t, resp.Body.Close())
		assert.Less(t, stop(), 3*s)
		time.Sleep(time.Hour)
	})
}

func TestIntakeEndsAStreamQuietly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs, cfg := testkit.CaptureLogs(t), asynchttp.Config{}
		seen := watch(&cfg)
		resp, stop := underServe(t, asynchttp.Stream(cfg, func(r *http.Request, send sender) error {
			assert.NoError(t, send(1))
			<-r.Context().Done()
			time.Sleep(3 * s) // it still uses the database
			return r.Context().Err()
		}))
		defer resp.Body.Close()
		stopped := make(chan time.Duration)
		time.AfterFunc(s, func() { stopped <- stop() })
		text, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Equal(t, "data: 1\n\n", string(text))
		assert.Equal(t, 4*s, <-stopped)
		e := <-seen.ends
		assert.Equal(t, asynchttp.Succeeded, e.Outcome)
		assert.Equal(t, s, e.Total)
		assert.Empty(t, seen.lates)
		assert.NotContains(t, logs.String(), "ERROR")
	})
}

func TestAStalledStreamDoesNotHoldUpIntake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		resp, stop := underServe(t, asynchttp.Stream(asynchttp.Config{}, script(1, strings.Repeat("x", 1<<20))))
		defer resp.Body.Close()
		time.Sleep(s)
		assert.Less(t, stop(), 4*s)
	})
}
