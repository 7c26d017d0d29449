package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// maxCommits is the most partitions in one request. A broker stores a request
	// as one batch of at most 1 MiB, and each partition may take over 4 KiB.
	maxCommits = 200
	// joinWait is how long a commit waits for the client to take it, before it
	// assumes that a join is in the way.
	joinWait = 200 * time.Millisecond
)

var errJoining = errors.New("the client is joining the group")

// stored is a commit as the group keeps it.
type stored struct {
	position int64
	metadata string
}

// A commit is one partition's part of a request.
type commit struct {
	p *partition
	stored
	epoch   int32
	topicID [topicIDLen]byte
	partial bool // finished records above the position were left out
	err     error
}

func (c *Consumer) commitRegularly() {
	ticker := time.NewTicker(c.cfg.CommitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.life.Done():
			return
		case <-ticker.C:
		case <-c.commitSoon:
		}
		if err := c.commit(c.life, c.owned()); err != nil && c.life.Err() == nil {
			c.log(slog.LevelWarn, "a commit failed", "error", err)
		}
	}
}

// commitSoonLocked asks for an urgent partition's first commit, once there is one to make.
func (c *Consumer) commitSoonLocked(p *partition) {
	if p.urgent && p.positioned {
		p.urgent = false
		select {
		case c.commitSoon <- struct{}{}:
		default:
		}
	}
}

// pendingLocked returns the commit that says what is finished now.
func (p *partition) pendingLocked() *commit {
	progress, epoch := p.progress()
	m := &commit{p: p, stored: stored{position: progress.position}, epoch: epoch, topicID: p.topicID}
	if p.portable() {
		m.metadata = progress.encode(p.c.cfg.Group, p.topicPartition)
	}
	if len(m.metadata) >= cmp.Or(p.c.refusedSize, maxMetadata+1) {
		m.metadata = ""
	}
	m.partial = m.metadata == "" && len(progress.finished) > 0
	return m
}

// commit sends what has changed, for those partitions that are still this
// member's. Commits take turns, so none can overtake a later one.
func (c *Consumer) commit(ctx context.Context, ps []*partition) error {
	select {
	case c.committing <- struct{}{}:
		defer func() { <-c.committing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c.mu.Lock()
	c.cancelCommit = cancel
	c.mu.Unlock()

	var err error
	for some := range slices.Chunk(ps, maxCommits) {
		shrunk, failed := c.commitOnce(ctx, some)
		for shrunk {
			c.log(slog.LevelWarn, "the broker refuses a commit's metadata, so a hand-over may repeat finished records", "error", failed)
			shrunk, failed = c.commitOnce(ctx, some)
		}
		err = cmp.Or(err, failed)
	}
	return err
}

// commitOnce makes one request. Shrunk means that another would be smaller.
func (c *Consumer) commitOnce(ctx context.Context, ps []*partition) (shrunk bool, err error) {
	var commits []*commit
	for _, p := range ps {
		c.mu.Lock()
		if p.positioned && !p.released && !p.lostLocked() {
			if m := p.pendingLocked(); m.stored != p.stored {
				commits = append(commits, m)
			} else {
				p.committed = m.position
			}
		}
		c.mu.Unlock()
	}
	if len(commits) == 0 {
		return false, nil
	}
	commits[0].p.client.send(ctx, commits)

	c.mu.Lock()
	defer c.mu.Unlock()
	withMetadata := slices.ContainsFunc(commits, func(m *commit) bool { return m.metadata != "" })
	for _, m := range commits {
		if m.err == nil {
			m.p.stored, m.p.committed = m.stored, m.position
			continue
		}
		// The broker may have stored it without answering, so the next is always sent.
		m.p.stored, err = stored{position: -1}, cmp.Or(err, m.err)
		switch {
		case errors.Is(m.err, kerr.UnknownMemberID), errors.Is(m.err, kerr.IllegalGeneration):
			c.disownLocked()
		case errors.Is(m.err, kerr.UnknownTopicID):
			c.topicGoneLocked(m.p.topic)
		case tooLarge(m.err) && withMetadata:
			if n := len(m.metadata); n > 0 {
				c.refusedSize, shrunk = min(n, cmp.Or(c.refusedSize, n)), true
			}
		case refused(m.err):
			c.failLocked(fmt.Errorf("kafka: cannot commit %v: %w", m.p.topicPartition, m.err))
		}
	}
	if err != nil {
		c.totals.FailedCommits++
	}
	return shrunk, err
}

// send makes the commits through the client, which guards them against a change
// of the member's epoch or of the topic. But the client holds commits back during
// a join, and a crashed peer can make that last longer than any shutdown. The
// broker accepts them meanwhile, so then they go to it directly.
func (m *member) send(ctx context.Context, commits []*commit) {
	resp, err := (*kmsg.OffsetCommitResponse)(nil), errJoining
	if !m.contact.joining() {
		resp, err = m.sendThroughClient(ctx, commits)
	}
	direct := errors.Is(err, errJoining)
	if direct {
		resp, err = m.sendDirectly(ctx, commits)
	}
	for _, commit := range commits {
		if commit.err = err; err == nil {
			commit.err = commit.answer(resp)
		}
		// The join may have ended while the request was on its way. If the member
		// is really out, the join will say so.
		if direct && err == nil && commit.err != nil && !refused(commit.err) {
			commit.err = kerr.RebalanceInProgress
		}
	}
}

func (m *member) sendThroughClient(ctx context.Context, commits []*commit) (resp *kmsg.OffsetCommitResponse, err error) {
	offsets, metadata := map[string]map[int32]kgo.EpochOffset{}, map[topicPartition]*string{}
	for _, commit := range commits {
		p := commit.p
		if offsets[p.topic] == nil {
			offsets[p.topic] = map[int32]kgo.EpochOffset{}
		}
		offsets[p.topic][p.number] = kgo.EpochOffset{Epoch: commit.epoch, Offset: commit.position}
		metadata[p.topicPartition] = &commit.metadata
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	timer, taken := time.AfterFunc(joinWait, cancel), false
	defer timer.Stop()
	ctx = kgo.PreCommitFnContext(ctx, func(req *kmsg.OffsetCommitRequest) error {
		if taken = timer.Stop(); !taken {
			return errJoining
		}
		for _, topic := range req.Topics {
			for i, p := range topic.Partitions {
				topic.Partitions[i].Metadata = metadata[topicPartition{topic.Topic, p.Partition}]
			}
		}
		return checkMember(commits, req.MemberID)
	})
	m.CommitOffsetsSync(ctx, offsets, func(_ *kgo.Client, req *kmsg.OffsetCommitRequest, r *kmsg.OffsetCommitResponse, e error) {
		if resp, err = r, e; e == nil {
			nameTopics(req, resp)
		}
	})
	if !taken {
		return nil, errJoining
	}
	return resp, err
}

func (m *member) sendDirectly(ctx context.Context, commits []*commit) (*kmsg.OffsetCommitResponse, error) {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = m.c.cfg.Group
	req.MemberID, req.Generation = m.GroupMetadata()
	if id := option[string](m.Client, kgo.InstanceID); id != "" {
		req.InstanceID = &id
	}
	if err := checkMember(commits, req.MemberID); err != nil {
		return nil, err
	}
	for _, commit := range commits {
		i := slices.IndexFunc(req.Topics, func(t kmsg.OffsetCommitRequestTopic) bool { return t.Topic == commit.p.topic })
		if i < 0 {
			i, req.Topics = len(req.Topics), append(req.Topics, kmsg.OffsetCommitRequestTopic{Topic: commit.p.topic})
		}
		p := kmsg.NewOffsetCommitRequestTopicPartition()
		p.Partition, p.Offset, p.LeaderEpoch, p.Metadata = commit.p.number, commit.position, commit.epoch, &commit.metadata
		topic := &req.Topics[i]
		topic.TopicID, topic.Partitions = cmp.Or(topic.TopicID, commit.topicID), append(topic.Partitions, p)
	}
	resp, err := req.RequestWith(ctx, m)
	if err == nil {
		nameTopics(req, resp)
	}
	return resp, err
}

// checkMember refuses commits for partitions that were assigned under another id.
// A client that learns from a commit or a join that it is no member joins again
// without reporting its partitions lost, and goes on from where it was, whoever
// had them meanwhile. Only a new client starts from the group's commits.
func checkMember(commits []*commit, id string) error {
	if slices.ContainsFunc(commits, func(m *commit) bool { return m.p.member != id }) {
		return kerr.UnknownMemberID
	}
	return nil
}

// nameTopics fills in the names where a broker has answered with topic ids.
func nameTopics(req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) {
	for i := range resp.Topics {
		for _, asked := range req.Topics {
			if t := &resp.Topics[i]; t.Topic == "" && t.TopicID == asked.TopicID {
				t.Topic = asked.Topic
			}
		}
	}
}

// answer returns the broker's verdict on the commit.
func (m *commit) answer(resp *kmsg.OffsetCommitResponse) error {
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			if p.Partition == m.p.number && topic.Topic == m.p.topic {
				return kerr.ErrorForCode(p.ErrorCode)
			}
		}
	}
	return errNoAnswer
}
