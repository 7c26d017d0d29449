// Package problem turns errors into RFC 9457 problem details. It is the one
// mapping from errors to HTTP statuses, and never shows an error's own text.
package problem

import (
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// A Problem is an error that is safe to show to a client, as RFC 9457 problem
// details. Return one, or wrap one, to choose the response.
type Problem struct {
	Type   string `json:"type,omitempty"`   // a URI for this kind of problem; empty means about:blank
	Title  string `json:"title"`            // empty: the text of Status
	Status int    `json:"status"`           // 400 to 599; anything else becomes 500
	Detail string `json:"detail,omitempty"` // shown to the client as it is
	Code   string `json:"code,omitempty"`   // a stable word for programs to switch on

	// RetryAfter, if positive, is sent as Retry-After, rounded up to seconds.
	RetryAfter time.Duration `json:"-"`
}

// Error gives the status, the title and the detail.
func (p *Problem) Error() string {
	q := p.filled()
	text := strconv.Itoa(q.Status) + " " + q.Title
	if q.Detail != "" {
		text += ": " + q.Detail
	}
	return text
}

// filled returns a copy of p with its defaults applied. Problems are often
// package-level variables, so p itself is never written.
func (p *Problem) filled() *Problem {
	q := *p
	if q.Status < 400 || q.Status > 599 {
		q.Status = http.StatusInternalServerError
	}
	if q.Title == "" {
		q.Title = http.StatusText(q.Status)
	}
	return &q
}

// From returns a new Problem for err: the one that err wraps, else 504 for a
// timeout, 503 or 429 for a refusal, and 500 for the rest. It never copies
// err's own text.
//
// A retry that stopped because it was told to wait too long is a 503 with that
// wait as its RetryAfter, whatever it wraps. Only a Problem outside it wins.
func From(err error) *Problem {
	p, _ := errors.AsType[*Problem](err)
	if later, ok := errors.AsType[postponed](err); ok && (p == nil || errors.Is(later, p)) {
		p = unavailable(later.RetryAfter())
	}
	refused, _ := errors.AsType[*fault.RefusedError](err)
	switch {
	case p != nil:
	case fault.IsTimeout(err):
		p = &Problem{Status: http.StatusGatewayTimeout, Code: "timeout"}
	case refused != nil:
		p = unavailable(refused.RetryAfter())
		if errors.Is(refused, fault.ErrRateLimited) {
			p.Status, p.Code = http.StatusTooManyRequests, "rate_limited"
		}
	default:
		p = &Problem{Code: "internal"}
	}
	return p.filled()
}

// postponed is the error of package retry that keeps a hint. That package
// imports this one, so its type cannot be named here.
type postponed interface {
	error
	Postponed()
	RetryAfter() time.Duration
}

func unavailable(wait time.Duration) *Problem {
	return &Problem{Status: http.StatusServiceUnavailable, Code: "unavailable", RetryAfter: max(wait, time.Second)}
}

// Write sends p as the response.
func Write(w http.ResponseWriter, p *Problem) {
	p = p.filled()
	h := w.Header()
	body, _ := json.Marshal(p) // strings and an int cannot fail
	body = append(body, '\n')
	h["Content-Length"] = []string{strconv.Itoa(len(body))}
	h["Content-Type"] = []string{"application/problem+json"}
	h["X-Content-Type-Options"] = []string{"nosniff"}
	if p.RetryAfter > 0 {
		SetRetryAfter(h, p.RetryAfter)
	}
	w.WriteHeader(p.Status)
	_, _ = w.Write(body) // fails only if the client has gone
}

// SetRetryAfter sets the Retry-After header to d, rounded up to at least a second.
func SetRetryAfter(h http.Header, d time.Duration) {
	seconds := (max(d, 1)-1)/time.Second + 1
	h["Retry-After"] = []string{strconv.FormatInt(int64(seconds), 10)}
}
