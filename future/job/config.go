package job

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/telemetry"
)

// Config describes one kind of job, whose input is an In. Backend and Kind are
// required, and so is Scope if the jobs are served over HTTP.
type Config[In any] struct {
	// Backend keeps and runs the jobs.
	Backend Backend

	// Kind names the function within the backend, and in what a durable backend
	// stores: up to 48 lower-case letters and digits, with single '-' or '_'
	// between them.
	Kind string

	// Timeout limits each run of a job. Then its context ends and the job fails
	// with 504, whatever the function goes on to do.
	// Zero means 10 minutes; negative means no limit.
	Timeout time.Duration

	// Retry says how a job that failed runs again. It holds no worker while it
	// waits. A zero Attempts, Base or Max means the backend's default: one run in
	// memory, and on PostgreSQL 25 runs with a backoff from 1 s to 5 minutes.
	//
	// Never retried are a [retry.Permanent] error, a panic, the time limit, and a
	// [*Problem] whose status is not 408, 429, 502, 503 or 504.
	Retry retry.Policy

	// Propagator, if set, carries the submitter's trace to the job. Log fields
	// from package mdc are always carried.
	Propagator telemetry.Propagator

	// MaxBody is the largest input, in bytes of JSON. Zero means 1 MiB.
	MaxBody int64

	// The rest is for HTTP only.

	// Scope returns the authenticated caller, such as a user or tenant id. Jobs
	// and keys of one scope do not exist for any other. An empty scope is
	// answered with 401; if all callers may share jobs, return a constant.
	// If Scope is nil, every request is answered with 500.
	Scope func(*http.Request) string

	// Challenge is the WWW-Authenticate header of a 401, unless middleware has
	// set one. Empty means "Bearer".
	Challenge string

	// Params, if set, returns what the job needs from a POST besides its body,
	// such as path values. They are stored with the job and are part of the
	// payload that an Idempotency-Key must repeat. So leave out what differs
	// between tries, such as a request id: that travels as a log field.
	Params func(*http.Request) map[string]string

	// Validate, if set, sees a POST before it is accepted, unless it repeats a key.
	// To turn one away, return a [*Problem]: any other error is logged, and is
	// a 500. Changes to the input are not kept.
	Validate func(*http.Request, In) error

	// RequireKey answers a POST without an Idempotency-Key with 400.
	RequireKey bool

	// PollInterval is the Retry-After sent with an unfinished job, rounded up to
	// seconds. Zero means 1 s.
	PollInterval time.Duration

	// Location returns a job's URL, whose path must end in the id. Nil means the
	// path that the client posted to, then the id. Set it behind a proxy that
	// rewrites paths.
	Location func(r *http.Request, id string) string
}

var validKind = regexp.MustCompile(`^[a-z0-9]+([-_][a-z0-9]+)*$`)

// withDefaults returns cfg with its zero fields filled in, or panics if it is invalid.
func (cfg Config[In]) withDefaults() Config[In] {
	switch {
	case cfg.Backend == nil:
		panic("job: Config.Backend is nil")
	case len(cfg.Kind) > 48 || !validKind.MatchString(cfg.Kind):
		panic(fmt.Sprintf("job: Config.Kind must be 1 to 48 lower-case letters and digits, with single - or _ between them, got %q", cfg.Kind))
	case cfg.MaxBody < 0:
		panic(fmt.Sprintf("job: Config.MaxBody must not be negative, got %d", cfg.MaxBody))
	case cfg.Retry.Attempts < 0:
		panic(fmt.Sprintf("job: Config.Retry.Attempts must not be negative, got %d", cfg.Retry.Attempts))
	}
	cfg.Timeout = cmp.Or(cfg.Timeout, 10*time.Minute)
	cfg.MaxBody = cmp.Or(cfg.MaxBody, 1<<20)
	cfg.Challenge = cmp.Or(cfg.Challenge, "Bearer")
	if cfg.Location == nil {
		cfg.Location = belowRequest
	}
	return cfg
}
