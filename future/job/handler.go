package job

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"path"
	"strings"

	"github.com/asynckit/asynckit/fault"
)

// ServeHTTP submits a job for a POST, and answers a GET or a DELETE for the job
// whose id is the path's last segment. Route both the collection and the paths
// one segment below it to r, under any prefix.
func (r *Resource[In, Out]) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	// The answer depends on who asks, and changes.
	w.Header()["Cache-Control"] = []string{"no-store"}
	fault.Call(req.Context(), r.handlerName,
		func(context.Context) (Record, error) { return r.serve(w, req) },
		func(rec Record, err error) {
			if err != nil {
				writeError(w, req, r.cfg.Kind, r.cfg.Challenge, err)
			} else {
				writeStatus(w, req, &rec, r.cfg.PollInterval)
			}
		})
}

var errNoScope = errors.New("job: Config.Scope is nil: to serve HTTP, it must say whose job a request is about")

func (r *Resource[In, Out]) serve(w http.ResponseWriter, req *http.Request) (Record, error) {
	if r.cfg.Scope == nil {
		return Record{}, errNoScope
	}
	ref := Ref{Kind: r.cfg.Kind, Scope: r.cfg.Scope(req), ID: path.Base(req.URL.Path)}
	if ref.Scope == "" {
		return Record{}, &Problem{Status: http.StatusUnauthorized, Code: "unauthorized", Detail: "The request does not identify its caller."}
	}
	allow := "POST"
	if isID(ref.ID) {
		allow = "GET, HEAD, DELETE"
		switch req.Method {
		case http.MethodGet, http.MethodHead:
			return r.cfg.Backend.Get(req.Context(), ref)
		case http.MethodDelete:
			return r.cfg.Backend.Cancel(req.Context(), ref)
		}
	} else {
		switch req.Method {
		case http.MethodPost:
			if strings.HasSuffix(req.Pattern, "/{id}") { // nothing is routed to a job below that
				return Record{}, ErrNotFound
			}
			rec, err := r.post(w, req, ref.Scope)
			if err == nil {
				w.Header()["Location"] = []string{r.cfg.Location(req, rec.ID)}
			}
			return rec, err
		case http.MethodGet, http.MethodHead, http.MethodDelete:
			return Record{}, ErrNotFound
		}
	}
	w.Header().Set("Allow", allow)
	return Record{}, &Problem{Status: http.StatusMethodNotAllowed, Code: "method_not_allowed"}
}

// smallInput is the largest body that is kept decoded while its job is queued.
// Decoded it may be many times larger, which MaxBytes would not count.
const smallInput = 1 << 10

func (r *Resource[In, Out]) post(w http.ResponseWriter, req *http.Request, scope string) (Record, error) {
	key, err := idempotencyKey(req.Header, r.cfg.RequireKey)
	if err != nil {
		return Record{}, err
	}
	body, err := readBody(w, req, r.cfg.MaxBody)
	if err != nil {
		return Record{}, err
	}
	j := new(Job[In])
	if body, err = decode(body, &j.Input); err != nil {
		return Record{}, err
	}
	var params map[string]string
	if r.cfg.Params != nil {
		params = r.cfg.Params(req)
	}
	s, err := r.submission(req.Context(), scope, key, params, body)
	if err != nil {
		return Record{}, err
	}
	if r.cfg.Validate != nil {
		// The job itself may have changed what Validate looks at, such as a balance.
		if rec, err := r.find(req.Context(), s); !errors.Is(err, ErrNotFound) {
			return rec, err
		}
		if invalid := r.cfg.Validate(req, j.Input); invalid != nil {
			// The first request with this key may have got in, and run, meanwhile.
			if rec, err := r.find(req.Context(), s); !errors.Is(err, ErrNotFound) {
				return rec, err
			}
			return Record{}, invalid
		}
	} else if m, ok := r.cfg.Backend.(*Memory); ok && len(body) <= smallInput {
		return m.submit(req.Context(), s, j) // nobody has seen j, so the job need not decode it again
	}
	return r.cfg.Backend.Submit(req.Context(), s)
}

// find returns the job that s repeats, if the backend can tell.
func (r *Resource[In, Out]) find(ctx context.Context, s Submission) (Record, error) {
	if finder, ok := r.cfg.Backend.(Finder); ok && s.Key != "" {
		return finder.Find(ctx, s)
	}
	return Record{}, ErrNotFound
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
	// The path is cleaned too: "//host" would name another server.
	location := u.EscapedPath() + "/" + id
	if location[0] != '/' {
		location = "/" + location
	}
	return path.Clean(location)
}
