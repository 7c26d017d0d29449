package future

// Compose returns a stage that settles as the future does that fn returns for
// f's value. If f fails, the stage fails with the same error and fn does not
// run. A nil future from fn is a [*PanicError].
//
// The stage holds a claim first on f, then on fn's future. If it is cancelled
// while fn runs, that future is claimed and dropped at once.
func Compose[T, U any](f *Future[T], fn func(T) *Future[U]) *Future[U] {
	need(fn != nil, "Compose", "fn")
	s := new(compose[T, U])
	return s.attach("Compose", s, f, fn)
}

type compose[T, U any] struct {
	stage[T, U, func(T) *Future[U]]
	second follower[U]
}

func (s *compose[T, U]) fire(*edge) queue {
	from, fn, due := s.takeSuccess()
	if from == nil {
		return due
	}
	return s.second.follow("Compose", &s.Future, fn(from.value))
}

// RecoverWith returns a stage that has f's value or, if f fails or is cancelled,
// settles as the future does that fn returns for the error. It treats that
// future as [Compose] does.
func (f *Future[T]) RecoverWith(fn func(error) *Future[T]) *Future[T] {
	need(fn != nil, "RecoverWith", "fn")
	s := new(recoverWith[T])
	return s.attach("RecoverWith", s, f, fn)
}

type recoverWith[T any] struct {
	stage[T, T, func(error) *Future[T]]
	second follower[T]
}

func (s *recoverWith[T]) fire(*edge) queue {
	from, fn, live := s.take()
	switch {
	case !live:
		return queue{}
	case from.err == nil:
		return s.settle(from.value, nil)
	}
	return s.second.follow("RecoverWith", &s.Future, fn(from.err))
}

// A follower settles a stage from a second source, which its function returned.
type follower[T any] struct {
	in        edge
	from, out *Future[T]
}

func (s *follower[T]) follow(op string, out, from *Future[T]) queue {
	need(from != nil, op, "the future from fn")
	s.from, s.out, s.in.to = from, out, s
	if !from.link(&s.in) {
		return s.fire(&s.in)
	}
	s.in.source = &from.node
	if out.adopt(&s.in) {
		return queue{}
	}
	// Either out was cancelled, and its error says why, or from has settled it
	// already and there is nothing left to cancel.
	return drop(&s.in, out.err)
}

func (s *follower[T]) fire(e *edge) queue {
	from := s.from
	s.from = nil
	if e.dropped {
		return queue{}
	}
	return s.out.settle(from.value, from.err)
}

func (s *follower[T]) fail(err error) queue { return s.out.fail(err) }
