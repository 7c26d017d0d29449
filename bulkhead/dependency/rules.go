package dependency

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/timeouts"
)

// A StatusError is how IsFailure, RetryIf and OnRetry see a response whose status
// is a failure. Find it with [errors.As]. The caller gets the response itself.
type StatusError struct{ Code int }

// Error gives the status and its text.
func (e *StatusError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("dependency: status %d %s", e.Code, http.StatusText(e.Code)))
}

// A hintedError is a StatusError whose response had a Retry-After header.
type hintedError struct {
	*StatusError
	wait time.Duration
}

func (e *hintedError) Unwrap() error             { return e.StatusError }
func (e *hintedError) RetryAfter() time.Duration { return e.wait }

func statusError(resp *http.Response) error {
	err := &StatusError{resp.StatusCode}
	if wait := retryAfter(resp.Header); wait > 0 {
		return &hintedError{err, wait}
	}
	return err
}

// retryAfter returns the wait that a response asks for, or 0.
func retryAfter(h http.Header) time.Duration {
	value := strings.Trim(h.Get("Retry-After"), " \t\"")
	if value == "" {
		return 0
	}
	if seconds, err := strconv.ParseUint(value, 10, 64); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(min(seconds, uint64(math.MaxInt64/time.Second))) * time.Second
	}
	at, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which may differ from ours.
	now, err := http.ParseTime(h.Get("Date"))
	if err != nil {
		now = time.Now()
	}
	return max(at.Sub(now), 0)
}

func isFailureStatus(code int) bool {
	switch code {
	case http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false // these are about the request, and would be the same next time
	}
	return code >= 500 && code <= 599
}

// reserveAllowance is how long before a forwarded deadline a service may give up,
// in order to have the time to say so.
const reserveAllowance = time.Second

// clientRanOut reports whether a status only says that a deadline which our own client
// chose was too short. Counting that would let one client open the breaker for all.
func clientRanOut(ctx context.Context, status int) bool {
	if status != http.StatusGatewayTimeout || !timeouts.HasClientDeadline(ctx) {
		return false
	}
	at, _ := ctx.Deadline()
	return time.Until(at) <= reserveAllowance
}

func hasBody(r *http.Request) bool { return r.Body != nil && r.Body != http.NoBody }

// canResend reports whether r can be sent again without having buffered its body.
func canResend(r *http.Request) bool { return !hasBody(r) || r.GetBody != nil }

func isRead(r *http.Request) bool {
	return r.Method == "" || r.Method == http.MethodGet || r.Method == http.MethodHead
}

// isIdempotent reports whether sending r twice has the effect of sending it once,
// by RFC 9110 section 9.2.2 or because the server can recognise the repeat.
func isIdempotent(r *http.Request) bool {
	switch r.Method {
	case http.MethodPut, http.MethodDelete, http.MethodOptions, http.MethodTrace:
		return true
	}
	return isRead(r) || hasHeader(r, "Idempotency-Key")
}

// hasHeader reports whether r has a value for name. Header.Get would miss one that
// was put in the map in another letter case.
func hasHeader(r *http.Request, name string) bool {
	for key, values := range r.Header {
		if strings.EqualFold(key, name) && len(values) > 0 && strings.TrimSpace(values[0]) != "" {
			return true
		}
	}
	return false
}

func mayHedge(r *http.Request) bool {
	return isRead(r) && canResend(r) && !hasHeader(r, "Upgrade")
}

// notSent reports whether err proves that no byte of the request has left.
func notSent(err error) bool {
	socket, ok := errors.AsType[*net.OpError](err)
	return ok && (socket.Op == "dial" || socket.Op == "proxyconnect") || is[*fault.RefusedError](err)
}

// isCertificateError reports whether either side rejected the other's certificate.
func isCertificateError(err error) bool {
	// Package tls has no type for the alerts that it receives.
	socket, ok := errors.AsType[*net.OpError](err)
	if ok && socket.Op == "remote error" && strings.Contains(socket.Error(), "certificate") {
		return true
	}
	return is[*tls.CertificateVerificationError](err) ||
		is[x509.UnknownAuthorityError](err) || is[x509.HostnameError](err) || is[x509.CertificateInvalidError](err)
}

// invalidRequest has the words with which net/http refuses to send a request, over
// HTTP/1 and HTTP/2. It has no types for these errors.
var invalidRequest = []string{
	"unsupported protocol scheme", "no Host in request URL", "invalid Host header", "net/http: invalid method",
	"control character in Request.URL", "invalid request :path",
	"net/http: invalid header", "net/http: invalid trailer", "request header list larger than",
	"http: ContentLength=", "http: Request.ContentLength=", "request body larger than specified",
}

// isInvalidRequest reports whether err says that the request itself is malformed.
// Parts of a request often come from our own clients, so counting that would let
// one of them open the breaker for all.
func isInvalidRequest(err error) bool {
	text := err.Error()
	return slices.ContainsFunc(invalidRequest, func(words string) bool { return strings.Contains(text, words) })
}

// hasEnded reports whether the response to a request with that method has no body.
func hasEnded(method string, resp *http.Response) bool {
	switch {
	case resp.Body == nil || resp.Body == http.NoBody:
		return true
	case resp.StatusCode == http.StatusSwitchingProtocols:
		return false
	case method == http.MethodHead, resp.StatusCode == http.StatusNoContent, resp.StatusCode == http.StatusNotModified:
		return true
	}
	// HTTP/2 does not use NoBody, and can send trailers after an empty body.
	return resp.ProtoMajor >= 2 && resp.ContentLength == 0 && len(resp.Trailer) == 0
}

// isStream reports whether silence in resp's body is normal.
func isStream(resp *http.Response) bool {
	mediaType, _, _ := strings.Cut(resp.Header.Get("Content-Type"), ";")
	return resp.StatusCode == http.StatusSwitchingProtocols || strings.EqualFold(strings.TrimSpace(mediaType), "text/event-stream")
}

func is[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
