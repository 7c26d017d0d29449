package kafka

import (
	"context"
	"maps"
	"slices"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig plays the client for a consumer, so that a test decides the order of
// every fetch, rebalance and handler's return.
type rig struct {
	*Consumer
	stopped context.Context

	mu       sync.Mutex
	paused   map[int32]bool
	commits  map[int32][]kgo.EpochOffset
	onCommit func(context.Context) error
	calls    []*call // those that have not returned
	began    []int64 // the offset of every call
}

// A call is a call of the handler, which returns what it is told to.
type call struct {
	ctx    context.Context
	record kgo.Record
	exit   chan func() error
}

func minimal(cfg Config) Config {
	cfg.Brokers, cfg.Group, cfg.Topics = []string{"127.0.0.1:1"}, "g", []string{"t"}
	return cfg
}

// newRig returns a consumer that owns the partitions. A nil handler waits to be told.
func newRig(tb testing.TB, cfg Config, handler func(context.Context, *kgo.Record) error, partitions ...int32) *rig {
	r := &rig{paused: map[int32]bool{}, commits: map[int32][]kgo.EpochOffset{}}
	if handler == nil {
		handler = r.handle
	}
	r.Consumer = New(minimal(cfg), handler)
	var kill context.CancelFunc
	r.life, kill = context.WithCancel(context.Background())
	r.stopped, r.stop = context.WithCancel(context.Background())
	r.leave = func() {}
	r.assign(partitions...)
	tb.Cleanup(func() {
		kill()
		for _, c := range r.running() {
			r.send(c, func() error { return nil })
		}
		require.NoError(tb, r.lanes.Close(context.Background()))
		r.goroutines.Wait()
	})
	return r
}

func (r *rig) handle(ctx context.Context, record *kgo.Record) error {
	c := &call{ctx, *record, make(chan func() error, 1)}
	r.mu.Lock()
	r.calls, r.began = append(r.calls, c), append(r.began, record.Offset)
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

func (r *rig) CommitRecords(ctx context.Context, last ...*kgo.Record) error {
	if r.onCommit != nil {
		if err := r.onCommit(ctx); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range last {
		r.commits[l.Partition] = append(r.commits[l.Partition], kgo.EpochOffset{Epoch: l.LeaderEpoch, Offset: l.Offset + 1})
	}
	return nil
}

func (r *rig) assign(partitions ...int32) { r.assigned(r, map[string][]int32{"t": partitions}) }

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
	r.fetched(topicPartition{"t", rs[0].Partition}, rs, rs[len(rs)-1].Offset+1)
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

func (r *rig) send(c *call, exit func() error) {
	r.mu.Lock()
	r.calls = slices.DeleteFunc(r.calls, func(other *call) bool { return other == c })
	r.mu.Unlock()
	c.exit <- exit
}

func (r *rig) exit(offset int64, exit func() error) {
	r.send(r.call(offset), exit)
	synctest.Wait()
}

func (r *rig) succeed(offsets ...int64) {
	for _, offset := range offsets {
		r.refuse(offset, nil)
	}
}

func (r *rig) refuse(offset int64, err error) { r.exit(offset, func() error { return err }) }

// committed returns a partition's last commit, or -1.
func (r *rig) committed(partition int32) int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	if cs := r.commits[partition]; len(cs) > 0 {
		return cs[len(cs)-1].Offset
	}
	return -1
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
