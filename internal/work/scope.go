package work

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// A Scope is a context that knows which calls are running under it. A future
// that was cancelled has settled, but its function may still be using the
// database or an uploaded file. A request uses a Scope to learn when it is not.
type Scope struct {
	context.Context
	// OnDrop, if set before any call starts, is given each value that a call
	// returned too late for anyone to receive.
	OnDrop func(context.Context, any)

	expected any // the value of a panic that is not a bug

	mu      sync.Mutex
	closed  bool
	running syncutil.List[*Context]
	then    func()
	own     syncutil.Node[*Context] // the place of the owner's function in running
}

type scopeKey struct{}

// anyScope spares a program that has no Scope the search for one.
var anyScope atomic.Bool

// NewScope returns a scope below ctx. A call that panics with expected, which
// must be comparable, fails as usual but is not logged.
func NewScope(ctx context.Context, expected any) *Scope {
	if !anyScope.Load() {
		anyScope.Store(true)
	}
	return &Scope{Context: ctx, expected: expected}
}

func scopeOf(ctx context.Context) *Scope {
	if !anyScope.Load() {
		return nil
	}
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// Drop tells the scope of ctx, if any, that nobody will receive v.
func Drop[T any](ctx context.Context, v T) {
	if s := scopeOf(ctx); s != nil && s.OnDrop != nil {
		s.OnDrop(ctx, v)
	}
}

// Value implements [context.Context].
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// String keeps fmt from reading fields that another goroutine may be writing.
func (s *Scope) String() string { return "asynckit request context" }

// Begin counts one function that the owner of s runs by itself, until End.
func (s *Scope) Begin() { s.enter(&s.own) }

// End undoes Begin.
func (s *Scope) End() { s.leave(&s.own) }

// Idle reports whether nothing runs under s.
func (s *Scope) Idle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.running.Len() == 0
}

// Close is called once the work has been told to stop, and reports whether any
// of it still runs. A call whose context is still live was detached on purpose,
// perhaps for ever, and does not count.
func (s *Scope) Close() (busy bool) {
	var calls []*syncutil.Node[*Context]
	s.mu.Lock()
	s.closed = true
	for n := s.running.Front(); n != nil; n = n.Next() {
		if n != &s.own {
			calls = append(calls, n)
		}
	}
	s.mu.Unlock()
	for _, n := range calls {
		if n.Value.Err() == nil { // not under the lock: the parents are the user's
			s.leave(n)
		}
	}
	return !s.Idle()
}

// WhenIdle calls then once the work that Close found has returned. It may be called once.
func (s *Scope) WhenIdle(then func()) {
	s.mu.Lock()
	s.then = then
	s.unlockAndNotify()
}

func (s *Scope) enter(n *syncutil.Node[*Context]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.running.PushBack(n)
	}
}

func (s *Scope) leave(n *syncutil.Node[*Context]) {
	s.mu.Lock()
	s.running.Remove(n)
	s.unlockAndNotify()
}

func (s *Scope) unlockAndNotify() {
	var then func()
	if s.running.Len() == 0 {
		then, s.then = s.then, nil
	}
	s.mu.Unlock()
	if then != nil {
		then()
	}
}
