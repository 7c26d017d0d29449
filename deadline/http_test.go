package deadline_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/deadline"
)

func TestMiddleware(t *testing.T) {
	const limit = 10 * time.Hour
	for want, headers := range map[time.Duration][]string{
		0:                    {"0n", "0S", "000H"},
		5 * time.Nanosecond:  {"5n", "5N"},
		5 * time.Microsecond: {"5u", "5U"},
		5 * ms:               {"5m", " 5m\t", `"5m"`, "00000000005m", "9S\n5m", "5m\n9S", "9S, 5m", "junk,5m,", "5m\n"},
		5 * time.Second:      {"5S", "5s", "5000000000n"},
		5 * time.Minute:      {"5M"},
		5 * time.Hour:        {"5H", "5h"},
		limit: {
			"", "m", "5", "5x", "-5m", "+5m", "1.5S", "5ms", "5 m", "0x5m", "1_0m", "５m", "\x00",
			"11H", "99999999H", "2562048H", "9223372036854775808n", strings.Repeat("9", 1000) + "S",
		},
	} {
		for _, header := range headers {
			bubble(t, fmt.Sprintf("%.20q", header), func(t *testing.T) {
				var inner context.Context
				serve(t.Context(), limit, strings.Split(header, "\n"), func(ctx context.Context) {
					inner = ctx
					assert.Equal(t, want, left(ctx))
					assert.Equal(t, want == 0, ctx.Err() != nil)
				})
				assert.Error(t, inner.Err(), "it ends with the handler")
			})
		}
	}
	bubble(t, "no limit", func(t *testing.T) {
		for header, want := range map[string]time.Duration{"": none, "5m": 5 * ms, "99999999H": forever} {
			got := time.Duration(-1)
			serve(t.Context(), 0, []string{header}, func(ctx context.Context) { got = left(ctx) })
			assert.Equal(t, want, got)
		}
	})
}

type tripper func(*http.Request) (*http.Response, error)

func (f tripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// send returns the header that Transport passes on.
func send(t *testing.T, r *http.Request) (sent http.Header, err error) {
	resp, err := deadline.Transport(tripper(func(r *http.Request) (*http.Response, error) {
		sent = r.Header
		return &http.Response{Body: http.NoBody}, nil
	})).RoundTrip(r)
	if err == nil {
		assert.NoError(t, resp.Body.Close())
	}
	return sent, err
}

func TestTransportSendsWhatIsLeft(t *testing.T) {
	for _, c := range []struct {
		left      time.Duration
		had, want string
	}{
		{none, "", ""},
		{none, "5S", "5S"},
		{1, "", "1n"},
		{99_999_999, "", "99999999n"},
		{100 * ms, "", "100000u"},
		{100*ms + 1, "", "100001u"},
		{99_999_999*time.Microsecond + 1, "", "100000m"},
		{forever, "", "2562048H"},
		{time.Second, "1H", "1000000u"},
		{time.Second, "junk", "1000000u"},
		{time.Second, "5m", "5000000n"},
		{time.Second, "0m", "0n"},
	} {
		bubble(t, fmt.Sprint(c), func(t *testing.T) {
			r := httptest.NewRequestWithContext(timeout(t, c.left), http.MethodGet, "/", nil)
			r.Header.Set("Accept", "text/plain")
			if c.had != "" {
				r.Header.Set("Grpc-Timeout", c.had)
			}
			before := r.Header.Clone()
			sent, err := send(t, r)
			require.NoError(t, err)
			assert.Equal(t, c.want, strings.Join(sent["Grpc-Timeout"], ","))
			assert.Equal(t, "text/plain", sent.Get("Accept"))
			assert.Equal(t, before, r.Header, "the caller's request is untouched")
		})
	}
}

type closer struct {
	io.Reader
	http.RoundTripper
	closed int
}

func (c *closer) Close() error          { c.closed++; return nil }
func (c *closer) CloseIdleConnections() { c.closed++ }

func TestTransportCloses(t *testing.T) {
	body := new(closer)
	sent, err := send(t, httptest.NewRequestWithContext(timeout(t, 0), http.MethodPost, "/", body))
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Nil(t, sent)
	assert.Equal(t, 1, body.closed)

	next := new(closer)
	(&http.Client{Transport: deadline.Transport(next)}).CloseIdleConnections()
	assert.Equal(t, 1, next.closed)
}

func TestTransportLeavesTheBodyReadable(t *testing.T) {
	answered := make(chan struct{})
	server := httptest.NewServer(deadline.Middleware(0, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, http.NewResponseController(w).Flush())
		<-answered
		fmt.Fprint(w, left(r.Context()).Round(time.Hour))
	})))
	defer server.Close()

	client := &http.Client{Transport: deadline.Transport(server.Client().Transport), Timeout: time.Hour}
	resp, err := client.Get(server.URL)
	close(answered)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "1h0m0s", string(body))
}
