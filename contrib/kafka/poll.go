package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// maxPoll is the most records taken from the client at a time. The workers
	// start on them while the rest of the fetch is copied.
	maxPoll = 1024
	// minFetch is the size of the first fetch, when nothing is known of the
	// compression. The broker sends one batch even if that is larger.
	minFetch = 16 << 10
	// fetchGrowth is how many times larger a fetch may be than what last arrived,
	// so that a misleading start cannot make the next one unpack to gigabytes.
	fetchGrowth = 4
	// forgetting is the part of the largest size seen that each new one takes away.
	forgetting = 64
)

// poll files fetched records under their partitions until ctx ends. It takes a
// fetch in parts, so that a partition can be paused in the middle of one.
func (m *member) poll(ctx context.Context) {
	c := m.c
	defer m.AllowRebalance()
	defer c.filed()
	wait, size, largest := ctx, 1, 0
	for {
		fetches := m.PollRecords(wait, size)
		if ctx.Err() != nil {
			return
		}
		more := fetches.NumRecords() == size
		largest -= largest / forgetting
		for _, fetch := range fetches {
			for _, topic := range fetch.Topics {
				for _, f := range topic.Partitions {
					largest = max(largest, c.fetched(topic, f, more))
					if f.Err != nil {
						m.fetchFailed(topicPartition{topic.Topic, f.Partition}, f.Err)
					}
				}
			}
		}
		if wait = nil; !more { // a nil context takes only what is at hand
			wait = ctx
			c.filed()
		}
		// A poll adds at most a quarter of a share.
		size = min(max(m.sizeFetches()/4/(largest+itemOverhead), 1), maxPoll)
		m.AllowRebalance()
	}
}

func (m *member) fetchFailed(id topicPartition, err error) {
	c := m.c
	recreated, lasting := errors.Is(err, kerr.UnknownTopicID), !passes(err) && !m.contact.isConnectErr(err)
	if id.topic != "" {
		err = fmt.Errorf("%v: %w", id, err)
	}
	if lasting {
		c.fail(fmt.Errorf("kafka: cannot consume: %w", err))
		return
	}
	c.log(slog.LevelError, "consuming was interrupted", "error", err)
	if recreated {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.topicGoneLocked(id.topic)
	}
}

// A sizer chooses how much to fetch. The client's limits count compressed bytes,
// and it unpacks a response whole, so they must follow how well the records are
// compressed.
type sizer struct {
	maxFetch, maxPartition int32 // the user's settings

	mu        sync.Mutex
	brokers   map[int32]struct{} // each of which has one fetch in the client at a time
	expansion float64            // bytes of memory for each byte fetched, at worst of late
	batch     int                // the largest batch of late, as fetched
	arrived   int                // bytes since the last choice
	limit     int                // on a fetch, from what has arrived
}

func (s *sizer) OnFetchBatchRead(broker kgo.BrokerMetadata, _ string, _ int32, b kgo.FetchBatchMetrics) {
	if b.NumRecords == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.brokers == nil {
		s.brokers = map[int32]struct{}{}
	}
	s.brokers[broker.NodeID] = struct{}{}
	memory := b.CompressedBytes + b.UncompressedBytes + b.NumRecords*itemOverhead
	s.expansion = max(s.expansion-s.expansion/forgetting, float64(memory)/float64(max(b.CompressedBytes, 1)))
	s.batch = max(s.batch-s.batch/forgetting, b.CompressedBytes)
	s.arrived += b.CompressedBytes
}

// choose returns the limits for a fetch and for one partition in it, such that
// the fetches from all brokers unpack to about total bytes, and a partition's to
// about partition bytes.
func (s *sizer) choose(total, partition int) (int32, int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.arrived > 0 {
		s.limit, s.arrived = max(s.arrived*fetchGrowth, s.limit/2), 0
	}
	expansion := max(s.expansion, 1)
	fetch := min(float64(total)/float64(max(len(s.brokers), 1))/expansion, float64(max(s.limit, minFetch)))
	// A batch above the partition's limit is sent only if it is first in a
	// response. The factor leaves room for one that is a little larger.
	part := max(float64(partition)/expansion, float64(2*s.batch), minFetch)
	return int32(min(max(fetch, 1), float64(s.maxFetch))), int32(min(part, float64(s.maxPartition)))
}

// sizeFetches keeps what the client holds near the slack. It returns a
// partition's share of MaxBytes.
func (m *member) sizeFetches() (share int) {
	c := m.c
	c.mu.Lock()
	_, share = c.shareLocked()
	partition := c.cfg.MaxBytes
	if c.shortOfMemoryLocked() {
		partition = share // any more would be dropped
	}
	c.mu.Unlock()
	m.UpdateFetchMaxBytes(m.sizer.choose(c.cfg.slack(), partition))
	return share
}
