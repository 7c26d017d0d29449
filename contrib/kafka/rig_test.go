package kafka

import (
	"cmp"
	"context"
	"flag"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	// The parallel tests mostly wait for timeouts, so more can run than there are cores.
	if err := flag.Set("test.parallel", "12"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// A rig plays the client for a consumer, so that a test decides the order of
// every fetch, rebalance and handler's return.
type rig struct {
	*Consumer
	stopped context.Context

	mu          sync.Mutex
	paused      map[int32]bool
	commits     map[int32][]commit
	logID       [topicIDLen]byte
	logEnd      int64 // the high watermark, if it is above the records delivered
	maxMetadata int   // the broker's limit, if not the usual one
	onCommit    func(context.Context) error
	calls       []*call // those that have not returned
	began       []int64 // the offset of every call
}

// A call is a call of the handler, which returns what it is told to.
type call struct {
	ctx    context.Context
	record kgo.Record // the first
	batch  []kgo.Record
	exit   chan func() error
}

func minimal(cfg Config) Config {
	cfg.Brokers, cfg.Group, cfg.Topics = []string{"127.0.0.1:1"}, "g", []string{"t"}
	return cfg
}

// newRig returns a consumer that owns the partitions. A nil handler waits to be told.
func newRig(tb testing.TB, cfg Config, handler func(context.Context, *kgo.Record) error, partitions ...int32) *rig {
	r := new(rig)
	if handler == nil {
		handler = func(ctx context.Context, record *kgo.Record) error { return r.handle(ctx, []*kgo.Record{record}) }
	}
	return r.start(tb, New(minimal(cfg), handler), partitions)
}

// newBatchRig is newRig for batches.
func newBatchRig(tb testing.TB, cfg Config, batch BatchConfig, handler func(context.Context, []*kgo.Record) error, partitions ...int32) *rig {
	r := new(rig)
	if handler == nil {
		handler = r.handle
	}
	return r.start(tb, NewBatch(minimal(cfg), batch, handler), partitions)
}

func (r *rig) start(tb testing.TB, c *Consumer, partitions []int32) *rig {
	r.Consumer, r.paused, r.commits, r.logID = c, map[int32]bool{}, map[int32][]commit{}, [topicIDLen]byte{1}
	var kill context.CancelFunc
	r.values = context.WithValue(context.Background(), propagatorKey{}, c.cfg.Propagator)
	r.life, kill = context.WithCancel(r.values)
	r.stopped, r.stop = context.WithCancel(context.Background())
	r.assign(partitions...)
	tb.Cleanup(func() {
		kill()
		r.each(r.owned(), (*partition).loseLocked)
		for _, c := range r.running() {
			r.answer(c, func() error { return nil })
		}
		require.True(tb, r.awaitWorkers(context.Background()))
		r.stopTimers()
	})
	return r
}

func (r *rig) handle(ctx context.Context, records []*kgo.Record) error {
	c := &call{ctx: ctx, record: *records[0], exit: make(chan func() error, 1)}
	r.mu.Lock()
	for _, record := range records {
		c.batch, r.began = append(c.batch, *record), append(r.began, record.Offset)
	}
	r.calls = append(r.calls, c)
	r.mu.Unlock()
	return (<-c.exit)()
}

func (r *rig) PauseFetchPartitions(ps map[string][]int32) map[string][]int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.paused[ps["t"][0]] = true
	return nil
}

func (r *rig) ResumeFetchPartitions(ps map[string][]int32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.paused, ps["t"][0])
}

func (r *rig) GroupMetadata() (string, int32) { return "member", 1 }

func (r *rig) send(ctx context.Context, commits []*commit) {
	var err error
	if r.onCommit != nil {
		err = r.onCommit(ctx)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range commits {
		if m.err = err; len(m.metadata) > cmp.Or(r.maxMetadata, maxMetadata) {
			m.err = kerr.OffsetMetadataTooLarge
		}
		if m.err == nil {
			r.commits[m.p.number] = append(r.commits[m.p.number], *m)
		}
	}
}

// assign opens partitions at the group's commits.
func (r *rig) assign(partitions ...int32) {
	r.assigned(r, map[string][]int32{"t": partitions})
	for _, n := range partitions {
		if last := r.last(n); last.position >= 0 {
			r.resume(topicPartition{"t", n}, last.stored)
		}
	}
}

// revoke starts a hand-over, and returns where its error will arrive.
func (r *rig) revoke(partitions ...int32) <-chan error {
	done := make(chan error, 1)
	go func() { done <- r.handOver(r.find(map[string][]int32{"t": partitions})) }()
	synctest.Wait()
	return done
}

// records makes one record for each letter of keys, at rising offsets.
// A '-' has no key, and a space is a gap.
func records(partition int32, from int64, keys string) (rs []*kgo.Record) {
	for i, key := range []byte(keys) {
		r := &kgo.Record{Topic: "t", Partition: partition, Offset: from + int64(i)}
		if key != '-' {
			r.Key = []byte{key}
		}
		if key != ' ' {
			rs = append(rs, r)
		}
	}
	return rs
}

func (r *rig) deliver(rs []*kgo.Record) {
	end := max(r.logEnd, rs[len(rs)-1].Offset+1)
	r.fetched(kgo.FetchTopic{Topic: "t", TopicID: r.logID}, kgo.FetchPartition{Partition: rs[0].Partition, Records: rs, HighWatermark: end}, false)
}

func (r *rig) fetch(partition int32, from int64, keys string) {
	r.deliver(records(partition, from, keys))
	synctest.Wait()
}

func (r *rig) running() []*call {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.calls)
}

// offsets returns those of the running calls, in order.
func (r *rig) offsets() (offsets []int64) {
	for _, c := range r.running() {
		offsets = append(offsets, c.record.Offset)
	}
	slices.Sort(offsets)
	return offsets
}

func (r *rig) call(offset int64) *call {
	calls := r.running()
	return calls[slices.IndexFunc(calls, func(c *call) bool { return c.record.Offset == offset })]
}

func (r *rig) answer(c *call, exit func() error) {
	r.mu.Lock()
	r.calls = slices.DeleteFunc(r.calls, func(other *call) bool { return other == c })
	r.mu.Unlock()
	c.exit <- exit
}

func (r *rig) exit(offset int64, exit func() error) {
	r.answer(r.call(offset), exit)
	synctest.Wait()
}

func (r *rig) succeed(offsets ...int64) {
	for _, offset := range offsets {
		r.refuse(offset, nil)
	}
}

func (r *rig) refuse(offset int64, err error) { r.exit(offset, func() error { return err }) }

// last returns a partition's last commit, whose position is -1 if there is none.
func (r *rig) last(partition int32) commit {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cs := r.commits[partition]; len(cs) > 0 {
		return cs[len(cs)-1]
	}
	return commit{stored: stored{position: -1}}
}

func (r *rig) committed(partition int32) int64 { return r.last(partition).position }

// finished returns what a partition's last commit says is finished above its position.
func (r *rig) finished(partition int32) []span {
	last := r.last(partition)
	return decode("g", topicPartition{"t", partition}, last.position, last.metadata).finished
}

// tick makes a regular commit, and returns partition 0's.
func (r *rig) tick() int64 {
	_ = r.commit(r.life, r.owned())
	return r.committed(0)
}

func (r *rig) pauses() []int32 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.paused))
}

// bubble runs test on a rig, in virtual time.
func bubble(t *testing.T, cfg Config, partitions []int32, test func(*testing.T, *rig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, cfg, nil, partitions...)) })
}

var (
	one = []int32{0}
	two = []int32{0, 1}
)

// positions returns those of all of a partition's commits.
func (r *rig) positions(partition int32) (all []kgo.EpochOffset) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.commits[partition] {
		all = append(all, kgo.EpochOffset{Epoch: m.epoch, Offset: m.position})
	}
	return all
}
