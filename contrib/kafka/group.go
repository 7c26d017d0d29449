package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/fault"
)

var (
	errDrainTimeout = fault.Timeout("the drain timed out")
	errLost         = fault.Canceled("the partition was lost")
)

// assigned opens partitions. The client fetches them only afterwards.
func (c *Consumer) assigned(cl client, added map[string][]int32) {
	// The client starts a partition again, with no revoke, when a topic that
	// matched a pattern has gone and come back.
	c.drop(c.find(added))

	c.mu.Lock()
	defer c.mu.Unlock()
	for topic, numbers := range added {
		for _, number := range numbers {
			id := topicPartition{topic, number}
			c.partitions[id] = c.newPartition(cl, id)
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

func (c *Consumer) drop(ps []*partition) {
	if len(ps) == 0 {
		return
	}
	c.abandon(ps, errLost)
	// A commit that has read their positions must not go out after a new join,
	// when the broker would accept it. With none to commit, this waits for it.
	_ = c.commit(c.life, nil)
	c.logReplay(c.release(ps))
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
	defer time.AfterFunc(c.cfg.DrainTimeout, func() { c.abandon(ps, errDrainTimeout) }).Stop()

	c.mu.Lock()
	c.handOvers++
	for _, p := range ps {
		p.drainLocked(p.started)
	}
	c.mu.Unlock()
	for _, p := range ps {
		<-p.drained.Done()
	}
	c.mu.Lock()
	c.handOvers--
	c.reshareLocked()
	c.mu.Unlock()

	_, err := retry.Do(ctx, retry.Policy{}, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, c.commit(ctx, ps)
	})
	if err != nil && ctx.Err() != nil {
		err = fault.Timeout("kafka: the final commit timed out")
	} else if err != nil {
		err = fmt.Errorf("kafka: final commit: %w", err)
	}
	return errors.Join(err, c.release(ps))
}

// abandon ends the handlers' contexts. It takes the lock so that no record
// starts or finishes afterwards.
func (c *Consumer) abandon(ps []*partition, cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range ps {
		p.abandon(cause)
	}
}

// release forgets partitions, with their pauses and their shares of the limits.
// It returns an error for each in which the next owner will repeat records.
func (c *Consumer) release(ps []*partition) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	var errs []error
	for _, p := range ps {
		err := p.replayLocked()
		errs = append(errs, err)
		if c.partitions[p.topicPartition] != p {
			continue
		}
		if err != nil {
			c.totals.Replays++
		}
		delete(c.partitions, p.topicPartition)
		p.abandon(nil)
		p.setPausedLocked(false)
		p.backlog = nil // a straggler keeps p alive
	}
	c.reshareLocked()
	return errors.Join(errs...)
}

// replayLocked says why the partition's commit is not where a drain puts it.
func (p *partition) replayLocked() error {
	position, ok := p.offsets.Position()
	unfinished := len(p.running) > 0 || position <= min(p.started, p.limit)
	switch {
	case !ok || !unfinished && position == p.committed:
		return nil
	case p.lostLocked():
		return fmt.Errorf("kafka: %v was lost at offset %d", p.topicPartition, position)
	case unfinished:
		return fmt.Errorf("kafka: %v offset %d is unfinished: %w", p.topicPartition, position, errDrainTimeout)
	}
	return fmt.Errorf("kafka: %v offset %d is not committed", p.topicPartition, position)
}

func (p *partition) lostLocked() bool { return errors.Is(context.Cause(p.work), errLost) }

// reshareLocked brings each partition up to date after a change of the others.
func (c *Consumer) reshareLocked() {
	for _, p := range c.partitions {
		p.throttleLocked()
		p.wakeLocked()
	}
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
