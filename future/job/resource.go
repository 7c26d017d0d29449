package job

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
)

// A Resource is one kind of job. Go code uses its methods, and HTTP clients its
// ServeHTTP: both see the same jobs. It is safe for concurrent use.
//
// An error that a client may see, such as [ErrNotFound], also wraps its [*Problem].
type Resource[In, Out any] struct {
	cfg                  Config[In]
	fn                   func(context.Context, *Job[In]) (Out, error)
	handlerName, jobName string // for the log of a panic
}

// New registers fn with the backend, and returns the resource for its jobs.
//
// fn's result is stored as JSON. An error that is not retried, or a panic, fails
// the job: with the [*Problem] that the error wraps, else with 504 for a timeout,
// 503 for a refusal and a bare 500 for the rest. Its context ends when the job is
// cancelled, reaches its time limit or is given up at shutdown, and never because
// its submitter went away. What it returns after that is dropped.
//
// New panics if fn is nil or cfg is invalid.
func New[In, Out any](cfg Config[In], fn func(context.Context, *Job[In]) (Out, error)) *Resource[In, Out] {
	if fn == nil {
		panic("job: New: fn is nil")
	}
	r := &Resource[In, Out]{cfg: cfg.withDefaults(), fn: fn, handlerName: "job handler " + cfg.Kind, jobName: "job " + cfg.Kind}
	cfg.Backend.Register(cfg.Kind, r.run)
	return r
}

// A Request is a job to submit from Go.
type Request[In any] struct {
	// Scope is the job's owner. If it is empty, no HTTP client can see the job.
	Scope string
	// Key, if not empty, is an idempotency key of up to 255 bytes. It is the same
	// key as an Idempotency-Key header with that text from the same scope.
	Key    string
	Params map[string]string
	// Input reaches the function by way of JSON, so unexported fields do not.
	Input In
}

// Submit starts a job, and returns once the backend has accepted it. ctx bounds
// only the call. If req repeats a key, Submit returns that key's job in whatever
// state, or [ErrKeyReused] if the params or the input differ.
//
// After a [*RefusedError] there is no job. After a timeout or a database's
// failure there may be one, so give a key to what you may submit again.
func (r *Resource[In, Out]) Submit(ctx context.Context, req Request[In]) (Status[Out], error) {
	return r.SubmitVia(ctx, req, func(b Backend, s Submission) (Record, error) { return b.Submit(ctx, s) })
}

// SubmitVia is Submit with submit in the place of [Backend.Submit]. It lets a
// backend offer another way in, as postgres.SubmitTx does. Applications do not need it.
func (r *Resource[In, Out]) SubmitVia(ctx context.Context, req Request[In], submit func(Backend, Submission) (Record, error)) (Status[Out], error) {
	if len(req.Key) > maxKey {
		return Status[Out]{}, badKey("is over " + strconv.Itoa(maxKey) + " bytes")
	}
	input, err := json.Marshal(&req.Input) // by address, for a MarshalJSON on *In
	if err != nil {
		return Status[Out]{}, fmt.Errorf("job: encoding the input: %w", err)
	}
	if int64(len(input)) > r.cfg.MaxBody {
		return Status[Out]{}, fmt.Errorf("job: the input is over Config.MaxBody: %w", problem.TooLarge(r.cfg.MaxBody))
	}
	s, err := r.submission(ctx, req.Scope, req.Key, maps.Clone(req.Params), input)
	if err != nil {
		return Status[Out]{}, err
	}
	return statusOf[Out](submit(r.cfg.Backend, s))
}

const (
	idPrefix = "job_"
	idLength = len(idPrefix) + 26 // 130 random bits
)

// submission makes a new job of input, which is valid JSON.
func (r *Resource[In, Out]) submission(ctx context.Context, scope, key string, params map[string]string, input []byte) (s Submission, err error) {
	s = Submission{
		Ref:    Ref{Kind: r.cfg.Kind, Scope: scope, ID: (idPrefix + rand.Text())[:idLength]},
		Params: params, Input: input, Fields: r.fieldsOf(ctx),
	}
	if key != "" {
		var repeated string
		s.Key = keyDigest(r.cfg.Kind, scope, key)
		if s.Fingerprint, repeated = fingerprint(params, input); repeated != "" && orderMatters[In](input) {
			err = badJSON("The member %s is given more than once.", repeated)
		}
	}
	return s, err
}

// Get returns how a job stands, or [ErrNotFound] if it is unknown, has expired or
// belongs to another scope. A job that failed is no error: its status has the problem.
func (r *Resource[In, Out]) Get(ctx context.Context, scope, id string) (Status[Out], error) {
	return r.ask(ctx, scope, id, r.cfg.Backend.Get)
}

// Cancel is Get, after it has cancelled the job unless that had finished. A queued
// job will not run, and a running one's context ends.
func (r *Resource[In, Out]) Cancel(ctx context.Context, scope, id string) (Status[Out], error) {
	return r.ask(ctx, scope, id, r.cfg.Backend.Cancel)
}

// Wait is Get, once the job has finished. If ctx ends first, Wait returns its
// error and the job goes on. It waits through an outage of the backend's database.
func (r *Resource[In, Out]) Wait(ctx context.Context, scope, id string) (Status[Out], error) {
	return r.ask(ctx, scope, id, r.await)
}

func (r *Resource[In, Out]) ask(ctx context.Context, scope, id string, call func(context.Context, Ref) (Record, error)) (Status[Out], error) {
	if !isID(id) { // it may be any text, which a database might reject
		return statusOf[Out](Record{}, ErrNotFound)
	}
	return statusOf[Out](call(ctx, Ref{Kind: r.cfg.Kind, Scope: scope, ID: id}))
}

// A backend other than Memory is polled. The pause is a share of the time waited
// so far, so that a quick job is seen quickly and a slow one costs few queries.
const (
	shortestPoll = 5 * time.Millisecond
	longestPoll  = time.Second
	pollShare    = 5
)

func (r *Resource[In, Out]) await(ctx context.Context, ref Ref) (rec Record, err error) {
	for start := time.Now(); ; {
		var finished <-chan struct{}
		var poll <-chan time.Time
		if m, ok := r.cfg.Backend.(*Memory); ok {
			rec, finished, err = m.watch(ctx, ref)
		} else {
			rec, err = r.cfg.Backend.Get(ctx, ref)
			poll = time.After(min(max(time.Since(start)/pollShare, shortestPoll), longestPoll))
		}
		p, _ := errors.AsType[*Problem](err)
		if outage := p != nil && p.Status == http.StatusServiceUnavailable; err != nil && !outage || rec.State.Finished() {
			return rec, err
		}
		select {
		case <-finished:
		case <-poll:
		case <-ctx.Done():
			return Record{}, errors.Join(fault.ContextErr(ctx), err)
		}
	}
}

// statusOf decodes a backend's answer.
func statusOf[Out any](rec Record, err error) (Status[Out], error) {
	if err != nil {
		return Status[Out]{}, withProblem(err)
	}
	s := Status[Out]{
		ID: rec.ID, State: rec.State, Progress: rec.Progress,
		CreatedAt: rec.CreatedAt, StartedAt: rec.StartedAt, FinishedAt: rec.FinishedAt, ExpiresAt: rec.ExpiresAt,
	}
	if rec.Problem != nil {
		s.Problem = new(*rec.Problem) // the backend may share its own
	}
	if rec.Result != nil {
		if err := unmarshal(rec.Result, &s.Result); err != nil {
			return s, fmt.Errorf("job: decoding the result of %s: %w", rec.ID, err)
		}
	}
	return s, nil
}
