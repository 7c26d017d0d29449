package asynchttp_test

import (
	"context"
	"encoding/csv"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/future/asynchttp"
)

func ExampleDownload() {
	h := asynchttp.Func(asynchttp.Config{}, func(r *http.Request) (asynchttp.Response, error) {
		return asynchttp.Download(r, http.Header{"Content-Type": {"text/csv"}}, func(w io.Writer) error {
			out := csv.NewWriter(w)
			for id := range strings.SplitSeq(r.FormValue("ids"), ",") {
				account, err := loadAccount(r.Context(), id)
				if err != nil {
					return err
				}
				if err := out.Write([]string{account.ID, strconv.Itoa(account.Balance)}); err != nil {
					return err
				}
			}
			out.Flush()
			return out.Error()
		})
	})

	show(h, "GET", "/?ids=7")
	show(h, "GET", "/?ids=8")
	// Output:
	// 200 7,1200
	// 404 {"title":"Not Found","status":404,"code":"no_account"}
}

func downloading(write func(context.Context, io.Writer) error) http.Handler {
	return asynchttp.Func(asynchttp.Config{}, func(r *http.Request) (asynchttp.Response, error) {
		header := http.Header{"Content-Type": {"text/csv"}}
		return asynchttp.Download(r, header, func(w io.Writer) error { return write(r.Context(), w) })
	})
}

func TestDownloadEndings(t *testing.T) {
	long := strings.Repeat("a,b\n", 50_000)
	for name, c := range map[string]struct {
		text    string
		end     func() error
		status  int
		aborted bool
	}{
		"empty":         {"", func() error { return nil }, 200, false},
		"long":          {long, func() error { return nil }, 200, false},
		"early problem": {"", func() error { return errNoAccount }, 404, false},
		"early EOF":     {"", func() error { return io.EOF }, 500, false},
		"early panic":   {"", func() error { panic("oops") }, 500, false},
		"late problem":  {long, func() error { return errNoAccount }, 200, true},
		"late EOF":      {long, func() error { return io.EOF }, 200, true},
		"late panic":    {long, func() error { panic("oops") }, 200, true},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(downloading(func(_ context.Context, w io.Writer) error {
				_, err := io.WriteString(w, c.text)
				assert.NoError(t, err)
				return c.end()
			}))
			defer server.Close()
			resp, err := server.Client().Get(server.URL)
			require.NoError(t, err)
			defer resp.Body.Close()
			body, err := io.ReadAll(resp.Body)
			assert.Equal(t, c.status, resp.StatusCode)
			assert.Equal(t, c.aborted, err != nil, "reading the body: %v", err)
			if c.status == http.StatusOK && !c.aborted {
				assert.Equal(t, "text/csv", resp.Header.Get("Content-Type"))
				assert.Equal(t, c.text, string(body))
			}
		})
	}
}

func TestDownloadTimeoutEndsAtTheFirstByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := get(t.Context(), downloading(func(ctx context.Context, w io.Writer) error {
			for range 5 {
				time.Sleep(20 * time.Second)
				_, _ = io.WriteString(w, "x")
			}
			return ctx.Err()
		}))
		assert.Equal(t, "xxxxx", w.Body.String())

		w = get(t.Context(), downloading(func(ctx context.Context, w io.Writer) error {
			<-ctx.Done()
			_, _ = io.WriteString(w, "x")
			_, err := io.WriteString(w, "nobody reads this")
			assert.Error(t, err)
			return err
		}))
		assert.Equal(t, http.StatusGatewayTimeout, w.Code)
	})
}

// The bubble fails if a write stays blocked.
func TestDownloadFreesItsWriter(t *testing.T) {
	endless := func(w io.Writer) error {
		for {
			time.Sleep(time.Second)
			if _, err := io.WriteString(w, "x"); err != nil {
				return err
			}
		}
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(2500*time.Millisecond, leave)
		w := get(ctx, downloading(func(_ context.Context, w io.Writer) error { return endless(w) }))
		assert.Equal(t, "xx", w.Body.String())

		w = get(t.Context(), asynchttp.Func(asynchttp.Config{}, func(r *http.Request) (asynchttp.Response, error) {
			_, _ = asynchttp.Download(r, nil, endless)
			return asynchttp.Response{}, errNoAccount
		}))
		assert.Equal(t, http.StatusNotFound, w.Code)
		time.Sleep(time.Minute)
	})
}

func TestDownloadNeedsAFunction(t *testing.T) {
	assert.PanicsWithValue(t, "asynchttp: Download: write is nil", func() {
		_, _ = asynchttp.Download(httptest.NewRequest(http.MethodGet, "/", nil), nil, nil)
	})
}
