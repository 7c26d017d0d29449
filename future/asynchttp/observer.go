package asynchttp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// An Observer is told about requests. Any of its functions may be nil. They run
// on the goroutines of requests and their work, so they should be quick. A panic
// in one is logged and changes nothing.
type Observer struct {
	// Start is called first. The request goes on with the context that it
	// returns, which must derive from r's. End and Late get that context too.
	Start func(r *http.Request) context.Context
	// End is called exactly once, after the response or the disconnect.
	End func(context.Context, Event)
	// Late is called, at most once for a request, if work comes up with a result
	// or a panic after the request has ended: a [Func]'s function, a guard's
	// Resume or Fail, or a future's function that has the request's values.
	// Work that only returns its context's error has stopped, and is not late.
	// Late may come before End.
	Late func(ctx context.Context, route string, err error)
}

// An Event describes a request that has ended.
type Event struct {
	Method  string
	Route   string // [http.Request.Pattern], never the path; empty if the router sets none
	Outcome Outcome
	Status  int   // 0 if nothing was written; a stream or a reader may fail after its status
	Err     error // the inner error, which the client did not see

	Suspend time.Duration // until the function returned, or for Func began; admission included
	Wait    time.Duration // from then until the result, the timeout or the disconnect
	Total   time.Duration // encoding and writing included
}

// MarshalJSON writes Err as its text. Most errors would otherwise be {}.
func (e Event) MarshalJSON() ([]byte, error) {
	type fields Event
	var text *string
	if e.Err != nil {
		text = new(e.Err.Error())
	}
	return json.Marshal(struct {
		fields
		Err *string
	}{fields(e), text})
}

// An Outcome is how a request ended.
type Outcome int

// The outcomes.
const (
	Succeeded Outcome = iota + 1 // a value was sent, whatever its status
	Failed                       // an error or a panic, whatever its status
	TimedOut                     // the request's timeout, or one inside its work
	Canceled                     // the client left
	Refused                      // by admission, or by something that the work called
)

// String returns success, error, timeout, cancelled or refused.
func (o Outcome) String() string {
	if o < Succeeded || o > Refused {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return [...]string{"success", "error", "timeout", "cancelled", "refused"}[o-1]
}

// MarshalText returns the word that String does.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText reads a word that String returns, in any letter case.
func (o *Outcome) UnmarshalText(text []byte) error {
	for known := Outcome(0); known <= Refused; known++ {
		if strings.EqualFold(string(text), known.String()) {
			*o = known
			return nil
		}
	}
	return fmt.Errorf("asynchttp: unknown outcome %q", text)
}

// start returns the context for r.
func (o *Observer) start(r *http.Request) context.Context {
	ctx := r.Context()
	if o.Start != nil {
		fault.Contain(ctx, "asynchttp: Observer.Start", func() {
			if started := o.Start(r); started != nil {
				ctx = started
			}
		})
	}
	return ctx
}

// listen returns a context under which a result that is dropped once ended
// holds reaches Late.
func (o *Observer) listen(ctx context.Context, route string, ended func() bool) context.Context {
	var told atomic.Bool
	return fault.OnLate(ctx, func(err error) {
		if ended() && !fault.IsTimeout(err) && !errors.Is(err, context.Canceled) && !told.Swap(true) {
			fault.Contain(ctx, "asynchttp: Observer.Late", func() { o.Late(ctx, route, err) })
		}
	})
}
