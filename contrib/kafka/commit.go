package kafka

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func (c *Consumer) commitRegularly() {
	ticker := time.NewTicker(c.cfg.CommitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
		}
		if err := c.commit(c.life, c.owned()); err != nil && c.life.Err() == nil {
			c.log(slog.LevelWarn, "a commit failed", "error", err)
		}
	}
}

// commit sends the positions that have moved, of those partitions that are
// still this member's. Commits take turns, so none can overtake a later one.
func (c *Consumer) commit(ctx context.Context, ps []*partition) error {
	select {
	case c.committing <- struct{}{}:
		defer func() { <-c.committing }()
	case <-ctx.Done():
		return ctx.Err()
	}

	var moved []*partition
	var last []*kgo.Record // the client commits the offset after each
	c.mu.Lock()
	for _, p := range ps {
		at, ok := p.uncommittedLocked()
		if ok && c.partitions[p.topicPartition] == p && !p.lostLocked() {
			moved = append(moved, p)
			last = append(last, &kgo.Record{Topic: p.topic, Partition: p.number, LeaderEpoch: at.Epoch, Offset: at.Offset - 1})
		}
	}
	c.mu.Unlock()
	if len(moved) == 0 {
		return nil
	}

	// A client that learns from a commit or a join that it is no member joins
	// again without reporting its partitions lost, and goes on from where it
	// was, whoever had them meanwhile. Only a new client starts from the commits.
	ctx = kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		if slices.ContainsFunc(moved, func(p *partition) bool { return p.member != req.MemberID }) {
			return kerr.UnknownMemberID
		}
		return nil
	})
	err := moved[0].client.CommitRecords(ctx, last...)

	c.mu.Lock()
	defer c.mu.Unlock()
	if errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.IllegalGeneration) {
		for _, p := range c.partitions {
			p.abandon(errLost)
		}
		c.leave()
	}
	if err != nil {
		c.totals.FailedCommits++
		return err
	}
	for i, p := range moved {
		p.committed = last[i].Offset + 1
	}
	return nil
}
