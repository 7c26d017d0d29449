package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"regexp"
	"strings"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// Config describes one kind of job, whose request body decodes into an In.
// Backend, Kind and Scope are required.
type Config[In any] struct {
	// Backend keeps and runs the jobs.
	Backend Backend

	// Kind names the function within the backend, and in what a durable backend
	// stores: up to 48 lower-case letters and digits, with single '-' or '_'
	// between them.
	Kind string

	// Scope returns the authenticated caller, such as a user or tenant id. Jobs
	// and keys of one scope do not exist for any other. An empty scope is
	// answered with 401; if all callers may share jobs, return a constant.
	Scope func(*http.Request) string

	// Params, if set, returns what the job needs from a POST besides its body,
	// such as path values. They are stored with the job and are part of the
	// payload that an Idempotency-Key must repeat.
	Params func(*http.Request) map[string]string

	// Validate, if set, sees every POST, repeats included, before it is accepted.
	// To turn one away, return a [*Problem]: any other error is logged, and is
	// a 500. Changes to the input are not kept.
	Validate func(*http.Request, In) error

	// RequireKey answers a POST without an Idempotency-Key with 400.
	RequireKey bool

	// Timeout limits a job from the moment it starts. Then its context ends and
	// it fails with 504, whatever the function goes on to do.
	// Zero means 10 minutes; negative means no limit.
	Timeout time.Duration

	// MaxBody is the largest request body, in bytes. Zero means 1 MiB.
	MaxBody int64

	// PollInterval is the Retry-After sent with an unfinished job, rounded up to
	// seconds. Zero means 1 s.
	PollInterval time.Duration

	// Location returns a job's URL, whose path must end in the id. Nil means the
	// path that the client posted to, then the id. Set it behind a proxy that
	// rewrites paths.
	Location func(r *http.Request, id string) string
}

const (
	idPrefix = "job_"
	idLength = len(idPrefix) + 26 // 130 random bits
)

var validKind = regexp.MustCompile(`^[a-z0-9]+([-_][a-z0-9]+)*$`)

// New registers fn with the backend and returns the handler for its jobs. Route
// both the collection and the paths one segment below it to the handler, under
// any prefix: it takes the last segment as the id.
//
// fn's result is stored as JSON. Its error, or its panic, fails the job: with
// the [*Problem] that the error wraps, else with 504 for a timeout, 503 for a
// refusal and a bare 500 for the rest. Its context ends when the job is
// cancelled or reaches its time limit, and never because a client went away.
//
// New panics if fn is nil or cfg is invalid.
func New[In, Out any](cfg Config[In], fn func(context.Context, *Job[In]) (Out, error)) http.Handler {
	switch {
	case fn == nil:
		panic("job: New: fn is nil")
	case cfg.Backend == nil:
		panic("job: Config.Backend is nil")
	case cfg.Scope == nil:
		panic("job: Config.Scope is nil: it must say whose job a request is about")
	case len(cfg.Kind) > 48 || !validKind.MatchString(cfg.Kind):
		panic(fmt.Sprintf("job: Config.Kind must be 1 to 48 lower-case letters and digits, with single - or _ between them, got %q", cfg.Kind))
	case cfg.MaxBody < 0:
		panic(fmt.Sprintf("job: Config.MaxBody must not be negative, got %d", cfg.MaxBody))
	}
	cfg.MaxBody = cmp.Or(cfg.MaxBody, 1<<20)
	if cfg.Location == nil {
		cfg.Location = belowRequest
	}
	cfg.Backend.Register(cfg.Kind, newRunner(cmp.Or(cfg.Timeout, 10*time.Minute), fn))
	return &handler[In]{cfg, "job handler " + cfg.Kind}
}

type handler[In any] struct {
	Config[In]
	where string // for the log of a panic
}

func (h *handler[In]) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// The answer depends on who asks, and changes.
	w.Header()["Cache-Control"] = []string{"no-store"}
	fault.Call(r.Context(), h.where,
		func(context.Context) (Record, error) { return h.serve(w, r) },
		func(rec Record, err error) {
			if err != nil {
				writeError(w, r, h.Kind, err)
			} else {
				writeStatus(w, r, &rec, h.PollInterval)
			}
		})
}

func (h *handler[In]) serve(w http.ResponseWriter, r *http.Request) (Record, error) {
	ref := Ref{Kind: h.Kind, Scope: h.Scope(r), ID: path.Base(r.URL.Path)}
	if ref.Scope == "" {
		return Record{}, &Problem{Status: http.StatusUnauthorized, Code: "unauthorized", Detail: "The request does not identify its caller."}
	}
	allow := "POST"
	if isID(ref.ID) {
		allow = "GET, HEAD, DELETE"
		switch r.Method {
		case http.MethodGet, http.MethodHead:
			return h.Backend.Get(r.Context(), ref)
		case http.MethodDelete:
			return h.Backend.Cancel(r.Context(), ref)
		}
	} else {
		switch r.Method {
		case http.MethodPost:
			if strings.HasSuffix(r.Pattern, "/{id}") { // nothing is routed to a job below that
				return Record{}, ErrNotFound
			}
			return h.submit(w, r, ref.Scope)
		case http.MethodGet, http.MethodHead, http.MethodDelete:
			return Record{}, ErrNotFound
		}
	}
	w.Header().Set("Allow", allow)
	return Record{}, &Problem{Status: http.StatusMethodNotAllowed, Code: "method_not_allowed"}
}

func (h *handler[In]) submit(w http.ResponseWriter, r *http.Request, scope string) (Record, error) {
	key, err := idempotencyKey(r.Header, h.RequireKey)
	if err != nil {
		return Record{}, err
	}
	body, err := readBody(w, r, h.MaxBody)
	if err != nil {
		return Record{}, err
	}
	var in In
	if body, err = decode(body, &in); err != nil {
		return Record{}, err
	}
	if h.Validate != nil {
		if err := h.Validate(r, in); err != nil {
			return Record{}, err
		}
	}

	id := (idPrefix + rand.Text())[:idLength]
	s := Submission{Ref: Ref{Kind: h.Kind, Scope: scope, ID: id}, Input: body}
	if h.Params != nil {
		s.Params = h.Params(r)
	}
	if key != "" {
		s.Key, s.Fingerprint = keyDigest(h.Kind, scope, key), fingerprint(s.Params, body)
	}
	rec, err := h.Backend.Submit(r.Context(), s)
	if err == nil {
		w.Header()["Location"] = []string{h.Location(r, rec.ID)}
	}
	return rec, err
}

func isID(s string) bool {
	if len(s) != idLength || !strings.HasPrefix(s, idPrefix) {
		return false
	}
	return !strings.ContainsFunc(s[len(idPrefix):], func(c rune) bool {
		return (c < 'A' || c > 'Z') && (c < '2' || c > '7')
	})
}

// belowRequest is the default Location.
func belowRequest(r *http.Request, id string) string {
	// Routers strip prefixes from r.URL, but leave RequestURI as it was sent.
	u := r.URL
	if r.RequestURI != u.Path {
		if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
			u = sent
		}
	}
	// Join cleans the path too: "//host" would name another server.
	return path.Join("/", u.EscapedPath(), id)
}
