package kafka_test

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/internal/testkit"
)

// These tests weigh the heap, so they do not run in parallel.

func TestSmallRecordsThatWaitDoNotKeepLargeOnes(t *testing.T) {
	const limit, rounds = 8 << 20, 100
	c := newCluster(t, 1, nil)
	// A small and a large record share each batch, and so each response. From two
	// partitions they would do so only when the timing happened to be right.
	producer := c.client(kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ManualFlushing())
	large := make([]byte, 500<<10)
	for range rounds {
		producer.Produce(t.Context(), &kgo.Record{Value: []byte("small")}, nil)
		producer.Produce(t.Context(), &kgo.Record{Value: large}, nil)
		require.NoError(t, producer.Flush(t.Context()))
	}
	before := testkit.Heap()

	stuck := make(chan struct{})
	defer close(stuck)
	m := c.join(kafka.Config{MaxBytes: limit, Workers: 2 * rounds}, func(_ context.Context, r *kgo.Record) error {
		if len(r.Value) < len(large) {
			<-stuck
		}
		return nil
	})
	c.await("every record", func() bool { s := m.Stats(); return s.Handled == rounds && s.Running == rounds })

	assert.Less(t, testkit.Heap()-before, int64(limit))
}

// A scale weighs the heap as the first batches are unpacked. It holds up the
// fetches meanwhile, since a collection counts what is allocated during it as live.
type scale struct {
	mu      sync.Mutex
	batches int
	peak    atomic.Int64
}

func (s *scale) OnFetchBatchRead(kgo.BrokerMetadata, string, int32, kgo.FetchBatchMetrics) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.batches++; s.batches <= 200 && s.batches%10 == 0 {
		s.peak.Store(max(s.peak.Load(), testkit.Heap()))
	}
}

func TestManyCompressedPartitionsKeepNearTheLimit(t *testing.T) {
	const limit, partitions = 64 << 20, 200
	c := newCluster(t, partitions, nil)
	producer, value := c.client(kgo.ManualFlushing()), make([]byte, 10<<10)
	for n := range int32(partitions) {
		for range 90 { // one batch, of three times the partition's share
			producer.Produce(t.Context(), &kgo.Record{Partition: n, Key: []byte("k"), Value: value}, nil)
		}
	}
	require.NoError(t, producer.Flush(t.Context()))
	producer.Close()
	before := testkit.Heap()

	var heap scale
	stuck := make(chan struct{})
	m := c.join(kafka.Config{MaxBytes: limit, CommitInterval: often, Options: []kgo.Opt{kgo.WithHooks(&heap)}}, func(context.Context, *kgo.Record) error {
		<-stuck
		return nil
	})
	c.await("a share for each partition", func() bool {
		s, paused := m.Stats(), 0
		for _, p := range s.Partitions {
			if p.Paused {
				paused++
			}
		}
		return paused == partitions
	})
	peak := max(heap.peak.Load(), testkit.Heap()) - before
	close(stuck)
	t.Logf("at most %d MiB were held under a limit of %d MiB", peak>>20, limit>>20)
	assert.Less(t, peak, int64(2*limit))
	c.await("every record", func() bool { return c.committed() == 90*partitions })
	assert.EqualValues(t, 90*partitions, m.Stats().Handled)
}
