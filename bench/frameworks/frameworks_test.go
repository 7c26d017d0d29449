package frameworks

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

func TestMain(m *testing.M) {
	gin.SetMode(gin.TestMode)
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// ours puts h behind each of our middleware.
func ours(h http.Handler) http.Handler {
	return mdc.Middleware(deadline.Middleware(time.Minute, admission.New(admission.Config{}).Middleware(h)))
}

// serve serves h under a coordinator. stop shuts it down.
func serve(t *testing.T, h http.Handler) (url string, stop func()) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	c := shutdown.New(shutdown.Config{Delay: -1, NoSignals: true})
	c.Serve("api", &http.Server{Handler: h}, ln)
	return "http://" + ln.Addr().String(), func() {
		http.DefaultClient.CloseIdleConnections()
		assert.NoError(t, c.Shutdown(context.Background()))
	}
}

// fetch posts a form with a file, and returns the status and the body.
func fetch(t *testing.T, url string) string {
	resp, err := http.DefaultClient.Do(testkit.Upload(t, url))
	if err != nil {
		return "aborted"
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	if err != nil {
		return "aborted"
	}
	return fmt.Sprint(resp.StatusCode, " ", string(text))
}

var events = asynchttp.Stream(asynchttp.Config{}, func(_ *http.Request, send func(int) error) error { return send(1) })

var aborts = asynchttp.Func(asynchttp.Config{}, func(*http.Request) (int, error) { panic(http.ErrAbortHandler) })

func TestGin(t *testing.T) {
	files, router := testkit.TempFiles(t), gin.New()
	router.MaxMultipartMemory = 1
	router.Use(gin.RecoveryWithWriter(io.Discard))
	router.POST("/upload", func(c *gin.Context) {
		_, err := c.FormFile("file")
		c.String(http.StatusOK, "%v %d", err, files())
	})
	router.POST("/stream", func(c *gin.Context) { // which needs CloseNotify and Flush
		c.Stream(func(w io.Writer) bool { _, _ = io.WriteString(w, "step"); return false })
	})
	router.POST("/hijack", func(c *gin.Context) {
		_, _ = io.Copy(io.Discard, c.Request.Body)
		conn, _, err := c.Writer.Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "HTTP/1.0 200 OK\r\n\r\nraw")
			assert.NoError(t, conn.Close())
		}
	})
	router.POST("/events", gin.WrapH(ours(events)))
	router.POST("/abort", gin.WrapH(aborts))

	url, stop := serve(t, ours(router))
	for path, want := range map[string]string{
		"/upload": "200 <nil> 1", "/stream": "200 step", "/hijack": "200 raw", "/events": "200 data: 1\n\n", "/abort": "aborted",
	} {
		assert.Equal(t, want, fetch(t, url+path), path)
	}
	stop()
	assert.Zero(t, files())
}

func TestChi(t *testing.T) {
	files, router, late := testkit.TempFiles(t), chi.NewRouter(), make(chan string)
	router.Use(middleware.Recoverer, middleware.Compress(1), ours)
	router.Post("/upload", func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.ParseMultipartForm(1), " ", files()) })
	router.Method(http.MethodPost, "/events", events)
	router.Method(http.MethodPost, "/abort", aborts)
	router.Method(http.MethodPost, "/accounts/{id}", asynchttp.Func(asynchttp.Config{Timeout: time.Second}, func(r *http.Request) (int, error) {
		<-late
		late <- r.Pattern + " " + r.PathValue("id")
		return 0, nil
	}))

	url, stop := serve(t, router)
	assert.Contains(t, fetch(t, url+"/accounts/7"), "504 ")
	for path, want := range map[string]string{"/upload": "200 <nil> 1", "/events": "200 data: 1\n\n", "/abort": "aborted"} {
		assert.Equal(t, want, fetch(t, url+path), path)
	}
	late <- "go on" // chi has reused its route context by now
	assert.Equal(t, "/accounts/{id} 7", <-late)
	stop()
	// chi copies the request before we see it, so net/http removes nothing.
	assert.Eventually(t, func() bool { return files() == 0 }, time.Minute, time.Millisecond)
}
