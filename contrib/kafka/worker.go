package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/fault"
)

// A worker makes one call after another, and ends when there is none to make.
//
// Each call takes three steps: call, judge and settle. The first two run the
// user's code, which may call runtime.Goexit. So each names its successor before
// it does, and a new goroutine goes on from there.
type worker struct {
	c *Consumer

	// Written under c.mu.
	items  []*item         // of the present call; those of one lane are together
	began  time.Time       // when it was given them
	ctx    context.Context // ends when a partition of one of them is abandoned
	cancel context.CancelCauseFunc

	step    func(*worker)
	attempt int
	err     error         // of the call
	again   bool          // the retry policy wants another
	wait    time.Duration // before that
}

// A failure is what is known of a record that was in a failed call.
type failure struct {
	began    time.Time // of the first call
	calls    int       // that failed, in all
	attempts int       // that failed with the record alone, of the function that has it now
	maxBatch int       // the largest batch that it may be in
	cause    error     // the handler's last error, once the dead letter has the record
	streak   uint64    // one more than the outage.streak in which it was counted
}

func (it *item) maxBatch() int {
	if it.failure == nil {
		return math.MaxInt
	}
	return it.failure.maxBatch
}

// deadCause returns the error for which the record is due to the dead letter, or nil.
func (it *item) deadCause() error {
	if it.failure == nil {
		return nil
	}
	return it.failure.cause
}

func (w *worker) addLocked(it *item) {
	w.items, it.worker = append(w.items, it), w
	it.p.start(it)
	it.p.started++
	w.c.running++
}

func (w *worker) prepareLocked() {
	if w.ctx == nil || w.ctx.Err() != nil {
		w.ctx, w.cancel = context.WithCancelCause(w.c.values)
	}
	w.began, w.attempt = time.Now(), 1
	if f := w.items[0].failure; f != nil && len(w.items) == 1 {
		w.attempt += f.attempts
	}
}

func (w *worker) run(first func(*worker)) {
	pprof.SetGoroutineLabels(w.c.labels)
	defer func() {
		if w.step != nil {
			go w.run(w.step)
		}
	}()
	for w.step = first; w.step != nil; {
		w.step(w)
	}
}

func (w *worker) call() {
	c := w.c
	w.step = (*worker).judge
	ctx := withCallFields(w.ctx, w.items)
	if c.cfg.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.cfg.Timeout)
		defer cancel()
	}
	fault.Call(ctx, c.where, w.invoke, func(_ struct{}, err error) { w.err = err })
}

func (w *worker) invoke(ctx context.Context) (none struct{}, err error) {
	c, first := w.c, w.items[0]
	if len(w.items) == 1 { // here, so that the propagator's panic is contained too
		ctx = withTrace(ctx, c.cfg.Propagator, first.record.Headers)
	}
	if cause := first.deadCause(); cause != nil {
		return none, c.cfg.DeadLetter(ctx, &first.record, cause)
	}
	if c.handleOne != nil {
		return none, c.handleOne(ctx, &first.record)
	}
	records := make([]*kgo.Record, len(w.items))
	for i, it := range w.items {
		records[i] = &it.record
	}
	return none, c.handleBatch(ctx, records)
}

// judge asks the retry policy about the call.
func (w *worker) judge() {
	w.step, w.again, w.wait = (*worker).settle, false, 0
	policy, ctx := w.c.policy, w.ctx
	if w.err != nil {
		if w.ctx.Err() != nil {
			return
		}
		ctx = withCallFields(ctx, w.items)
	}
	if w.err != nil && len(w.items) > 1 {
		// Only a record's calls on its own count as its attempts. The halves of a
		// batch go at once, unless the error itself asks for a wait.
		if policy.Attempts = math.MaxInt; w.splits() {
			policy.Base = -1
		}
	}
	w.wait, w.again = policy.Next(ctx, w.attempt, w.err)
}

// splits reports whether a failed batch has had its one retry as a whole.
func (w *worker) splits() bool {
	return w.c.policy.Attempts == 1 || slices.ContainsFunc(w.items, func(it *item) bool { return it.failure != nil })
}

// settle records the call's outcome and takes the next one.
func (w *worker) settle() {
	c, first, retried := w.c, w.items[0], false
	dead := w.err == nil && first.deadCause() != nil

	c.mu.Lock()
	w.step = (*worker).call
	dead = dead && first.p.abandoned == nil
	switch {
	case w.err == nil:
		w.finishLocked()
	case w.ctx.Err() != nil:
		// A partition was abandoned. That is no fault of the records from the others.
		w.returnLocked(0)
	case w.again || len(w.items) > 1:
		w.failLocked()
		retried = w.again && c.noteFailureLocked(first, w.err)
		w.returnLocked(w.wait)
	default:
		w.failLocked()
		w.giveUpLocked()
	}
	if len(w.items) == 0 && !c.takeLocked(w) {
		w.step = nil
		w.cancel(nil)
		delete(c.workers, w)
		c.checkIdleLocked()
	} else {
		c.dispatchLocked()
	}
	c.mu.Unlock()

	if retried {
		c.logFailures()
	}
	if dead {
		c.log(slog.LevelWarn, "a record went to the dead letter",
			"topic", first.p.topic, "partition", first.p.number, "offset", first.offset, "error", first.failure.cause)
	}
}

// finishLocked ends a call that succeeded.
func (w *worker) finishLocked() {
	c, total := w.c, &w.c.totals.Handled
	dead := w.items[0].deadCause() != nil
	if dead {
		total = &c.totals.DeadLettered
	}
	// That a dead letter works says nothing of the handler. It ends only an outage of its own.
	if !dead || w.attempt > 1 {
		c.outage.succeeded()
	}
	w.releaseLocked(true, func(it *item) {
		*total++
		if it.p.countLocked(-1, -it.size); it.failure != nil {
			it.p.failing--
		}
	}, (*lane).freeLocked)
}

// failLocked counts a failed call, and limits the batches that its records may
// be in. Each further failure halves them, until the bad record is alone.
func (w *worker) failLocked() {
	c, maxBatch := w.c, len(w.items)
	if !w.again || w.splits() {
		maxBatch = (maxBatch + 1) / 2
	}
	c.totals.Failures++
	for _, it := range w.items {
		if it.failure == nil {
			it.failure = &failure{began: w.began}
			it.p.failing++
		}
		it.failure.calls++
		it.failure.maxBatch = maxBatch
	}
	f, alone := w.items[0].failure, len(w.items) == 1
	if alone {
		f.attempts++
	}
	// One record that fails again and again is no outage.
	if w.again && c.cfg.Retry.Attempts == 0 && (!alone || f.streak != c.outage.streak+1) {
		f.streak = c.outage.streak + 1
		c.outage.failed()
	}
}

// returnLocked puts the records back in their lanes, to start again after a wait.
func (w *worker) returnLocked(wait time.Duration) {
	var lanes []*lane
	w.releaseLocked(false, func(it *item) { it.lane.unpop(it) }, func(l *lane) {
		l.state = laneWaiting
		lanes = append(lanes, l)
	})
	w.c.retryLocked(lanes, wait)
}

// giveUpLocked passes the record to the dead letter, or else stops the consumer.
// Its lane then stays shut, so that the key's later records never overtake it.
func (w *worker) giveUpLocked() {
	it, err := w.items[0], w.err
	if cause := it.failure.cause; cause != nil {
		err = fmt.Errorf("%w; dead letter: %w", cause, err)
	} else if w.c.cfg.DeadLetter != nil {
		it.failure.cause, it.failure.attempts, w.attempt = err, 0, 1
		return
	}
	w.c.failLocked(fmt.Errorf("kafka: %v offset %d: %w", it.p.topicPartition, it.offset, err))
	w.releaseLocked(false, func(it *item) { it.lane.unpop(it) }, func(l *lane) { l.state = laneWaiting })
}

// releaseLocked takes the items from the worker, last first. It passes each to
// each, and its lane to then. Those of an abandoned partition are the next
// owner's by now, so they only free their lanes.
func (w *worker) releaseLocked(finished bool, each func(*item), then func(*lane)) {
	w.c.running -= len(w.items)
	for i, it := range slices.Backward(w.items) {
		p, l := it.p, it.lane
		it.worker = nil
		if p.abandoned == nil {
			p.started--
			p.stop(it, finished)
			each(it)
		}
		switch {
		case i > 0 && w.items[i-1].lane == l:
		case p.abandoned != nil:
			l.freeLocked()
		default:
			then(l)
			p.offerLocked()
			p.throttleLocked()
			p.checkDrainedLocked()
		}
	}
	clear(w.items)
	w.items = w.items[:0]
}
