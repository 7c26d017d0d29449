// Package httpx is what asynckit's HTTP middleware and transports have in common.
package httpx

import (
	"maps"
	"net/http"
)

// Next is the wrapped transport. Embedding it keeps
// [http.Client.CloseIdleConnections] working through the wrapper.
type Next struct{ http.RoundTripper }

// Wrap returns next, or [http.DefaultTransport] if next is nil.
func Wrap(next http.RoundTripper) Next {
	if next == nil {
		next = http.DefaultTransport
	}
	return Next{next}
}

// CloseIdleConnections passes the call on, if the transport has that method.
func (n Next) CloseIdleConnections() {
	(&http.Client{Transport: n.RoundTripper}).CloseIdleConnections()
}

// WithHeader returns a copy of r with one header set: a transport must not
// change its caller's request. The name must be in canonical form.
func WithHeader(r *http.Request, name, value string) *http.Request {
	c := *r
	c.Header = make(http.Header, len(r.Header)+1)
	maps.Copy(c.Header, r.Header)
	c.Header[name] = []string{value}
	return &c
}
