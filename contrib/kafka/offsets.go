package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// These are the times that ask a broker for the two ends of a log.
const (
	logEnd   int64 = -1
	logStart int64 = -2
)

// watchInterval is how often the ends of logs that are not being fetched are read.
const watchInterval = time.Second

type offsetMap = map[string]map[int32]kgo.Offset

// offsetsFetched gives new partitions the group's commits.
func (m *member) offsetsFetched(ctx context.Context, cl *kgo.Client, resp *kmsg.OffsetFetchResponse) error {
	for _, group := range resp.Groups {
		for _, topic := range group.Topics {
			for _, p := range topic.Partitions {
				if p.ErrorCode != 0 || p.Offset < 0 {
					continue
				}
				commit := stored{position: p.Offset}
				if p.Metadata != nil {
					commit.metadata = *p.Metadata
				}
				m.c.resume(topicPartition{topic.Topic, p.Partition}, commit)
			}
		}
	}
	if m.onFetched != nil {
		return m.onFetched(ctx, cl, resp)
	}
	return nil
}

// resume starts a partition from the group's commit.
func (c *Consumer) resume(id topicPartition, commit stored) {
	inherited := decode(c.cfg.Group, id, commit.position, commit.metadata)
	if len(inherited.finished) == 0 {
		commit.metadata = ""
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.partitions[id]; p != nil && !p.positioned {
		p.stored = commit
		p.inherit(inherited)
	}
}

// adjustOffsets turns each start that moves with time, such as the log's end,
// into an offset, and commits it. Otherwise a partition that stays quiet would
// have no commit, and the next owner would skip what was produced in between.
func (m *member) adjustOffsets(ctx context.Context, offsets offsetMap) (_ offsetMap, err error) {
	if m.adjust != nil {
		if offsets, err = m.adjust(ctx, offsets); err != nil {
			return nil, err
		}
	}
	var starts map[topicPartition]int64
	for {
		if starts, err = m.findStarts(ctx, offsets); err == nil {
			break
		}
		if refused(err) || !sleep(ctx, watchInterval) {
			return nil, fmt.Errorf("finding where to start: %w", err)
		}
	}

	c := m.c
	c.mu.Lock()
	defer c.mu.Unlock()
	for topic, partitions := range offsets {
		for number, offset := range partitions {
			id := topicPartition{topic, number}
			p := c.partitions[id]
			if p == nil || p.positioned {
				continue
			}
			if start, ok := starts[id]; ok {
				partitions[number] = offset.At(start).Relative(0)
				p.window, p.positioned = window{next: start}, true
			} else if offset.EpochOffset().Offset != p.stored.position {
				p.window = window{next: -1} // the user has moved it, so the commit says nothing
			}
			if _, moves := startTime(offset); moves {
				p.urgent = true
				c.commitSoonLocked(p)
			}
		}
	}
	return offsets, nil
}

// startTime reports whether an offset names another place as the log grows. If
// so, it returns the time to ask the broker for, which is logStart if there is none.
func startTime(o kgo.Offset) (at int64, moves bool) {
	switch at = o.EpochOffset().Offset; {
	case o == o.AtEnd().Relative(0):
		return logEnd, true
	case at >= 0:
		return at, o == o.AfterMilli(at)
	}
	return logStart, o != o.AtStart() && o != o.AtCommitted()
}

// findStarts returns the offset for each moving start at which there may be
// nothing to fetch. The others are committed with their first records.
func (m *member) findStarts(ctx context.Context, offsets offsetMap) (map[topicPartition]int64, error) {
	times, endTimes := map[topicPartition]int64{}, map[topicPartition]int64{}
	for topic, partitions := range offsets {
		for number, offset := range partitions {
			if at, moves := startTime(offset); moves {
				id := topicPartition{topic, number}
				times[id], endTimes[id] = at, logEnd
			}
		}
	}
	// The ends come first, so that a record produced between the two questions is not passed.
	isolation := option[int8](m.Client, kgo.FetchIsolationLevel)
	ends, err := m.listOffsets(ctx, endTimes, isolation)
	if err != nil {
		return nil, err
	}
	found, err := m.listOffsets(ctx, times, isolation)
	for id, offset := range found {
		if times[id] != logEnd && offset >= 0 && offset < ends[id] {
			delete(ends, id)
		}
	}
	return ends, err
}

// listOffsets returns each partition's offset at its time. After an error it
// still has those that were answered.
func (m *member) listOffsets(ctx context.Context, times map[topicPartition]int64, isolation int8) (map[topicPartition]int64, error) {
	if len(times) == 0 {
		return nil, nil
	}
	byTopic := map[string][]kmsg.ListOffsetsRequestTopicPartition{}
	for id, at := range times {
		p := kmsg.NewListOffsetsRequestTopicPartition()
		p.Partition, p.Timestamp = id.number, at
		byTopic[id.topic] = append(byTopic[id.topic], p)
	}
	req := kmsg.NewPtrListOffsetsRequest()
	req.IsolationLevel = isolation
	for topic, partitions := range byTopic {
		req.Topics = append(req.Topics, kmsg.ListOffsetsRequestTopic{Topic: topic, Partitions: partitions})
	}
	offsets := map[topicPartition]int64{}
	resp, err := req.RequestWith(ctx, m)
	if resp == nil {
		return offsets, err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.ErrorCode != 0 {
				err = kerr.ErrorForCode(p.ErrorCode)
			} else {
				offsets[topicPartition{topic.Topic, p.Partition}] = p.Offset
			}
		}
	}
	return offsets, err
}

// watchLogs reads both ends of the logs about which no fetch tells: those that
// are paused, and those that have had no records yet. So the lag stays true, and
// what retention removes is noticed.
func (m *member) watchLogs(ctx context.Context) {
	c := m.c
	for sleep(ctx, watchInterval) {
		var watched []*partition
		startTimes, endTimes := map[topicPartition]int64{}, map[topicPartition]int64{}
		c.mu.Lock()
		for id, p := range c.partitions {
			if p.paused || p.logEnd < 0 && p.next >= 0 {
				watched, startTimes[id], endTimes[id] = append(watched, p), logStart, logEnd
			}
		}
		c.mu.Unlock()

		ends, err := m.listOffsets(ctx, endTimes, 0)
		starts, _ := m.listOffsets(ctx, startTimes, 0)
		if err != nil && ctx.Err() == nil {
			c.log(slog.LevelDebug, "the lag could not be read", "error", err)
		}
		for _, p := range watched {
			var expired int64
			c.mu.Lock()
			if p.paused || p.logEnd < 0 { // or else records from below that start may be on their way
				expired = p.expireLocked(starts[p.topicPartition])
			}
			if end, ok := ends[p.topicPartition]; ok {
				p.logEnd = max(p.logEnd, end)
			}
			c.mu.Unlock()
			c.logExpired(p.topicPartition, expired)
		}
	}
}
