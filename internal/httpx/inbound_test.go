package httpx_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/internal/httpx"
	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

// ours puts h behind the middleware that copies requests, the one that cancels outermost.
func ours(h http.Handler) http.Handler { return deadline.Middleware(time.Minute, mdc.Middleware(h)) }

func TestOuterMiddlewareSeesWhatTheHandlerLeft(t *testing.T) {
	for pattern, id := range map[string]string{"POST /accounts/{id}": "7", "POST /accounts/7": ""} {
		mux := http.NewServeMux()
		mux.HandleFunc(pattern, func(_ http.ResponseWriter, r *http.Request) {
			assert.NoError(t, r.ParseForm())
			r.Body = http.NoBody
			panic("also after a panic")
		})
		r := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/accounts/7?q=1", strings.NewReader("p=2"))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		body := r.Body
		assert.Panics(t, func() { ours(mux).ServeHTTP(httptest.NewRecorder(), r) })
		assert.Equal(t, []string{pattern, id, "1", "2"}, []string{r.Pattern, r.PathValue("id"), r.Form.Get("q"), r.PostForm.Get("p")})
		assert.Equal(t, t.Context(), r.Context())
		assert.Equal(t, body, r.Body)
	}
}

func TestUploadedFilesLastAsLongAsTheRequest(t *testing.T) {
	files := testkit.TempFiles(t)
	for _, stack := range []func(http.Handler) http.Handler{
		ours,
		func(h http.Handler) http.Handler { return ours(http.MaxBytesHandler(ours(h), 1<<20)) }, // which copies the request
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, end := context.WithCancel(t.Context())
			r := testkit.Upload(t, "/").WithContext(ctx) // a copy, so no server would remove them
			stack(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
				assert.NoError(t, r.ParseMultipartForm(1))
			})).ServeHTTP(httptest.NewRecorder(), r)
			synctest.Wait()
			assert.Equal(t, 1, files(), "outer middleware may still open them")
			end()
			synctest.Wait()
			assert.Zero(t, files())
		})
	}
}

func TestOuterMiddlewareSeesTheMultipartForm(t *testing.T) {
	r := testkit.Upload(t, "/")
	ours(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		assert.NoError(t, r.ParseMultipartForm(1<<20))
	})).ServeHTTP(httptest.NewRecorder(), r)
	assert.NotNil(t, r.MultipartForm)
}

func TestAWriterHasTheMethodsOfTheOneBelow(t *testing.T) {
	srv := httptest.NewServer(http.HandlerFunc(func(below http.ResponseWriter, _ *http.Request) {
		w := httpx.Writer{ResponseWriter: httpx.Writer{ResponseWriter: below}}
		assert.NoError(t, http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)))
		assert.NotNil(t, w.CloseNotify())
		assert.ErrorIs(t, w.Push("/", nil), http.ErrNotSupported)
		w.Header().Set("Content-Length", "3")
		_, _ = w.WriteString("a")
		_, _ = w.ReadFrom(strings.NewReader("b"))
		w.Flush()
		conn, _, err := w.Hijack()
		if assert.NoError(t, err) {
			_, _ = io.WriteString(conn, "c")
			assert.NoError(t, conn.Close())
		}
	}))
	defer srv.Close()
	resp, err := srv.Client().Get(srv.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "abc", string(text))

	bare := httpx.Writer{ResponseWriter: httptest.NewRecorder()}
	assert.Nil(t, bare.CloseNotify())
	assert.ErrorIs(t, bare.Push("/", nil), http.ErrNotSupported)
}
