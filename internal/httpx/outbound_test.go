package httpx_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/httpx"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type idleCloser struct {
	http.RoundTripper
	closes int
}

func (c *idleCloser) CloseIdleConnections() { c.closes++ }

func TestWrap(t *testing.T) {
	assert.Same(t, http.DefaultTransport, httpx.Wrap(nil).RoundTripper)
	next := new(idleCloser)
	(&http.Client{Transport: httpx.Wrap(next)}).CloseIdleConnections()
	assert.Equal(t, 1, next.closes)
}

func TestWithHeaderLeavesTheRequestAlone(t *testing.T) {
	r := &http.Request{Header: http.Header{"A": {"1"}, "B": {"2", "3"}}}
	assert.Equal(t, http.Header{"A": {"1"}, "B": {"4"}}, httpx.WithHeader(r, "B", "4").Header)
	assert.Equal(t, http.Header{"A": {"1"}, "B": {"2", "3"}}, r.Header)
	assert.Equal(t, http.Header{"B": {"4"}}, httpx.WithHeader(new(http.Request), "B", "4").Header)
}
