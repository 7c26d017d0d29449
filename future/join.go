package future

import (
	"errors"
	"slices"
	"sync/atomic"
)

// A Result is how a future settled: Err is nil if it succeeded.
type Result[T any] struct {
	Value T
	Err   error
}

// Combine returns a stage that settles with the result of fn, called with the
// values of a and b. It fails on the first failure, and drops its claim on the
// other input, as [All] does.
func Combine[A, B, U any](a *Future[A], b *Future[B], fn func(A, B) (U, error)) *Future[U] {
	need(a != nil, "Combine", "a")
	need(b != nil, "Combine", "b")
	need(fn != nil, "Combine", "fn")
	s := &combine[A, B, U]{a: a, b: b, fn: fn}
	var w wiring
	w.add(&s.in[1], 1, &b.node, s)
	w.add(&s.in[0], 0, &a.node, s)
	w.connect(&s.node)
	return &s.Future
}

type combine[A, B, U any] struct {
	Future[U]
	in    [2]edge
	fired atomic.Bool // one of the two edges has
	a     *Future[A]
	b     *Future[B]
	fn    func(A, B) (U, error)
}

func (s *combine[A, B, U]) fire(e *edge) (due queue) {
	a, b, fn := s.a, s.b, s.fn
	if from := [...]*node{&a.node, &b.node}[e.index]; !e.dropped && from.err != nil {
		due = s.fail(from.err)
	}
	if !s.fired.Swap(true) {
		return due
	}
	s.a, s.b, s.fn = nil, nil, nil
	if s.settled.Load() {
		return due
	}
	return s.settle(fn(a.value, b.value))
}

// All returns a stage that succeeds with the values of fs, in their order, or
// with none if fs is empty.
//
// It fails on the first failure; among inputs that have failed already, the
// first in fs. It then drops its claims on the rest, and those that nobody else
// wants fail with [ErrCanceled].
func All[T any](fs ...*Future[T]) *Future[[]T] {
	if len(fs) == 0 {
		return Completed([]T{})
	}
	s := new(all[T])
	return s.start("All", s, fs)
}

type all[T any] struct{ join[*Future[T], []T] }

func (s *all[T]) fire(e *edge) queue {
	if e.dropped {
		return queue{}
	}
	if err := s.inputs[e.index].from.err; err != nil {
		return s.fail(err)
	}
	if !s.last() {
		return queue{}
	}
	values := make([]T, len(s.inputs))
	for i := range values {
		values[i] = s.inputs[i].from.value
	}
	return s.out.settle(values, nil)
}

// WhenAll is [All] for futures of mixed types, and drops its claims in the same
// way. Once it has succeeded, read each value with [Future.Result].
func WhenAll(fs ...Stage) *Future[struct{}] {
	if len(fs) == 0 {
		return Completed(struct{}{})
	}
	need(!slices.Contains(fs, nil), "WhenAll", "an input")
	s := new(whenAll)
	return s.start("WhenAll", s, fs)
}

type whenAll struct{ join[Stage, struct{}] }

func (s *whenAll) fire(e *edge) queue {
	if e.dropped {
		return queue{}
	}
	if err := s.inputs[e.index].from.core().err; err != nil || s.last() {
		return s.out.settle(struct{}{}, err)
	}
	return queue{}
}

// AllSettled returns a stage that waits for all of fs, and succeeds with their
// results, in their order. No input's failure cancels another.
func AllSettled[T any](fs ...*Future[T]) *Future[[]Result[T]] {
	if len(fs) == 0 {
		return Completed([]Result[T]{})
	}
	s := new(allSettled[T])
	return s.start("AllSettled", s, fs)
}

type allSettled[T any] struct{ join[*Future[T], []Result[T]] }

func (s *allSettled[T]) fire(e *edge) queue {
	if e.dropped || !s.last() {
		return queue{}
	}
	results := make([]Result[T], len(s.inputs))
	for i := range results {
		from := s.inputs[i].from
		results[i] = Result[T]{from.value, from.err}
	}
	return s.out.settle(results, nil)
}

// Any returns a stage that has the first value among fs, and then drops its
// claims on the rest, as [Race] does. If every input fails, it fails with their
// errors joined, in their order. It also fails if fs is empty.
func Any[T any](fs ...*Future[T]) *Future[T] {
	if len(fs) == 0 {
		return Failed[T](errors.New("future: Any: no inputs"))
	}
	s := new(anyOf[T])
	return s.start("Any", s, fs)
}

type anyOf[T any] struct{ join[*Future[T], T] }

func (s *anyOf[T]) fire(e *edge) queue {
	if e.dropped {
		return queue{}
	}
	if from := s.inputs[e.index].from; from.err == nil {
		return s.out.settle(from.value, nil)
	}
	if !s.last() {
		return queue{}
	}
	return s.fail(s.failures())
}

// failures is apart from fire to keep that frame small: cancelling the losers
// then fits in the stack that the winner's goroutine started with.
func (s *anyOf[T]) failures() error {
	errs := make([]error, len(s.inputs))
	for i := range errs {
		errs[i] = s.inputs[i].from.err
	}
	return errors.Join(errs...)
}

// Race returns a stage that has the result of the first input to settle; among
// those that have settled already, the first in fs. It fails if fs is empty.
//
// It drops its claims on the losers, and those that nobody else wants fail with
// [ErrCanceled]. To race a long-lived future, pass its [Future.Shield].
func Race[T any](fs ...*Future[T]) *Future[T] {
	if len(fs) == 0 {
		return Failed[T](errors.New("future: Race: no inputs"))
	}
	s := new(race[T])
	return s.start("Race", s, fs)
}

type race[T any] struct{ join[*Future[T], T] }

func (s *race[T]) fire(e *edge) queue {
	if e.dropped {
		return queue{}
	}
	from := s.inputs[e.index].from
	return s.out.settle(from.value, from.err)
}

// A join makes a future of U from any number of inputs. That future is allocated
// apart and reaches the join only through its claims, so settling frees the rest.
type join[S Stage, U any] struct {
	out     *Future[U]
	inputs  []input[S]
	counted atomic.Int32
}

type input[S Stage] struct {
	edge
	from S
}

// start connects j to its sources. Self is the operator that embeds j.
func (j *join[S, U]) start(op string, self target, sources []S) *Future[U] {
	j.out, j.inputs = new(Future[U]), make([]input[S], len(sources))
	var w wiring
	for i, from := range slices.Backward(sources) {
		source := from.core()
		need(source != nil, op, "an input")
		j.inputs[i].from = from
		w.add(&j.inputs[i].edge, i, source, self)
	}
	w.connect(&j.out.node)
	return j.out
}

// last counts an input that decided nothing, and reports whether it was the last.
func (j *join[S, U]) last() bool { return int(j.counted.Add(1)) == len(j.inputs) }

func (j *join[S, U]) fail(err error) queue { return j.out.fail(err) }

// A wiring connects a new stage to several sources.
type wiring struct {
	ready   queue // the edges whose source had settled
	pending *edge // the others, through sibling
}

// add sorts one edge. Add them last to first: then an input that is seen to have
// settled cannot beat an earlier argument that settled before it.
func (w *wiring) add(e *edge, index int, source *node, to target) {
	e.to, e.index = to, int32(index)
	if source.settled.Load() {
		w.ready.pushFront(e)
	} else {
		e.source, e.sibling, w.pending = source, w.pending, e
	}
}

// connect fires the ready edges and links the rest, even if that has decided
// out: an input that nobody else wants is then cancelled, like any other loser.
func (w *wiring) connect(out *node) {
	w.ready.run()
	for e := w.pending; e != nil; e = e.sibling {
		if !e.source.link(e) {
			only(e).run()
		}
	}
	if !out.adopt(w.pending) {
		drop(w.pending, ErrCanceled).run()
	}
}
