// Package kafka consumes records in parallel across keys and in order within a
// key, and commits only what is finished. It is built on franz-go.
//
// Delivery is at least once. A rebalance or a stop that drains in time repeats
// nothing; after a crash, records from the last commit on are handled again.
package kafka

import (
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

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/keyed"
)

// A PanicError reports a handler or dead letter that panicked or called
// [runtime.Goexit].
type PanicError = fault.PanicError

// A Consumer is one member of a consumer group.
//
// Records with the same topic, partition and key are handled one at a time, in
// order, each seeing the writes of the one before. Records with a nil key have
// no order. A record is finished when the handler or [Config.DeadLetter] has
// returned nil for it, and a partition's commit never passes an unfinished one.
type Consumer struct {
	// A record's way: poll puts it in its partition's backlog and never waits,
	// so it cannot stall a rebalance. The partition's feeder moves it to its
	// key's lane, and is the one to wait when that is full. A worker handles it.
	//
	// The lanes outlive assignments. So when a partition comes back while a
	// handler from its last assignment still runs, that key's records wait for it.

	cfg     Config
	handler func(context.Context, *kgo.Record) error
	lanes   *keyed.Executor[uint64]
	seed    maphash.Seed

	ran        atomic.Bool
	life       context.Context    // Run's values; ends when the client must give up
	stop       context.CancelFunc // makes Run drain and return
	goroutines sync.WaitGroup
	committing chan struct{} // a lock, held from reading the positions until the broker answers

	mu         sync.Mutex
	partitions map[topicPartition]*partition
	leave      context.CancelFunc // ends the present client
	handOvers  int                // under way; the feeders rest meanwhile, to leave them the workers
	failure    error              // the first reason to stop
	totals     Stats              // only the counters
}

// New returns a consumer that passes each record to handler. It connects to
// nothing until [Consumer.Run].
//
// A handler's error or panic is a failure: see [Config.Retry]. The handler's
// context has the values of Run's, but does not end with it. It ends at
// [Config.Timeout], when a drain times out, and when the partition is lost.
// A handler that ignores it holds up its key and one worker until it returns.
func New(cfg Config, handler func(context.Context, *kgo.Record) error) *Consumer {
	if handler == nil {
		panic("kafka: New: handler is nil")
	}
	cfg = cfg.withDefaults()
	return &Consumer{
		cfg:     cfg,
		handler: handler,
		lanes: keyed.New[uint64](keyed.Config{
			Name:    cfg.Name,
			Workers: cfg.Workers,
			PerKey:  cfg.PerKey,
			// Stuck keys cannot use up the room while a worker is free.
			Capacity: min(cfg.Workers, math.MaxInt/cfg.PerKey) * cfg.PerKey,
		}),
		seed:       maphash.MakeSeed(),
		committing: make(chan struct{}, 1),
		partitions: map[topicPartition]*partition{},
	}
}

// Run joins the group and consumes until ctx ends, a record fails for good, or
// the cluster reports an error that waiting cannot mend, such as a missing
// permission. Then it drains: in each partition it finishes every record below
// the highest that has started, commits, and leaves the group. That takes at
// most [Config.DrainTimeout] and 5 s.
//
// Run returns nil if ctx stopped it and all of that succeeded. Otherwise the
// error names the record that failed or did not finish in time, or the commit
// that was not made. Run can be called once.
func (c *Consumer) Run(ctx context.Context) error {
	if c.ran.Swap(true) {
		return errors.New("kafka: Run was called twice")
	}
	life, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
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
		err = c.member(ctx)
	}
	if c.lanes.Close(life) != nil && err == nil {
		err = fmt.Errorf("kafka: a handler of a former partition is still running: %w", errDrainTimeout)
	}
	kill()
	c.goroutines.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	if err = errors.Join(c.failure, err); errors.Is(err, context.Canceled) {
		return errors.New(err.Error()) // a handler's own cancellation must not pass for a clean stop
	}
	return err
}

// member consumes with a new client until ctx ends or the group has disowned
// it, and returns the error of the hand-over.
func (c *Consumer) member(ctx context.Context) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	c.mu.Lock()
	c.leave = leave
	c.mu.Unlock()

	client, err := kgo.NewClient(c.options()...)
	if err != nil {
		c.fail(fmt.Errorf("kafka: %w", err))
		return nil
	}
	defer client.Close()
	if limit, _ := client.OptValue(kgo.RebalanceTimeout).(time.Duration); c.cfg.DrainTimeout >= limit {
		c.fail(fmt.Errorf("kafka: Config.DrainTimeout must be below kgo.RebalanceTimeout (%v), got %v", limit, c.cfg.DrainTimeout))
	}
	c.spawn(func() { c.poll(ctx, client) })
	<-ctx.Done()
	return c.handOver(c.owned())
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
		pprof.SetGoroutineLabels(pprof.WithLabels(context.Background(), pprof.Labels("asynckit.kind", "kafka", "asynckit.name", c.cfg.Name)))
		fn()
	})
}

func (c *Consumer) log(level slog.Level, msg string, args ...any) {
	slog.With("consumer", c.cfg.Name).Log(c.life, level, "kafka: "+msg, args...)
}
