// Package kafka consumes records in parallel across keys and in order within a
// key, one at a time or in batches, and commits only what is finished. It is
// built on franz-go.
//
// Delivery is at least once. A commit also says which records above its position
// are finished, so a stop or a rebalance repeats nothing. After a crash, what was
// handled since the last commit is handled again.
package kafka

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"math"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
)

// A PanicError reports a handler or dead letter that panicked or called
// [runtime.Goexit].
type PanicError = fault.PanicError

// A Consumer is one member of a consumer group.
//
// Records with the same topic, partition and key are handled in order and never
// by two calls at once, each call seeing the writes of the one before. Records
// with a nil key have no order. A record is finished when the handler or
// [Config.DeadLetter] has returned nil for it, and only then is it committed.
type Consumer struct {
	// A record's way: poll copies it into its partition's window and its key's
	// lane, and never waits, so it cannot stall a rebalance. A lane whose first
	// record may start is in its partition's heap, and such partitions stand in
	// line for the workers. Nothing that waits has a goroutine.

	cfg         Config
	batch       BatchConfig
	policy      retry.Policy
	handleOne   func(context.Context, *kgo.Record) error // one of these two is nil
	handleBatch func(context.Context, []*kgo.Record) error
	where       string          // names the handler in the log of a panic
	labels      context.Context // for the profiler
	seed        maphash.Seed

	ran        atomic.Bool
	values     context.Context    // Run's, without its end
	life       context.Context    // ends when the client must give up
	stop       context.CancelFunc // makes Run drain and return
	goroutines sync.WaitGroup     // all but the workers, which a handler can keep for ever
	committing chan struct{}      // a lock, held from reading the positions until the broker answers
	commitSoon chan struct{}      // asks for a commit before the next regular one

	mu           sync.Mutex
	partitions   map[topicPartition]*partition
	lanes        map[topicPartition]map[uint64]*lane
	turns        list.List  // of the partitions that have ready lanes
	filing       *partition // the one whose fetch poll is in the middle of
	readyRecords int        // in ready lanes
	readyBytes   int
	memory       int // that the unfinished records take
	workers      map[*worker]struct{}
	running      int           // records that they have
	idle         chan struct{} // if not nil, closed when the last worker ends
	backoffs     map[*backoff]struct{}
	wake         *time.Timer // for a batch that lingers, or an outage's next call
	outage       outage
	failureLog   failureLog
	refusedSize  int                // the shortest metadata that the broker has refused; 0 if none
	leave        context.CancelFunc // ends the present client
	cancelCommit context.CancelFunc // ends the commit that is under way
	failure      error              // the first reason to stop
	totals       Stats              // only the counters
}

// New returns a consumer that passes each record to handler. It connects to
// nothing until [Consumer.Run].
//
// A handler's error or panic is a failure: see [Config.Retry]. The handler's
// context has the values of Run's, and those that [RecordContext] describes. It
// does not end with Run's. It ends at [Config.Timeout], when a drain times out,
// and when the partition is lost. A handler that ignores it holds up its key and
// one worker until it returns.
func New(cfg Config, handler func(context.Context, *kgo.Record) error) *Consumer {
	if handler == nil {
		panic("kafka: New: handler is nil")
	}
	c := newConsumer(cfg, BatchConfig{Size: 1, Bytes: math.MaxInt})
	c.handleOne = handler
	return c
}

// NewBatch is like [New], but passes handler many records at a time.
//
// A batch may have records of several partitions, and any number of one key's
// records, in their order. A key is in one batch at a time. If handler returns
// nil, the whole batch is finished.
//
// A batch that fails is tried once more. If it fails again, or the failure is
// one that is never retried, it is split in halves, and those in turn, until the
// bad record is alone. Only then does [Config.Retry] count its attempts, and only
// that record waits or goes to the dead letter. So handler sees the good records
// of a failed batch again: it should apply all of a batch or none, or be idempotent.
//
// Use [RecordContext] for one record's request id and trace.
func NewBatch(cfg Config, batch BatchConfig, handler func(context.Context, []*kgo.Record) error) *Consumer {
	if handler == nil {
		panic("kafka: NewBatch: handler is nil")
	}
	c := newConsumer(cfg, batch.withDefaults())
	c.handleBatch = handler
	return c
}

func newConsumer(cfg Config, batch BatchConfig) *Consumer {
	cfg = cfg.withDefaults()
	return &Consumer{
		cfg:          cfg,
		batch:        batch,
		policy:       cfg.policy(),
		where:        "kafka " + cfg.Name,
		labels:       pprof.WithLabels(context.Background(), pprof.Labels("asynckit.kind", "kafka", "asynckit.name", cfg.Name)),
		seed:         maphash.MakeSeed(),
		committing:   make(chan struct{}, 1),
		commitSoon:   make(chan struct{}, 1),
		partitions:   map[topicPartition]*partition{},
		lanes:        map[topicPartition]map[uint64]*lane{},
		workers:      map[*worker]struct{}{},
		backoffs:     map[*backoff]struct{}{},
		leave:        func() {},
		cancelCommit: func() {},
	}
}

// Run joins the group and consumes until ctx ends, a record fails for good, or
// the cluster reports an error that waiting cannot mend, such as a wrong password
// or a missing permission. Then it waits for the handlers that are running,
// commits, and leaves the group. That takes at most [Config.DrainTimeout] and 5 s.
//
// Run returns nil if ctx stopped it and all of that succeeded. Otherwise the
// error names the record that failed or did not finish in time, or the commit
// that was not made. Run can be called once.
func (c *Consumer) Run(ctx context.Context) error {
	if c.ran.Swap(true) {
		return errors.New("kafka: Run was called twice")
	}
	c.values = context.WithValue(context.WithoutCancel(ctx), propagatorKey{}, c.cfg.Propagator)
	life, cancel := context.WithCancelCause(c.values)
	kill := func() { cancel(errDrainTimeout) }
	c.life = life
	ctx, c.stop = context.WithCancel(ctx)
	c.spawn(c.commitRegularly)
	c.spawn(func() {
		<-ctx.Done()
		defer time.AfterFunc(c.cfg.DrainTimeout+commitGrace, kill).Stop()
		<-life.Done()
	})

	var err error
	for ctx.Err() == nil {
		c.logReplay(err) // of a membership that the group ended
		err = c.consume(ctx)
	}
	if !c.awaitWorkers(life) && err == nil {
		err = fmt.Errorf("kafka: a handler of a former partition is still running: %w", errDrainTimeout)
	}
	kill()
	c.goroutines.Wait()
	c.stopTimers()

	c.mu.Lock()
	defer c.mu.Unlock()
	if err = errors.Join(c.failure, err); errors.Is(err, context.Canceled) {
		return errors.New(err.Error()) // a handler's own cancellation must not pass for a clean stop
	}
	return err
}

func (c *Consumer) stopTimers() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, timer := range []*time.Timer{c.wake, c.failureLog.timer} {
		if timer != nil {
			timer.Stop()
		}
	}
}

// awaitWorkers reports whether the last worker ended before ctx did.
func (c *Consumer) awaitWorkers(ctx context.Context) bool {
	idle := make(chan struct{})
	c.mu.Lock()
	c.idle = idle
	c.checkIdleLocked()
	c.mu.Unlock()
	select {
	case <-idle:
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.workers) == 0
}

func (c *Consumer) checkIdleLocked() {
	if c.idle != nil && len(c.workers) == 0 {
		close(c.idle)
		c.idle = nil
	}
}

// fail stops the consumer. Run returns the first such error.
func (c *Consumer) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failLocked(err)
}

func (c *Consumer) failLocked(err error) {
	if c.failure == nil {
		c.failure = err
	}
	c.stop()
}

// spawn starts a goroutine that Run waits for.
func (c *Consumer) spawn(fn func()) {
	c.goroutines.Go(func() {
		pprof.SetGoroutineLabels(c.labels)
		fn()
	})
}

func (c *Consumer) log(level slog.Level, msg string, args ...any) {
	slog.With("consumer", c.cfg.Name).Log(c.values, level, "kafka: "+msg, args...)
}

// sleep waits, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
