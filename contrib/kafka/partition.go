package kafka

import (
	"context"
	"fmt"
	"hash/maphash"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/keyed"
)

// client is what a partition needs of a *kgo.Client.
type client interface {
	PauseFetchPartitions(map[string][]int32) map[string][]int32
	ResumeFetchPartitions(map[string][]int32)
	GroupMetadata() (member string, generation int32)
	CommitRecords(context.Context, ...*kgo.Record) error
}

type topicPartition struct {
	topic  string
	number int32
}

func (id topicPartition) String() string {
	return fmt.Sprintf("topic %q partition %d", id.topic, id.number)
}

// A partition is one assignment of one partition. It goes through three states.
//
// Open: the feeder moves records from the backlog to the lanes, in order.
//
// Draining, once intake has ended: only records up to limit may still start.
// Records finish out of order, so there are holes below the highest that has
// started. Were they dropped, the commit would stop at the first hole, and the
// next owner would repeat all that had finished above it. So they are filled.
//
// Abandoned, once work has ended: nothing starts, and what still finishes does
// not count, because the records may already be another member's.
type partition struct {
	topicPartition
	c      *Consumer
	client client
	member string // the member id under which it was assigned
	where  string // names the handler in the log of a panic
	salt   uint64 // keeps its keys apart from the same keys in other partitions

	work      context.Context // the handlers'
	abandon   context.CancelCauseFunc
	intake    context.Context // the feeder's
	endIntake context.CancelFunc
	drained   context.Context // ends when a drain has nothing left to wait for
	endDrain  context.CancelFunc

	// Guarded by c.mu.
	backlog        []batch
	feeding        bool
	records, bytes int // fetched and not finished
	paused         bool
	running        map[*task]struct{}
	offsets        *keyed.Offsets
	epochs         []kgo.EpochOffset // where each leader epoch begins, from the position on
	started        int64             // the highest offset given to the handler
	limit          int64             // the highest offset that may be
	committed      int64
	end            int64 // the high watermark at the last fetch
}

// A batch is what is left of one fetch.
type batch struct {
	records []*kgo.Record
	fetched time.Time
}

func (c *Consumer) newPartition(cl client, id topicPartition) *partition {
	p := &partition{
		topicPartition: id,
		c:              c,
		client:         cl,
		where:          fmt.Sprintf("kafka %s, %v", c.cfg.Name, id),
		salt:           maphash.Comparable(c.seed, id),
		limit:          math.MaxInt64,
	}
	p.member, _ = cl.GroupMetadata()
	p.work, p.abandon = context.WithCancelCause(c.life)
	p.intake, p.endIntake = context.WithCancel(p.work)
	p.drained, p.endDrain = context.WithCancel(p.work)
	p.resetLocked()
	return p
}

func (p *partition) resetLocked() {
	p.offsets, p.epochs, p.started, p.committed = new(keyed.Offsets), nil, -1, -1
}

// fetched adds records to their partition's backlog. It never waits for room.
func (c *Consumer) fetched(id topicPartition, records []*kgo.Record, highWatermark int64) {
	bytes := 0
	for _, r := range records {
		bytes += size(r)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.partitions[id]
	if len(records) == 0 || p == nil {
		return
	}
	p.backlog = append(p.backlog, batch{records, time.Now()})
	p.records += len(records)
	p.bytes += bytes
	p.end = highWatermark
	p.throttleLocked()
	p.wakeLocked()
}

func size(r *kgo.Record) int {
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Key) + len(h.Value)
	}
	return n
}

// throttleLocked pauses fetching at the partition's share of the limits, and
// resumes it at half. A stuck partition thus takes nothing from the others.
func (p *partition) throttleLocked() {
	n := len(p.c.partitions)
	records, bytes := max(p.c.cfg.MaxRecords/n, 1), max(p.c.cfg.MaxBytes/n, 1)
	if p.records >= records || p.bytes >= bytes {
		p.setPausedLocked(true)
	} else if p.records <= records/2 && p.bytes <= bytes/2 {
		p.setPausedLocked(false)
	}
}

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

// wakeLocked starts the feeder if it has something to do.
func (p *partition) wakeLocked() {
	if !p.feeding && p.canFeedLocked() {
		p.feeding = true
		p.c.spawn(p.feed)
	}
}

func (p *partition) canFeedLocked() bool {
	return len(p.backlog) > 0 && p.c.handOvers == 0 && p.intake.Err() == nil
}

func (p *partition) feed() {
	for t := p.next(); t != nil; t = p.next() {
		// Only the end of intake refuses it. Then it stays unfinished, above the limit.
		_ = p.c.lanes.Submit(p.intake, t.lane(), t.run)
	}
}

// next takes the first record of the backlog. After nil the feeder must leave.
func (p *partition) next() *task {
	p.c.mu.Lock()
	defer p.c.mu.Unlock()
	for p.canFeedLocked() {
		b := &p.backlog[0]
		r := b.records[0]
		if p.offsets.Start(r.Offset) != nil {
			// The broker lost the end of its log, and offsets are used again.
			// Finish the old records, then count as if newly assigned.
			if p.offsets.Len() > 0 {
				break
			}
			p.resetLocked()
			continue
		}
		if n := len(p.epochs); n == 0 || p.epochs[n-1].Epoch != r.LeaderEpoch {
			p.epochs = append(p.epochs, kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset})
		}
		b.records[0] = nil
		if b.records = b.records[1:]; len(b.records) == 0 {
			b.records, p.backlog = nil, p.backlog[1:]
		}
		if !r.Attrs.IsControl() {
			return &task{p: p, record: r, offset: r.Offset, key: r.Key, size: size(r)}
		}
		p.finishLocked(r.Offset, size(r))
	}
	p.feeding = false
	return nil
}

func (p *partition) finishLocked(offset int64, size int) {
	p.offsets.Finish(offset)
	p.records--
	p.bytes -= size
	p.throttleLocked()
}

// drainLocked lets no record above limit start from now on.
func (p *partition) drainLocked(limit int64) {
	p.limit = min(p.limit, limit)
	p.endIntake()
	if position, ok := p.offsets.Position(); len(p.running) == 0 && (!ok || position > p.limit) {
		p.endDrain()
	}
}

// uncommittedLocked returns the position if the broker does not have it yet.
// Its leader epoch lets the next owner notice that the log was cut below it.
func (p *partition) uncommittedLocked() (kgo.EpochOffset, bool) {
	position, ok := p.offsets.Position()
	if !ok || position == p.committed {
		return kgo.EpochOffset{}, false
	}
	for len(p.epochs) > 1 && p.epochs[1].Offset <= position {
		p.epochs = p.epochs[1:]
	}
	return kgo.EpochOffset{Epoch: p.epochs[0].Epoch, Offset: position}, true
}
