package asynchttp_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/future/asynchttp"
)

// A wire is an HTTP/1 connection whose client sends text and then nothing more.
type wire struct {
	*httptest.ResponseRecorder
	text     *strings.Reader
	stalls   bool
	deadline time.Time
}

func (w *wire) SetReadDeadline(at time.Time) error {
	w.deadline = at
	return nil
}

func (w *wire) Read(p []byte) (int, error) {
	if w.stalls && w.text.Len() == 0 {
		time.Sleep(time.Until(w.deadline))
		return 0, io.ErrUnexpectedEOF
	}
	return w.text.Read(p)
}

func TestWhatAnUnreadBodyCosts(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		for name, c := range map[string]struct {
			work   time.Duration
			stalls bool
			takes  time.Duration
		}{
			"whole":              {0, false, 0},
			"stalled":            {0, true, 250 * time.Millisecond},
			"stalled, timed out": {2 * s, true, s},
		} {
			w, start := &wire{httptest.NewRecorder(), strings.NewReader("text"), c.stalls, time.Time{}}, time.Now()
			serve(asynchttp.Config{Timeout: s}, after(c.work, returns(1, nil))).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", w))
			assert.Equal(t, c.takes, time.Since(start), name)
			assert.Equal(t, c.stalls, w.Header().Get("Connection") == "close", name)
			assert.Equal(t, !c.stalls, w.deadline.IsZero(), "%s: a connection that is kept has no deadline", name)
			time.Sleep(c.work)
		}
	})
}

func TestBodyOverTheLimit(t *testing.T) {
	eachStyle(t, func(t *testing.T, serve style) {
		w := httptest.NewRecorder()
		http.MaxBytesHandler(serve(asynchttp.Config{}, echo), 3).ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", strings.NewReader("four")))
		assert.Equal(t, http.StatusRequestEntityTooLarge, w.Code)
		assert.Contains(t, w.Body.String(), "The body is over 3 bytes.")
	})
}
