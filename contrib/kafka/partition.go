package kafka

import (
	"context"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// client is what a partition needs of a [member].
type client interface {
	PauseFetchPartitions(map[string][]int32) map[string][]int32
	ResumeFetchPartitions(map[string][]int32)
	GroupMetadata() (member string, generation int32)
	// send makes the commits, and sets the error of each.
	send(context.Context, []*commit)
}

type topicPartition struct {
	topic  string
	number int32
}

func (id topicPartition) String() string {
	return fmt.Sprintf("topic %q partition %d", id.topic, id.number)
}

// A partition is one assignment of one partition. It is open at first. While it
// drains, its running records finish and no others start. Once it is abandoned,
// what still finishes does not count, because the records may already be another
// member's.
type partition struct {
	topicPartition
	c         *Consumer
	client    client
	member    string        // the member id under which it was assigned
	logFields [2]any        // made once, and not for each record
	drained   chan struct{} // closed when a drain has nothing left to wait for

	// Guarded by c.mu.
	window
	lanes          map[uint64]*lane // by the key's hash; shared with earlier assignments
	ready          laneHeap
	inTurn         bool  // it is in c.turns
	unqueued       *item // the first item that PerKey keeps out of its lane
	records, bytes int   // fetched and not finished
	started        int   // of those, how many a worker has
	failing        int   // and how many have failed
	paused         bool
	logEnd         int64 // -1 until it is known

	limit      int64 // only records below it may start
	abandoned  error // the cause
	unfinished int64 // the lowest offset that was running then
	released   bool
	replay     error // once released: why the next owner will repeat records

	positioned bool   // there is something to commit
	urgent     bool   // its start moves with time, so the first commit must not wait
	stored     stored // what the group has
	committed  int64  // the position in this assignment's last commit
}

func (c *Consumer) newPartitionLocked(cl client, id topicPartition, member string) *partition {
	if c.lanes[id] == nil {
		c.lanes[id] = map[uint64]*lane{}
	}
	return &partition{
		topicPartition: id, c: c, client: cl, member: member, logFields: id.fields(), drained: make(chan struct{}),
		window: window{next: -1}, lanes: c.lanes[id], logEnd: -1,
		limit: math.MaxInt64, stored: stored{position: -1}, committed: -1,
	}
}

// fetched queues a partition's records. It never waits for room. More says that
// the client may hold more of the same fetch: then [Consumer.filed] must follow.
func (c *Consumer) fetched(topic kgo.FetchTopic, f kgo.FetchPartition, more bool) (largest int) {
	if len(f.Records) == 0 {
		return 0
	}
	items, now := make([]*item, len(f.Records)), time.Now()
	for i, r := range f.Records {
		items[i] = c.newItem(r, now)
		largest = max(largest, items[i].size)
	}
	id, expired := topicPartition{topic.Topic, f.Partition}, int64(0)
	defer func() { c.logExpired(id, expired) }()

	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.partitions[id]
	if p == nil || p.abandoned != nil {
		return largest
	}
	p.identify(topic.TopicID, f.HighWatermark)
	expired = p.expireLocked(min(f.LogStartOffset, items[0].offset))
	p.logEnd, p.positioned = f.HighWatermark, true
	for _, it := range items {
		p.addLocked(it)
	}
	c.commitSoonLocked(p)
	p.queueLocked(c.cfg.PerKey)
	c.setFilingLocked(p, more)
	p.throttleLocked()
	c.dispatchLocked()
	return largest
}

// filed notes that the client has no more records at hand.
func (c *Consumer) filed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setFilingLocked(nil, false)
	c.dispatchLocked()
}

func (c *Consumer) setFilingLocked(p *partition, more bool) {
	before := c.filing
	if c.filing = nil; more {
		c.filing = p
	}
	if before != nil && before != c.filing {
		before.throttleLocked()
	}
}

func (p *partition) addLocked(it *item) {
	if it.offset < p.next {
		// The broker lost the end of its log, and offsets are used again. The
		// records that were fetched are still handled, before their keys' new ones.
		p.queueLocked(0)
		p.rewind(it.offset)
	}
	if !p.add(it) {
		if !it.record.Attrs.IsControl() {
			p.c.totals.Skipped++
		}
		return
	}
	it.p = p
	p.countLocked(1, it.size)
	if p.unqueued == nil {
		p.unqueued = it
	}
}

func (p *partition) countLocked(records, bytes int) {
	p.records += records
	p.bytes += bytes
	p.c.memory += bytes + records*itemOverhead
}

// expireLocked counts the offsets that retention removed before they were fetched.
func (p *partition) expireLocked(logStart int64) int64 {
	n := p.expire(logStart)
	p.c.totals.Expired += uint64(n)
	// Without a commit, each new owner would count them again.
	p.positioned = p.positioned || n > 0
	return n
}

func (c *Consumer) logExpired(id topicPartition, n int64) {
	if n > 0 {
		c.log(slog.LevelError, "retention removed offsets that were not handled", "topic", id.topic, "partition", id.number, "offsets", n)
	}
}

// throttleLocked pauses fetching at the partition's share of the limits, and
// resumes it at half. A stuck partition thus takes nothing from the others.
func (p *partition) throttleLocked() {
	if p.abandoned != nil {
		return
	}
	c := p.c
	records, bytes := c.shareLocked()
	switch {
	case p == c.filing:
		// A pause makes the client drop the rest of this fetch and fetch it again
		// later. That is worth it only when memory is short.
		if c.shortOfMemoryLocked() && p.bytes+p.records*itemOverhead >= bytes {
			p.setPausedLocked(true)
		}
	case p.records >= records || p.bytes >= bytes:
		p.setPausedLocked(true)
	case p.records <= records/2 && p.bytes <= bytes/2:
		p.setPausedLocked(false)
	}
}

// shareLocked returns each partition's part of MaxRecords and MaxBytes.
func (c *Consumer) shareLocked() (records, bytes int) {
	n := max(len(c.partitions), 1)
	return max(c.cfg.MaxRecords/n, 1), max(c.cfg.MaxBytes/n, 1)
}

// shortOfMemoryLocked reports whether partitions must keep to their shares of
// MaxBytes. Until then they may pass them, which adds at most the slack.
func (c *Consumer) shortOfMemoryLocked() bool { return c.memory >= c.cfg.slack() }

func (p *partition) setPausedLocked(paused bool) {
	if p.paused == paused {
		return
	}
	p.paused = paused
	if self := (map[string][]int32{p.topic: {p.number}}); paused {
		p.client.PauseFetchPartitions(self)
	} else {
		p.client.ResumeFetchPartitions(self)
	}
}

// drainLocked lets no more records start. But if a commit can say only the
// position, those below the highest started one still do, or else the next owner
// would repeat all that has finished above them.
func (p *partition) drainLocked() {
	if p.limit = min(p.limit, p.end); p.portable() && p.c.refusedSize == 0 {
		p.limit = 0
	}
	p.checkDrainedLocked()
}

func (p *partition) drainingLocked() bool { return p.limit != math.MaxInt64 }

func (p *partition) checkDrainedLocked() {
	if !p.drainingLocked() {
		return
	}
	if p.abandoned != nil || p.started == 0 && (p.nextLaneLocked() == nil || p.c.outage.on()) {
		p.limit = 0
		select {
		case <-p.drained:
		default:
			close(p.drained)
		}
	}
}

// abandonLocked ends the contexts of the partition's handlers and forgets the
// records that wait. The window stays as it is, for a last commit.
func (p *partition) abandonLocked(cause error) {
	if p.abandoned != nil {
		return
	}
	p.abandoned, p.limit, p.unfinished = cause, 0, math.MaxInt64
	for w := range p.c.workers {
		for _, it := range w.items {
			if it.p == p {
				w.cancel(cause)
				p.unfinished = min(p.unfinished, it.offset)
			}
		}
	}
	p.dropLanesLocked()
	p.checkDrainedLocked()
}
