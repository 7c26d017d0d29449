package parallel

import (
	"context"
	"iter"
	"sync"
	"sync/atomic"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// Config sets up a [Stream]. The zero value is usable.
type Config struct {
	// Limit is how many calls may run at once. Zero means GOMAXPROCS.
	Limit int
	// Buffer is how many finished results may wait, behind a slow item or for a
	// slow loop, before a worker has to idle. At most Limit + Buffer items have
	// been taken from the source and not delivered. Zero means 64 times Limit,
	// and a negative Buffer means none.
	Buffer int
	// Unordered delivers results as they finish, and not in the source's order.
	Unordered bool
}

const (
	// bufferPerWorker lets one item take 64 times as long as the others before
	// it holds up the workers. The buffer takes memory only as it fills.
	bufferPerWorker = 64
	// maxLimit is more goroutines than fit in memory. Cutting a limit down to it
	// keeps the size of the window from overflowing.
	maxLimit = 1 << 30
)

// Stream returns the results of calling fn for each item of in. Nothing runs
// until the sequence is ranged over, and each range runs the source again, on a
// goroutine of its own. Items start in the order in which they are yielded.
//
// An error is the last pair, and has a zero value. If fn fails or panics, or ctx
// ends, the error is as for [Map]. It comes after the results that did finish:
// all of them if cfg.Unordered is set, and otherwise those before the first gap.
// The source's own error or panic comes after the results of all that it yielded.
// The end of ctx is no error once the source has returned and every item has succeeded.
//
// Leaving the loop early cancels the source and the calls, and drops the results
// not yet delivered. However the loop ends, the source and the calls have returned.
//
// Stream panics if cfg.Limit is negative, or in or fn is nil.
func Stream[T, U any](ctx context.Context, cfg Config, in Source[T], fn func(context.Context, T) (U, error)) iter.Seq2[U, error] {
	if in == nil {
		panic("parallel: Stream: in is nil")
	}
	if fn == nil {
		panic("parallel: Stream: fn is nil")
	}
	limit := min(workers("Config.Limit", cfg.Limit), maxLimit)
	buffer := uint64(max(cfg.Buffer, 0))
	if cfg.Buffer == 0 {
		buffer = bufferPerWorker * uint64(limit)
	}
	return func(yield func(U, error) bool) {
		s := &stream[T, U]{fn: fn, limit: limit, window: uint64(limit) + buffer, unordered: cfg.Unordered}
		s.hasRoom.L, s.hasItem.L, s.hasResult.L = &s.mu, &s.mu, &s.mu
		s.begin(ctx)
		s.goCall("parallel source", func(ctx context.Context) error { return in.read(ctx, s.put) }, s.sourceReturned)
		if err := s.deliver(yield); err != nil {
			var zero U
			yield(zero, err)
		}
	}
}

// A stream is one range over a [Stream]. Three kinds of goroutine meet in it: the
// source puts items in a ring, the workers replace them with results, and the
// caller's goroutine collects those and delivers them to the loop's body.
//
// Items are numbered as they are taken, so delivered ≤ collected ≤ started ≤ taken.
// The window bounds taken - delivered, and has nothing to do with the number of
// workers: one that finishes leaves its result in the ring and takes the next item.
//
// Nothing watches the context. Whoever is about to start an item checks it, and
// whoever sleeps is waiting for a goroutine that will notice.
type stream[T, U any] struct {
	run
	fn        func(context.Context, T) (U, error)
	limit     int
	window    uint64
	unordered bool

	mu        syncutil.SpinMutex
	ring      []slot[T, U] // items collected to taken; the length is a power of two
	taken     uint64
	started   uint64
	succeeded uint64
	collected uint64
	allowed   uint64 // delivered + window, when the source last looked
	workers   int    // that have not returned
	idle      int    // workers that wait for hasItem
	waking    bool   // a worker has been started or woken, and has not yet looked for an item
	inputOver bool   // the source has returned
	inputErr  error
	hasRoom   sync.Cond // the source waits here
	hasItem   sync.Cond // the workers wait here
	hasResult sync.Cond // the caller waits here

	// The caller updates these for every result, so they are outside the lock.
	_           [cacheLine]byte
	delivered   atomic.Uint64
	sourceWaits atomic.Bool
}

// A slot holds an item until it starts, and a result until it is collected.
// In an unordered stream they are not the same item's: slot n gets the nth result.
type slot[T, U any] struct {
	item   T
	result U
	done   bool
}

func (s *stream[T, U]) slotLocked(n uint64) *slot[T, U] { return &s.ring[n&uint64(len(s.ring)-1)] }

func (s *stream[T, U]) growLocked() {
	const smallest = 16
	old := s.ring
	s.ring = make([]slot[T, U], max(2*len(old), smallest))
	for n := s.collected; n < s.taken; n++ {
		*s.slotLocked(n) = old[n&uint64(len(old)-1)]
	}
}

// put is the source's yield. It waits for room after it has stored the item, and
// not before, so that the source never holds an item beyond the window.
func (s *stream[T, U]) put(item T) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	if s.taken-s.collected == uint64(len(s.ring)) {
		s.growLocked()
	}
	s.slotLocked(s.taken).item = item
	s.taken++
	s.wakeWorkerLocked()

	for s.taken >= s.allowed {
		if s.ctx.Err() != nil {
			return false
		}
		// The source sets the flag and then reads the count, and the caller does
		// the reverse. So at least one of them sees what the other did.
		s.sourceWaits.Store(true)
		if s.allowed = s.delivered.Load() + s.window; s.taken >= s.allowed {
			s.hasRoom.Wait()
		}
		s.sourceWaits.Store(false)
	}
	return true
}

func (s *stream[T, U]) sourceReturned(err error) {
	if s.ctx.Err() != nil {
		s.fail(err) // it was interrupted, so the error is not its own
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inputOver, s.inputErr = true, err
	s.wakeAllLocked()
}

// wakeWorkerLocked gets one more worker to look for an item, if one is waiting
// to start. That worker does the same once it has its item, so a backlog reaches
// every worker, while quick items do not pay to wake one each.
func (s *stream[T, U]) wakeWorkerLocked() {
	switch {
	case s.waking || s.started == s.taken:
	case s.idle > 0:
		s.waking = true
		s.hasItem.Signal()
	case s.workers < s.limit:
		s.waking = true
		s.workers++
		s.goCall("parallel item", s.work, s.workerReturned)
	}
}

func (s *stream[T, U]) wakeAllLocked() {
	s.hasRoom.Broadcast()
	s.hasItem.Broadcast()
	s.hasResult.Broadcast()
}

// work is a worker's loop. It holds the lock except while fn runs.
func (s *stream[T, U]) work(ctx context.Context) error {
	s.mu.Lock()
	s.waking = false
	for {
		for s.started == s.taken && !s.inputOver {
			s.idle++
			s.hasItem.Wait()
			s.idle--
			s.waking = false
		}
		if s.started == s.taken {
			s.mu.Unlock()
			return nil
		}
		if err := ctx.Err(); err != nil {
			s.mu.Unlock()
			return err
		}
		n := s.started
		s.started++
		var item T
		from := s.slotLocked(n)
		item, from.item = from.item, item
		s.wakeWorkerLocked()
		s.mu.Unlock()

		result, err := s.fn(ctx, item)
		if err != nil {
			return err
		}

		s.mu.Lock()
		if s.unordered {
			n = s.succeeded
		}
		s.succeeded++
		to := s.slotLocked(n)
		to.result, to.done = result, true
		if n == s.collected {
			s.hasResult.Signal()
		}
	}
}

func (s *stream[T, U]) workerReturned(err error) {
	s.fail(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workers--
	s.wakeAllLocked()
}

// deliver passes results to yield until there are no more, and returns the error
// that is to follow them. It stops the stream however it exits.
func (s *stream[T, U]) deliver(yield func(U, error) bool) error {
	defer func() {
		s.cancel(errStopped)
		s.wakeSource()
		s.wait()
	}()
	for results := s.collect(nil); len(results) > 0; results = s.collect(results[:0]) {
		for i := range results {
			var result U
			result, results[i] = results[i], result
			if !yield(result, nil) {
				return nil
			}
			s.delivered.Add(1)
			if s.sourceWaits.Load() {
				s.wakeSource()
			}
		}
	}
	// The source and the workers have all returned, so nothing writes these now.
	if s.err != nil {
		return s.err
	}
	return s.inputErr
}

func (s *stream[T, U]) wakeSource() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sourceWaits.Store(false)
	s.hasRoom.Broadcast()
}

// collect waits for results that are next in line, and appends them to results.
// It appends none only when the source and all workers have returned.
func (s *stream[T, U]) collect(results []U) []U {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		for ; s.collected < s.started && s.slotLocked(s.collected).done; s.collected++ {
			from := s.slotLocked(s.collected)
			results = append(results, from.result)
			*from = slot[T, U]{}
		}
		if len(results) > 0 || s.inputOver && s.workers == 0 {
			return results
		}
		s.hasResult.Wait()
	}
}
