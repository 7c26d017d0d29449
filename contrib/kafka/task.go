package kafka

import (
	"context"
	"fmt"
	"hash/maphash"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
)

// A task is one record in its lane.
type task struct {
	p      *partition
	record *kgo.Record

	// Copies, since producing the record to another topic overwrites its fields.
	offset int64
	key    []byte
	size   int

	// Guarded by c.mu.
	began    time.Time
	failures int
}

// lane hashes the key to 64 bits. Two keys that collided would only take turns.
func (t *task) lane() uint64 {
	if t.key == nil {
		return t.p.salt + uint64(t.offset)
	}
	return t.p.salt + maphash.Bytes(t.p.c.seed, t.key)
}

// run takes the record through the handler and, if need be, the dead letter.
// Each step goes on in a callback, which runs even after a Goexit.
func (t *task) run(context.Context) {
	if !t.begin() {
		return
	}
	c := t.p.c
	t.try(c.handler, func(cause error) {
		if cause == nil || c.cfg.DeadLetter == nil {
			t.end(cause, &c.totals.Handled)
			return
		}
		deadLetter := func(ctx context.Context, r *kgo.Record) error { return c.cfg.DeadLetter(ctx, r, cause) }
		t.try(deadLetter, func(err error) {
			if err != nil {
				t.end(fmt.Errorf("%w; dead letter: %w", cause, err), nil)
				return
			}
			defer t.end(nil, &c.totals.DeadLettered)
			c.log(slog.LevelWarn, "a record went to the dead letter",
				"topic", t.p.topic, "partition", t.p.number, "offset", t.offset, "error", cause)
		})
	})
}

// try calls fn until it succeeds or its retries end, and passes the outcome to
// done, however fn exits. In an abandoned partition it fails without a call.
func (t *task) try(fn func(context.Context, *kgo.Record) error, done func(error)) {
	cfg := &t.p.c.cfg
	attempt := func(ctx context.Context) (none struct{}, err error) {
		if cfg.Timeout > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, cfg.Timeout)
			defer cancel()
		}
		if err = fn(ctx, t.record); err != nil {
			t.countFailure()
		}
		return none, err
	}
	returned := false
	attempts := func(ctx context.Context) (none struct{}, err error) {
		_, err = retry.Do(ctx, cfg.Retry, attempt)
		returned = true
		return none, err
	}
	fault.Call(t.p.work, t.p.where, attempts, func(_ struct{}, err error) {
		if !returned {
			t.countFailure()
		}
		done(err)
	})
}

func (t *task) countFailure() {
	c := t.p.c
	c.mu.Lock()
	defer c.mu.Unlock()
	t.failures++
	c.totals.Failures++
}

// begin reports whether the record may start, and if so notes that it has.
func (t *task) begin() bool {
	p, now := t.p, time.Now()
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if t.offset > p.limit || p.work.Err() != nil {
		return false
	}
	p.started = max(p.started, t.offset)
	t.began = now
	if p.running == nil {
		p.running = map[*task]struct{}{}
	}
	p.running[t] = struct{}{}
	return true
}

// end finishes the record and adds it to total, or else stops the consumer.
func (t *task) end(err error, total *uint64) {
	p := t.p
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	if p.work.Err() != nil {
		return // a straggler: the record is the next owner's
	}
	delete(p.running, t)
	if err != nil {
		// The commit cannot pass this record, so whatever started above it would
		// be repeated. That limit also keeps back the key's later records.
		p.drainLocked(t.offset - 1)
		p.c.failLocked(fmt.Errorf("kafka: %v offset %d: %w", p.topicPartition, t.offset, err))
		return
	}
	*total++
	p.finishLocked(t.offset, t.size)
	if p.intake.Err() != nil {
		p.drainLocked(p.limit)
	} else if p.offsets.Len() == 0 {
		p.wakeLocked() // the feeder may have left at an offset that went back
	}
}
