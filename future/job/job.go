// Package job runs work in the background, and answers for it later.
//
// [New] turns a function into a [Resource]. Go code starts its jobs with
// [Resource.Submit], and it is an HTTP handler too:
//
//	POST   /reports       202, with Location and Retry-After
//	GET    /reports/{id}  200, with the job's [Status]
//	DELETE /reports/{id}  200, with its Status after cancelling it
//
// A job belongs to the caller who submitted it, and outlives the request. A POST
// that repeats an Idempotency-Key gets the job that the key first made. Errors
// are RFC 9457 problem details.
//
// A [Backend] keeps and runs the jobs. [Memory] loses them when the process
// ends; the module contrib/postgres has a backend that does not.
package job

import (
	"time"

	"github.com/asynckit/asynckit/fault/problem"
)

// A Problem is an error that is safe to show to a client, as RFC 9457 problem
// details. Return or wrap one to choose what the client sees; the text of any
// other error is only logged.
type Problem = problem.Problem

// A Job is what a job's function is given.
type Job[In any] struct {
	ID      string            // the same in every run of the job
	Scope   string            // the caller, from [Config.Scope] or the [Request]
	Params  map[string]string // from [Config.Params] or the Request
	Input   In                // from the POST's body or the Request
	Attempt int               // counts from 1; a run that a shutdown cut short does not count

	progress func(float64)
}

// SetProgress tells clients which fraction of the work is done, from 0 to 1.
// It is cheap, safe from any goroutine, and does nothing once the job has
// finished or on a Job that a test made.
func (j *Job[In]) SetProgress(fraction float64) {
	if j.progress != nil && fraction >= 0 { // false for NaN, which JSON cannot carry
		j.progress(min(fraction, 1))
	}
}

// A State is where a job is in its life.
type State string

// A job is queued, then running, and ends in one of the other three states,
// which it never leaves. While it waits for a retry it is queued again.
const (
	Queued    State = "queued"
	Running   State = "running"
	Completed State = "completed"
	Failed    State = "failed"
	Canceled  State = "cancelled"
)

// Finished reports whether s is final.
func (s State) Finished() bool { return s == Completed || s == Failed || s == Canceled }

// A Status is how a job stands. It is also the JSON body of every successful
// response, so a Go client can decode into it.
type Status[Out any] struct {
	ID         string    `json:"id"`
	State      State     `json:"status"`
	CreatedAt  time.Time `json:"created_at"`
	StartedAt  time.Time `json:"started_at,omitzero"`
	FinishedAt time.Time `json:"finished_at,omitzero"`
	ExpiresAt  time.Time `json:"expires_at,omitzero"` // when a finished job and its key are forgotten
	Progress   float64   `json:"progress,omitzero"`   // only while running
	Problem    *Problem  `json:"problem,omitzero"`    // only if failed
	Result     Out       `json:"result,omitzero"`     // only if completed
}
