package deadline

import (
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/asynckit/asynckit/fault"
)

var errSibling = fault.Canceled("another part failed")

// part is what a FanOut knows of a Part, whatever its type.
type part struct {
	step
	required bool
	end      time.Time
}

// add gives p its context and its place, and reports whether its function should run.
func (f *FanOut) add(p *part, name string, limit time.Duration) bool {
	now := time.Now()
	end, cause := f.end, f.cause
	if own := now.Add(limit); limit != 0 && own.Before(end) {
		end, cause = own, &limitError{name, limit}
	}
	p.name, p.end = name, end
	p.ctx.Context, p.cancel = until(f.ctx, end, cause)

	f.mu.Lock()
	if f.over {
		f.mu.Unlock()
		p.cancel()
		panic(fmt.Sprintf("deadline: part %q was started after Wait returned", name))
	}
	f.parts = append(f.parts, p)
	f.pending++
	switch {
	case f.err != nil:
		p.err = &stepError{name: name, err: errSibling}
	case p.ctx.Err() != nil:
		p.err = p.stopped()
	default:
		f.watchLocked(p, now)
		f.mu.Unlock()
		return true
	}
	p.settled = true
	f.settledUnlock(p)
	return false
}

// watchLocked arranges for p to be settled at its end.
func (f *FanOut) watchLocked(p *part, now time.Time) {
	i := sort.Search(len(f.due), func(i int) bool { return f.due[i].end.After(p.end) })
	f.due = slices.Insert(f.due, i, p)
	if f.timer == nil {
		f.timer = time.AfterFunc(p.end.Sub(now), f.expireDue)
	} else if i == 0 {
		f.timer.Reset(p.end.Sub(now))
	}
}

// expireDue settles the parts whose time is up, and sets the timer for the next.
func (f *FanOut) expireDue() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for len(f.due) > 0 {
		p := f.due[0]
		if wait := time.Until(p.end); wait > 0 {
			f.timer.Reset(wait)
			return
		}
		f.due = f.due[1:]
		f.mu.Unlock()
		f.expire(p)
		f.mu.Lock()
	}
}

// expire settles a part whose context has ended or is about to.
func (f *FanOut) expire(p *part) {
	<-p.ctx.Done()
	f.mu.Lock()
	if p.settled {
		f.mu.Unlock()
		return
	}
	p.abandonLocked(p.stopped())
	f.settledUnlock(p)
}

// expireAll settles every part after f's context has ended.
func (f *FanOut) expireAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for i := 0; f.pending > 0; i++ { // a running part may yet add another
		p := f.parts[i]
		f.mu.Unlock()
		f.expire(p)
		f.mu.Lock()
	}
}

// settledUnlock takes account of a part that has just settled, releases f.mu,
// and then ends the contexts of the parts that are over.
func (f *FanOut) settledUnlock(p *part) {
	ended := []*part{p}
	f.pending--
	if f.err == nil && p.fatal() {
		f.failLocked(p)
		ended = f.parts
	}
	if f.pending == 0 && f.timer != nil {
		f.timer.Stop()
		f.due = f.due[:0]
	}
	var idle chan struct{}
	if f.pending == 0 && f.idle != nil && !f.over {
		f.over, idle = true, f.idle
	}
	f.mu.Unlock()

	for _, p := range ended {
		p.cancel()
	}
	if idle != nil {
		close(idle)
	}
}

// fatal reports whether p's outcome fails the fan-out. A fallback makes up for
// an optional part, but not for a caller who has gone.
func (p *part) fatal() bool {
	if p.err == nil || p.required {
		return p.err != nil
	}
	return p.ctx.Err() != nil && !fault.IsTimeout(p.err)
}

// failLocked fails f because of p, and abandons the parts that are still running.
func (f *FanOut) failLocked(p *part) {
	f.err = p.err
	if named, ok := p.err.(*stepError); !ok || named.name != p.name { //nolint:errorlint // only its own text names the part
		f.err = &stepError{name: p.name, err: p.err}
	}
	for _, other := range f.parts {
		switch {
		case other.settled:
		case other.ctx.Err() != nil:
			other.abandonLocked(other.stopped())
		default:
			other.abandonLocked(&stepError{name: other.name, err: errSibling})
		}
	}
	f.pending = 0
}
