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

	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
)

func TestALateResponseOfAFutureIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		body, writer := io.Pipe()
		w := httptest.NewRecorder()
		asynchttp.Handle(asynchttp.Config{Timeout: time.Second}, func(r *http.Request) *future.Future[asynchttp.Response] {
			return future.Go(r.Context(), func(context.Context) (asynchttp.Response, error) {
				time.Sleep(time.Minute)
				return asynchttp.Response{Body: body}, nil
			})
		}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		assert.Equal(t, http.StatusGatewayTimeout, w.Code)

		_, err := writer.Write([]byte("blocks until the reader is closed"))
		assert.ErrorIs(t, err, io.ErrClosedPipe)
	})
}
