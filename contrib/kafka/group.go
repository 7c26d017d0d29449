package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// finalCommitGap is the time between attempts at a hand-over's commit.
const finalCommitGap = 100 * time.Millisecond

// assigned opens partitions. The client fetches them only afterwards.
func (c *Consumer) assigned(cl client, added map[string][]int32) {
	// The client starts a partition again, with no revoke, when a topic that
	// matched a pattern has gone and come back.
	c.drop(c.find(added))

	member, _ := cl.GroupMetadata()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range c.partitions {
		if p.member != member { // see checkMember
			c.disownLocked()
			return
		}
	}
	for topic, numbers := range added {
		for _, number := range numbers {
			id := topicPartition{topic, number}
			c.partitions[id] = c.newPartitionLocked(cl, id, member)
		}
	}
	c.reshareLocked()
}

// revoked hands partitions over. The rebalance waits for it. A hand-over that
// fails costs a replay; stopping for it would only cause another rebalance.
func (c *Consumer) revoked(gone map[string][]int32) {
	c.logReplay(c.handOver(c.find(gone)))
}

// lost gives up everything at once: the group has gone on without this member.
func (c *Consumer) lost() { c.drop(c.owned()) }

// disownLocked is lost for when the client has not noticed, and must be replaced.
func (c *Consumer) disownLocked() {
	for _, p := range c.partitions {
		p.loseLocked()
	}
	c.cancelCommit()
	c.leave()
}

// topicGoneLocked gives up a topic that was deleted. Its offsets would skip the
// records of a new topic of that name, and only a new client can follow that one.
func (c *Consumer) topicGoneLocked(topic string) {
	for _, p := range c.partitions {
		if p.topic == topic {
			p.loseLocked()
		}
	}
	c.leave()
}

// loseLocked abandons the partition, and rules out any more commits for it.
func (p *partition) loseLocked() {
	p.abandonLocked(errLost)
	p.abandoned = errLost
}

func (p *partition) lostLocked() bool { return errors.Is(p.abandoned, errLost) }

func (c *Consumer) drop(ps []*partition) {
	if len(ps) == 0 {
		return
	}
	c.each(ps, (*partition).loseLocked)
	// A commit that has read their positions must not go out after a new join,
	// when the broker would accept it. With none to commit, this waits for it.
	_ = c.commit(c.life, nil)
	c.logReplay(c.release(ps))
}

// each calls fn for the partitions under the lock, and then starts what may start.
func (c *Consumer) each(ps []*partition, fn func(*partition)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range ps {
		fn(p)
	}
	c.setFilingLocked(nil, false) // no poll runs during a rebalance
	c.dispatchLocked()
}

func (c *Consumer) logReplay(err error) {
	if err != nil {
		c.log(slog.LevelError, "the next owner will repeat records", "error", err)
	}
}

// handOver drains partitions, commits them and lets them go. A stop and a
// revoke may do so for the same partition at once: each step can be repeated.
func (c *Consumer) handOver(ps []*partition) error {
	if len(ps) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.life, c.cfg.DrainTimeout+commitGrace)
	defer cancel()
	defer time.AfterFunc(c.cfg.DrainTimeout, func() {
		c.each(ps, func(p *partition) { p.abandonLocked(errDrainTimeout) })
	}).Stop()

	c.each(ps, (*partition).drainLocked)
	for _, p := range ps {
		<-p.drained
	}

	return errors.Join(c.commitFinally(ctx, ps), c.release(ps))
}

// commitFinally repeats a commit until it is accepted or refused for good, or ctx ends.
func (c *Consumer) commitFinally(ctx context.Context, ps []*partition) error {
	timeout := fault.Timeout("kafka: the final commit timed out")
	failure := timeout
	for {
		switch err := c.commit(ctx, ps); {
		case err == nil:
			return nil
		case refused(err):
			return fmt.Errorf("kafka: final commit: %w", err)
		case ctx.Err() == nil:
			failure = fmt.Errorf("%w: %w", timeout, err)
		}
		if !sleep(ctx, finalCommitGap) {
			return failure
		}
	}
}

// release forgets partitions, with their pauses and their shares of the limits.
// It returns an error for each that was not drained and committed.
func (c *Consumer) release(ps []*partition) error {
	var errs []error
	var partial []*partition
	c.mu.Lock()
	for _, p := range ps {
		if !p.released && p.releaseLocked() {
			partial = append(partial, p)
		}
		errs = append(errs, p.replay)
	}
	c.reshareLocked()
	c.mu.Unlock()
	for _, p := range partial {
		c.logReplay(fmt.Errorf("kafka: %v has finished records above its commit, which this broker cannot store", p.topicPartition))
	}
	return errors.Join(errs...)
}

// releaseLocked reports whether the hand-over was clean and yet left out finished records.
func (p *partition) releaseLocked() (partial bool) {
	c, pending := p.c, p.pendingLocked()
	switch {
	case !p.positioned || p.started == 0 && pending.stored == p.stored:
		partial = pending.partial
	case p.lostLocked():
		p.replay = fmt.Errorf("kafka: %v was lost at offset %d", p.topicPartition, pending.position)
	case p.started > 0:
		p.replay = fmt.Errorf("kafka: %v offset %d is unfinished: %w", p.topicPartition, p.unfinished, errDrainTimeout)
	default:
		p.replay = fmt.Errorf("kafka: %v offset %d is not committed", p.topicPartition, pending.position)
	}
	if p.replay != nil || partial {
		c.totals.Replays++
	}
	p.abandonLocked(errLost)
	p.released = true
	delete(c.partitions, p.topicPartition)
	if len(p.lanes) == 0 {
		delete(c.lanes, p.topicPartition)
	}
	p.setPausedLocked(false)
	p.countLocked(-p.records, -p.bytes)
	for p.first != nil {
		p.unlist(p.first) // or a handler that still runs would keep them all in memory
	}
	return partial
}

// reshareLocked brings each partition up to date after a change of the others.
func (c *Consumer) reshareLocked() {
	for _, p := range c.partitions {
		p.throttleLocked()
	}
	c.dispatchLocked()
}

func (c *Consumer) owned() []*partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.partitions))
}

// find returns those of the named partitions that are owned.
func (c *Consumer) find(names map[string][]int32) []*partition {
	c.mu.Lock()
	defer c.mu.Unlock()
	var ps []*partition
	for topic, numbers := range names {
		for _, number := range numbers {
			if p := c.partitions[topicPartition{topic, number}]; p != nil {
				ps = append(ps, p)
			}
		}
	}
	return ps
}
