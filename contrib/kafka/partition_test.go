package kafka

import (
	"bytes"
	"context"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/internal/testkit"
)

func TestKeysRunInOrderAndSideBySide(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aab--")
		assert.Equal(t, []int64{0, 2, 3, 4}, r.offsets())
		r.succeed(0)
		assert.Equal(t, []int64{1, 2, 3, 4}, r.offsets())
	})
}

func TestAnEmptyKeyIsAKey(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.deliver([]*kgo.Record{{Key: []byte{}}, {Key: []byte{}, Offset: 1}})
		synctest.Wait()
		assert.Equal(t, []int64{0}, r.offsets())
	})
}

func TestOneKeyInTwoPartitionsIsTwoLanes(t *testing.T) {
	bubble(t, Config{}, two, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "a-")
		r.fetch(1, 0, "a-")
		assert.Equal(t, []int64{0, 0, 1, 1}, r.offsets())
	})
}

func TestCommitStopsAtTheFirstUnfinishedRecord(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		assert.EqualValues(t, -1, r.tick())
		r.fetch(0, 10, "a  b c")
		r.succeed(15)
		assert.EqualValues(t, 10, r.tick())
		r.succeed(10)
		assert.EqualValues(t, 13, r.tick())
		r.succeed(13)
		assert.EqualValues(t, 16, r.tick())
		r.tick()
		assert.Len(t, r.commits[0], 3, "a position is sent once")
	})
}

func TestCommitCarriesTheLeaderEpochOfItsPosition(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		rs := records(0, 0, "ab c")
		rs[0].LeaderEpoch, rs[1].LeaderEpoch, rs[2].LeaderEpoch = 4, 4, 7
		r.deliver(rs)
		synctest.Wait()
		for _, offset := range []int64{0, 1, 3} {
			r.succeed(offset)
			r.tick()
		}
		assert.Equal(t, []kgo.EpochOffset{{Epoch: 4, Offset: 1}, {Epoch: 7, Offset: 3}, {Epoch: 7, Offset: 4}}, r.positions(0))
	})
}

func TestOffsetsThatGoBackAreNotTakenForFinished(t *testing.T) {
	bubble(t, Config{PerKey: 1}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 5, "abcbb")
		r.succeed(7)
		r.fetch(0, 6, "bx")
		assert.Equal(t, []int64{5, 6}, r.offsets())
		r.succeed(6, 8, 9, 5)
		assert.EqualValues(t, 6, r.tick(), "the old records at those offsets count for nothing")
		assert.Empty(t, r.finished(0))
		assert.Equal(t, "x", string(r.call(7).record.Key))
		r.succeed(6, 7)
		assert.EqualValues(t, 8, r.tick())
		assert.Zero(t, r.Stats().Partitions[0].Records)
	})
}

func TestPausesAtItsShareOfRecordsAndResumesAtHalf(t *testing.T) {
	bubble(t, Config{MaxRecords: 8}, two, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "abc")
		assert.Empty(t, r.pauses())
		r.fetch(0, 3, "d")
		r.succeed(0)
		assert.Equal(t, one, r.pauses())
		r.succeed(1)
		assert.Empty(t, r.pauses())
	})
}

func TestARecordOverTheByteLimitIsHandled(t *testing.T) {
	bubble(t, Config{MaxBytes: 100}, one, func(t *testing.T, r *rig) {
		r.deliver([]*kgo.Record{{Key: []byte("k"), Value: make([]byte, 60), Headers: []kgo.RecordHeader{{Key: "h", Value: make([]byte, 60)}}}})
		synctest.Wait()
		assert.Equal(t, one, r.pauses())
		assert.Equal(t, 122, r.Stats().Bytes)
		r.fetch(0, 1, "a")
		r.succeed(1)
		assert.Equal(t, one, r.pauses())
		r.succeed(0)
		assert.Empty(t, r.pauses())
		assert.EqualValues(t, 2, r.tick())
	})
}

func TestMorePartitionsThanTheLimitStillFetch(t *testing.T) {
	bubble(t, Config{MaxRecords: 1, MaxBytes: 1}, two, func(t *testing.T, r *rig) {
		assert.Empty(t, r.pauses())
	})
}

func TestPerKeyMakesAHotKeyHoldUpItsPartition(t *testing.T) {
	bubble(t, Config{PerKey: 2, Workers: 2}, two, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aaaab")
		r.fetch(1, 100, "cd")
		assert.Equal(t, []int64{0, 100}, r.offsets())
		r.succeed(100, 101)
		assert.Equal(t, []int64{0}, r.offsets())

		done := r.revoke(0)
		r.succeed(0)
		require.NoError(t, <-done)
		assert.EqualValues(t, 1, r.committed(0))
		synctest.Wait()
		assert.Empty(t, r.offsets())
	})
}

func TestAStalledKeyHoldsUpNoOther(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, strings.Repeat("a", 30_000)+"bcdefghijk")
		assert.Len(t, r.offsets(), 11)
	})
}

func TestPartitionsTakeTurns(t *testing.T) {
	bubble(t, Config{Workers: 1}, two, func(t *testing.T, r *rig) {
		r.fetch(0, 0, strings.Repeat("-", 4000))
		r.fetch(1, 9000, "--")
		r.succeed(0, 1, 9000, 2, 9001)
		assert.Equal(t, []int64{3}, r.offsets())
	})
}

func TestARecordKeepsNothingOfItsFetch(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		response := bytes.Repeat([]byte("kvh"), 1000)
		fetch := weak.Make(&response[0])
		r.deliver([]*kgo.Record{{Key: response[:1], Value: response[1:2], Headers: []kgo.RecordHeader{{Key: "a", Value: response[2:3]}, {Key: "b"}}}})
		synctest.Wait()
		assert.True(t, testkit.Collected(fetch))
		got := r.call(0).record
		_ = append(got.Key, '!')
		assert.Equal(t, kgo.Record{Key: []byte("k"), Value: []byte("v"), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("h")}, {Key: "b"}}}, got)
	})
}

func TestStatsNameTheRecordThatHoldsBackTheCommit(t *testing.T) {
	testkit.CaptureLogs(t)
	bubble(t, Config{Workers: 2, MaxRecords: 8}, []int32{2, 1, 0}, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "abcbd")
		r.succeed(0)
		r.tick()
		r.refuse(1, errBoom)
		time.Sleep(time.Second)
		r.fetch(1, 7, "e")
		assert.Equal(t, Stats{
			Name: "g", Running: 2, Queued: 3, Failing: 1, OldestWait: time.Second, Bytes: 5, Handled: 1, Failures: 1,
			Partitions: []PartitionStats{
				{Topic: "t", Partition: 0, Paused: true, Records: 4, Committed: 1, Lag: 4, Blocker: &Blocker{1, "b", time.Second, 1}},
				{Topic: "t", Partition: 1, Records: 1, Committed: -1, Lag: 1, Blocker: &Blocker{Offset: 7}},
				{Topic: "t", Partition: 2, Committed: -1},
			},
		}, r.Stats())
	})
}

func TestConfig(t *testing.T) {
	handler := func(context.Context, *kgo.Record) error { return nil }
	for want, spoil := range map[string]func(*Config){
		"Brokers is empty":                              func(c *Config) { c.Brokers = []string{""} },
		"Group is empty":                                func(c *Config) { c.Group = " " },
		"Topics is empty":                               func(c *Config) { c.Topics = nil },
		"Workers must not be negative, got -1":          func(c *Config) { c.Workers = -1 },
		"Retry.Attempts must not be negative, got -1":   func(c *Config) { c.Retry.Attempts = -1 },
		"PerKey must not be negative, got -1":           func(c *Config) { c.PerKey = -1 },
		"MaxRecords must not be negative, got -1":       func(c *Config) { c.MaxRecords = -1 },
		"MaxBytes must not be negative, got -1":         func(c *Config) { c.MaxBytes = -1 },
		"CommitInterval must not be negative, got -1ns": func(c *Config) { c.CommitInterval = -1 },
		"DrainTimeout must not be negative, got -1ns":   func(c *Config) { c.DrainTimeout = -1 },
	} {
		cfg := minimal(Config{})
		spoil(&cfg)
		assert.PanicsWithValue(t, "kafka: Config."+want, func() { New(cfg, handler) })
	}
	assert.PanicsWithValue(t, "kafka: New: handler is nil", func() { New(minimal(Config{}), nil) })
	batches := func(context.Context, []*kgo.Record) error { return nil }
	assert.PanicsWithValue(t, "kafka: NewBatch: handler is nil", func() { NewBatch(minimal(Config{}), BatchConfig{}, nil) })
	assert.PanicsWithValue(t, "kafka: BatchConfig.Size must not be negative, got -1", func() { NewBatch(minimal(Config{}), BatchConfig{Size: -1}, batches) })
	assert.PanicsWithValue(t, "kafka: BatchConfig.Bytes must not be negative, got -1", func() { NewBatch(minimal(Config{}), BatchConfig{Bytes: -1}, batches) })
	assert.NotPanics(t, func() { New(minimal(Config{Workers: math.MaxInt, PerKey: math.MaxInt}), handler) })

	c := New(Config{Brokers: []string{"a:1", " b:1", ""}, Group: "g", Topics: []string{"t "}}, handler)
	assert.Equal(t, []string{"a:1", "b:1"}, c.cfg.Brokers)
	assert.Equal(t, []string{"t"}, c.cfg.Topics)
}

// flow returns a function that passes n records through a consumer.
func flow(tb testing.TB, n int) func() {
	done := make(chan struct{}, n)
	r := newRig(tb, Config{}, func(context.Context, *kgo.Record) error { done <- struct{}{}; return nil }, 0)
	pool := make([]kgo.Record, n)
	for i := range pool {
		pool[i] = kgo.Record{Key: []byte{byte(i)}, Offset: int64(i - n)}
	}
	return func() {
		rs := make([]*kgo.Record, n)
		for i := range pool {
			pool[i].Offset += int64(n)
			rs[i] = &pool[i]
		}
		r.deliver(rs)
		for range n {
			<-done
		}
	}
}

func TestAllocations(t *testing.T) {
	// For each record: two for its copy, one for its lane, four for Timeout and
	// the rest for its log fields. Each worker that starts takes a few more.
	testkit.Allocs(t, 100*11+64*6, flow(t, 100))
}

func BenchmarkThousandRecords(b *testing.B) {
	run := flow(b, 1000)
	b.ReportAllocs()
	for b.Loop() {
		run()
	}
}
