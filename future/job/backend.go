package job

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
)

// The errors of a [Backend]. ErrFull and ErrClosed come inside a [*RefusedError].
var (
	ErrFull      = errors.New("job: full")
	ErrClosed    = errors.New("job: closed")
	ErrNotFound  = errors.New("job: not found")
	ErrKeyReused = errors.New("job: key reused with another payload")
)

// A RefusedError reports that a job was not accepted and will not run.
// A backend of your own refuses like this:
//
//	return job.Record{}, &job.RefusedError{Name: "reports", Reason: job.ErrFull}
type RefusedError = fault.RefusedError

// A Backend keeps jobs and runs them. Applications call only Close and Stats:
// the rest is for the resources that [New] makes, any number of which may share
// a backend. Package jobtest checks an implementation.
type Backend interface {
	// Register says how to run the jobs of a kind, before any is submitted.
	// It panics if the kind is taken.
	Register(kind string, run Runner)

	// Submit accepts a job, or returns the one that holds s.Key, even when full
	// or closed. If that one has another fingerprint, the error is ErrKeyReused.
	// A refusal leaves the key unused. ctx bounds the call, never the job.
	Submit(ctx context.Context, s Submission) (Record, error)

	// Get returns the job that matches all of ref, or ErrNotFound.
	Get(ctx context.Context, ref Ref) (Record, error)

	// Cancel is Get, after it has moved an unfinished job to Canceled. A queued
	// job will not run, and a running one's context ends.
	Cancel(ctx context.Context, ref Ref) (Record, error)

	// Close refuses new jobs with ErrClosed, then waits for the work that only
	// this process can finish. If ctx ends first, it returns an error that
	// matches ctx.Err(), and the last call to give up cancels that work. It may
	// be called many times. Get and Cancel go on working.
	Close(ctx context.Context) error

	// Stats returns a cheap snapshot.
	Stats() Stats
}

// A Finder is a [Backend] that can look a key up without submitting anything.
// On other backends, [Config.Validate] sees the repeats of a key too.
type Finder interface {
	// Find returns the job that holds s.Key, or ErrNotFound. If that job has
	// another fingerprint, the error is ErrKeyReused.
	Find(ctx context.Context, s Submission) (Record, error)
}

// A Ref names a job, and the only caller and route that may see it.
type Ref struct {
	Kind  string
	Scope string // any bytes
	ID    string
}

// A Submission is a job that is not yet accepted.
type Submission struct {
	Ref
	Key         string // a digest of kind, scope and Idempotency-Key; empty for none
	Fingerprint string // a digest of the payload, if there is a key
	Params      map[string]string
	Input       json.RawMessage
	Fields      map[string]string // the submitter's log fields and trace, to keep for the Task
}

// A Record is a job's status with its result still encoded. It is read-only.
type Record = Status[json.RawMessage]

// A Task is one run of a job.
type Task struct {
	Ref
	Params map[string]string
	Input  json.RawMessage
	Fields map[string]string

	// Progress receives the fraction done, from any goroutine, even after Finish.
	Progress func(fraction float64)
	// Finish receives the result, or else a problem, at most once.
	Finish func(result json.RawMessage, p *Problem)

	// The rest is for a backend that can run a job again. Without Retry, every
	// failure is final.

	// Retry is called in the place of Finish, to queue the job for its next
	// attempt after wait.
	Retry func(wait time.Duration)
	// Attempt is this run's number. Zero means 1.
	Attempt int
	// Defaults has the Attempts, Base and Max that apply where [Config.Retry]
	// leaves them zero.
	Defaults retry.Policy

	decoded any // a *Job that has the input, if Memory could keep it from the request
}

// A Runner runs a job's function on the calling goroutine, and returns when
// that has returned and Finish or Retry has too. It contains a panic, but a
// [runtime.Goexit] still ends the goroutine.
//
// At the job's time limit it calls Finish without waiting for the function. It
// calls nothing if the function was skipped or returned after ctx ended, since
// even a result may then be half done. The backend stopped that run, and decides
// what becomes of the job.
type Runner func(ctx context.Context, t Task)

// Stats is a snapshot of a backend.
type Stats struct {
	Name       string
	Waiting    int           // submissions that wait for the executor's answer
	Queued     int           // jobs accepted and not started, or waiting for a retry
	Running    int           // functions that have not returned, even if their job has finished
	Stored     int           // jobs that count against the limit, finished ones included
	OldestWait time.Duration // the age of the oldest waiting submission or queued job

	// Where processes share jobs, each of them has those in Queued and Stored.
	// These are the parts that another process reports. Subtract them before you
	// add up the figures of several processes.
	QueuedElsewhere, StoredElsewhere int

	// Totals since the backend was made.
	Rejected, Completed, Failed, Canceled uint64
}
