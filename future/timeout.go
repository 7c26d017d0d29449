package future

import "time"

// OrTimeout returns a stage that has f's result, or fails with [ErrTimeout] if f
// is still pending after d. If d is zero or negative, it settles at once.
//
// On a timeout the stage drops its claim on f. If that was the last one, f is
// cancelled with ErrTimeout, which is also the cause that its work sees.
func (f *Future[T]) OrTimeout(d time.Duration) *Future[T] {
	var zero T
	return limit("OrTimeout", f, d, zero, ErrTimeout)
}

// CompleteOnTimeout is [Future.OrTimeout] with a fallback: the stage succeeds
// with v. It drops its claim on f in the same way, and f never sees v.
func (f *Future[T]) CompleteOnTimeout(v T, d time.Duration) *Future[T] {
	return limit("CompleteOnTimeout", f, d, v, nil)
}

type timeout[T any] struct {
	relay[T]
	timer *time.Timer
}

// limit returns a stage of f that settles with v and err after d.
func limit[T any](op string, f *Future[T], d time.Duration, v T, err error) *Future[T] {
	s := new(timeout[T])
	s.prepare(op, s, f, struct{}{})

	s.mu.Lock() // so that s cannot settle before its timer is stored
	linked := f.link(&s.in)
	if linked && d > 0 {
		s.timer = time.AfterFunc(d, func() { s.expire(f, v, err) })
	}
	s.mu.Unlock()

	if !linked {
		s.fire(&s.in) // nothing else is due: s has no stages yet
	} else if d <= 0 {
		s.expire(f, v, err)
	}
	return &s.Future
}

func (s *timeout[T]) expire(from *Future[T], v T, err error) {
	if from.settled.Load() { // in time, but s is due behind a slow stage
		v, err = from.value, from.err
	}
	if s.lockPending() {
		s.storeAndUnlock(v, err, ErrTimeout).run()
	}
}

func (s *timeout[T]) fire(e *edge) queue {
	due := s.relay.fire(e)
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
	return due
}
