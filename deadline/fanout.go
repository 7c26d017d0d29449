package deadline

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault"
)

const defaultTotal = 30 * time.Second

var errBudget = fault.Timeout("deadline: the fan-out's budget is spent")

// A Budget is the time that the parts of a [FanOut] share. They get the lesser
// of Total and what the context has left, less Reserve.
type Budget struct {
	// Total counts from NewFanOut. 0 means what the context has left, or 30 s
	// if it has no deadline. A negative Total has expired.
	Total time.Duration
	// Reserve is kept back for building the answer. 0 or less keeps nothing.
	Reserve time.Duration
}

// A Warning reports an optional part that fell back.
type Warning struct {
	Name string // the part's name
	Err  error  // its function's error, or why it was stopped
}

// MarshalJSON gives Err as its text, where package json would give {}. That text
// is for operators: show a client only the Name.
func (w Warning) MarshalJSON() ([]byte, error) {
	var text *string
	if w.Err != nil {
		text = new(w.Err.Error())
	}
	return json.Marshal(struct {
		Name string
		Err  *string
	}{w.Name, text})
}

// A FanOut runs the parts of one answer side by side. Start them with
// [Required] and [Optional], call [FanOut.Wait], then read each [Part.Value].
//
// Each part settles once: when its function returns, when its time is up, or
// when the fan-out fails. A function that is still running then is abandoned
// as by [Call], and never touches the result. The first required part to fail
// fails the fan-out, and so does a cancellation of its context while any part
// is unsettled. The other parts' contexts are then cancelled. Their cause is
// never the sibling's error, which might pass for a timeout of their own.
//
// A FanOut is safe for concurrent use, and a running part may start another.
type FanOut struct {
	ctx   context.Context
	end   time.Time // of the budget
	cause error     // of a part that runs until end

	mu      sync.Mutex
	parts   []*part // in the order started
	pending int     // parts not yet settled
	err     error
	idle    chan struct{} // made by Wait; closed when nothing is pending
	over    bool          // Wait has returned, or is about to

	// One timer settles the parts whose functions ignore their contexts.
	due   []*part // the pending parts and some settled ones, earliest end first
	timer *time.Timer

	room [2][4]*part // spares parts and due their allocations
}

// A Part is one value of a [FanOut].
type Part[T any] struct {
	part  part
	fan   *FanOut
	value T // guarded by fan.mu
}

// NewFanOut starts the clock on b. The parts' contexts derive from ctx.
func NewFanOut(ctx context.Context, b Budget) *FanOut {
	f := &FanOut{ctx: ctx, cause: errBudget}
	f.parts, f.due = f.room[0][:0], f.room[1][:0]
	reserve := max(b.Reserve, 0)
	own := time.Now().Add(cmp.Or(b.Total, defaultTotal))
	if at, ok := ctx.Deadline(); ok && (b.Total == 0 || !own.Before(at)) {
		f.end = at.Add(-reserve)
		f.ctx, f.cause = inherit(ctx, f.end, errBudget)
	} else {
		f.end = own.Add(-reserve)
	}
	return f
}

// Required starts a part without which there is no answer. Its limit counts
// from now; 0 means the whole budget. If its time is already up, or f has
// failed, fn is skipped. Required panics once [FanOut.Wait] has returned.
func Required[T any](f *FanOut, name string, limit time.Duration, fn func(context.Context) (T, error)) *Part[T] {
	if fn == nil {
		panic("deadline: Required: fn is nil")
	}
	p := &Part[T]{fan: f, part: part{required: true}}
	if f.add(&p.part, name, limit) {
		go p.run(fn)
	}
	return p
}

// Optional is [Required] for a part that the answer can do without. If fn
// fails, panics or runs out of time, the part's value is fallback and
// [FanOut.Wait] gives a [Warning].
func Optional[T any](f *FanOut, name string, limit time.Duration, fallback T, fn func(context.Context) (T, error)) *Part[T] {
	if fn == nil {
		panic("deadline: Optional: fn is nil")
	}
	p := &Part[T]{fan: f, value: fallback}
	if f.add(&p.part, name, limit) {
		go p.run(fn)
	}
	return p
}

func (p *Part[T]) run(fn func(context.Context) (T, error)) {
	fault.Call(&p.part.ctx, p.part.name, fn, func(v T, err error) {
		p.fan.mu.Lock()
		pending := !p.part.settled
		if p.part.returnedLocked(err) && err == nil {
			p.value = v
		}
		if pending {
			p.fan.settledUnlock(&p.part)
		} else {
			p.fan.mu.Unlock()
		}
	})
}

// Value returns the part's result, or an optional part's fallback.
//
// It panics before [FanOut.Wait] has returned, and for a required part that has
// no result, in which case Wait returned an error. So missing data never passes
// for a zero value.
func (p *Part[T]) Value() T {
	p.fan.mu.Lock()
	over, err := p.fan.over, p.part.err
	p.fan.mu.Unlock()
	if !over {
		panic(fmt.Sprintf("deadline: Value: part %q was read before Wait returned", p.part.name))
	}
	if err != nil && p.part.required {
		panic(fmt.Sprintf("deadline: Value: required part %q has no value, and Wait returned an error: %v", p.part.name, err))
	}
	return p.value
}

// Wait returns when every part has settled, or at once when the fan-out fails.
// The error names the part and wraps its failure. The warnings, one for each
// optional part that fell back, are in the order the parts were started.
// Every call returns the same result.
func (f *FanOut) Wait() ([]Warning, error) {
	f.mu.Lock()
	if f.pending > 0 {
		if f.idle == nil {
			f.idle = make(chan struct{})
		}
		f.mu.Unlock()
		select {
		case <-f.idle:
		case <-f.ctx.Done():
			f.expireAll()
		}
	} else {
		f.over = true
		f.mu.Unlock()
	}

	// Nothing changes once f is over.
	var warnings []Warning
	for _, p := range f.parts {
		if p.err == nil {
			continue
		}
		p.cancel() // whoever settled it may not have got that far
		if !p.required {
			warnings = append(warnings, Warning{p.name, p.err})
		}
	}
	return warnings, f.err
}
