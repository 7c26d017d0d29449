package future

// A stage is a future of U that a function F makes from one future of T. Each
// operator embeds it in a type of its own, which says how to call the function.
type stage[T, U, F any] struct {
	Future[U]
	in   edge
	from *Future[T]
	fn   F
}

// prepare points s at its source. Self is the operator that embeds s.
func (s *stage[T, U, F]) prepare(op string, self target, from *Future[T], fn F) {
	need(from != nil, op, "f")
	s.from, s.fn = from, fn
	s.in.to, s.in.source = self, &from.node
	s.inputs = &s.in
}

// attach makes s a stage of from, or runs it if from has settled.
func (s *stage[T, U, F]) attach(op string, self target, from *Future[T], fn F) *Future[U] {
	s.prepare(op, self, from, fn)
	if !from.link(&s.in) {
		only(&s.in).run()
	}
	return &s.Future
}

// take moves the source and the function out of s, as its edge fires. If s is
// still live, the source has settled.
func (s *stage[T, U, F]) take() (from *Future[T], fn F, live bool) {
	var none F
	from, fn = s.from, s.fn
	s.from, s.fn = nil, none
	return from, fn, !s.settled.Load()
}

// takeSuccess is take for a function that needs a value. If the function is not
// to run, from is nil, and the source's failure has been passed on.
func (s *stage[T, U, F]) takeSuccess() (from *Future[T], fn F, due queue) {
	from, fn, live := s.take()
	switch {
	case !live:
		return nil, fn, queue{}
	case from.err != nil:
		return nil, fn, s.fail(from.err)
	}
	return from, fn, queue{}
}

// Then returns a stage that settles with the result of fn, called with f's
// value. If f fails, the stage fails with the same error and fn does not run.
func Then[T, U any](f *Future[T], fn func(T) (U, error)) *Future[U] {
	need(fn != nil, "Then", "fn")
	s := new(then[T, U])
	return s.attach("Then", s, f, fn)
}

type then[T, U any] struct {
	stage[T, U, func(T) (U, error)]
}

func (s *then[T, U]) fire(*edge) queue {
	from, fn, due := s.takeSuccess()
	if from == nil {
		return due
	}
	return s.settle(fn(from.value))
}

// Handle returns a stage that settles with the result of fn, called with f's
// result, whether f succeeded, failed or was cancelled.
func Handle[T, U any](f *Future[T], fn func(T, error) (U, error)) *Future[U] {
	need(fn != nil, "Handle", "fn")
	s := new(handle[T, U])
	return s.attach("Handle", s, f, fn)
}

type handle[T, U any] struct {
	stage[T, U, func(T, error) (U, error)]
}

func (s *handle[T, U]) fire(*edge) queue {
	from, fn, live := s.take()
	if !live {
		return queue{}
	}
	return s.settle(fn(from.value, from.err))
}

// Recover returns a stage that has f's value or, if f fails or is cancelled,
// the result of fn called with the error.
func (f *Future[T]) Recover(fn func(error) (T, error)) *Future[T] {
	need(fn != nil, "Recover", "fn")
	s := new(recovery[T])
	return s.attach("Recover", s, f, fn)
}

type recovery[T any] struct {
	stage[T, T, func(error) (T, error)]
}

func (s *recovery[T]) fire(*edge) queue {
	from, fn, live := s.take()
	switch {
	case !live:
		return queue{}
	case from.err == nil:
		return s.settle(from.value, nil)
	}
	return s.settle(fn(from.err))
}

// WhenComplete returns a stage that calls action with f's result, and then
// settles with that result. If action panics the stage fails, with f's error if
// there is one.
//
// The action runs exactly once, so it is the place for cleanup: if the stage is
// cancelled before f settles, it gets the stage's [ErrTimeout] or [ErrCanceled].
// Like any pending stage, this one holds a claim on f even if it is discarded.
func (f *Future[T]) WhenComplete(action func(T, error)) *Future[T] {
	need(action != nil, "WhenComplete", "action")
	s := new(observer[T])
	return s.attach("WhenComplete", s, f, action)
}

type observer[T any] struct {
	stage[T, T, func(T, error)]
	failure error // the source's, while the action runs
}

func (s *observer[T]) fire(e *edge) queue {
	from, action, _ := s.take()
	if e.dropped {
		from = &s.Future
	}
	s.failure = from.err
	action(from.value, from.err)
	s.failure = nil
	return s.settle(from.value, from.err)
}

func (s *observer[T]) fail(err error) queue {
	if s.failure != nil {
		err, s.failure = s.failure, nil
	}
	return s.node.fail(err)
}

// Shield returns a view of f through which no cancellation passes. While it is
// pending it holds a claim on f, and dropping that claim cancels nothing.
//
// The view itself can be cancelled like any stage. So a cache or a command
// starts its work from [context.WithoutCancel], keeps f to itself, and hands
// each consumer a Shield of its own.
func (f *Future[T]) Shield() *Future[T] {
	s := new(relay[T])
	s.in.shield = true
	return s.attach("Shield", s, f, struct{}{})
}

// A relay passes its source's result on.
type relay[T any] struct{ stage[T, T, struct{}] }

func (s *relay[T]) fire(*edge) queue {
	from, _, live := s.take()
	if !live {
		return queue{}
	}
	return s.settle(from.value, from.err)
}
