package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A client that has not closed after slowClose is probably in a join, which
	// it cannot leave until the group's slowest member has answered.
	slowClose = 250 * time.Millisecond
	// leaveTimeout is how long the broker gets to hear that a member leaves.
	// Without that, the group waits for the member's session to time out.
	leaveTimeout = 3 * time.Second
)

// A member is one client, and so one membership of the group. The consumer makes
// a new one whenever the client's own idea of its positions cannot be trusted.
type member struct {
	*kgo.Client
	c       *Consumer
	made    chan struct{} // closed once Client is set
	contact contact
	sizer   sizer

	// The user's own callbacks from Config.Options, which ours call. They may be nil.
	onFetched func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error
	adjust    func(context.Context, offsetMap) (offsetMap, error)
}

// consume runs a new client until ctx ends or the group has disowned it, and
// returns the error of the hand-over.
func (c *Consumer) consume(ctx context.Context) error {
	ctx, leave := context.WithCancel(ctx)
	defer leave()
	c.mu.Lock()
	c.leave = leave
	c.mu.Unlock()

	life, kill := context.WithCancel(c.life)
	defer kill()
	m, err := c.newMember(life)
	if err != nil {
		c.fail(fmt.Errorf("kafka: %w", err))
		return nil
	}
	// What this client has polled must not be filed under the next one's partitions.
	polled := make(chan struct{})
	defer func() { <-polled }()
	defer m.close(life, kill)
	if limit := option[time.Duration](m.Client, kgo.RebalanceTimeout); c.cfg.DrainTimeout >= limit {
		c.fail(fmt.Errorf("kafka: Config.DrainTimeout must be below kgo.RebalanceTimeout (%v), got %v", limit, c.cfg.DrainTimeout))
	}
	c.spawn(func() {
		defer close(polled)
		m.poll(ctx)
	})
	c.spawn(func() { m.watchLogs(ctx) })
	c.spawn(func() { m.watchSession(life) })
	c.spawn(func() { m.askCoordinator(life) })
	<-ctx.Done()
	return c.handOver(c.owned())
}

func (c *Consumer) newMember(ctx context.Context) (m *member, err error) {
	m = &member{c: c, made: make(chan struct{}), contact: contact{c: c}}
	defer close(m.made)
	if err := m.readCallbacks(); err != nil {
		return nil, err
	}
	defaults := []kgo.Opt{
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		// A resumed partition waits for the fetch that is under way.
		kgo.FetchMaxWait(250 * time.Millisecond),
		kgo.WithLogger(clientLog{c}),
	}
	// A later option replaces an earlier one.
	m.Client, err = kgo.NewClient(slices.Concat(defaults, c.cfg.Options, []kgo.Opt{
		kgo.WithContext(ctx),
		kgo.WithHooks(&m.contact, &m.sizer),
		kgo.SeedBrokers(c.cfg.Brokers...),
		kgo.ConsumerGroup(c.cfg.Group),
		kgo.ConsumeTopics(c.cfg.Topics...),
		kgo.DisableAutoCommit(),
		// Without its marker, a commit would stop short of a transaction's end.
		kgo.KeepControlRecords(),
		// Records polled under one assignment must not be filed under the next.
		kgo.BlockRebalanceOnPoll(),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, added map[string][]int32) {
			<-m.made
			m.contact.joined()
			c.assigned(m, added)
			m.sizeFetches()
		}),
		kgo.OnPartitionsRevoked(func(_ context.Context, _ *kgo.Client, gone map[string][]int32) { c.revoked(gone) }),
		kgo.OnPartitionsLost(func(context.Context, *kgo.Client, map[string][]int32) { c.lost() }),
		kgo.OnOffsetsFetched(m.offsetsFetched),
		kgo.AdjustFetchOffsetsFn(m.adjustOffsets),
	})...)
	if err != nil {
		return nil, err
	}
	m.sizer.maxFetch = option[int32](m.Client, kgo.FetchMaxBytes)
	m.sizer.maxPartition = option[int32](m.Client, kgo.FetchMaxPartitionBytes)
	return m, nil
}

// readCallbacks finds the user's callbacks that ours are about to replace. Only
// a client can read an option, so it makes one that can reach nothing.
func (m *member) readCallbacks() error {
	opts := []kgo.Opt{
		kgo.ConsumerGroup(m.c.cfg.Group),
		kgo.Dialer(func(context.Context, string, string) (net.Conn, error) { return nil, errors.ErrUnsupported }),
	}
	for _, opt := range m.c.cfg.Options {
		if _, ok := opt.(kgo.GroupOpt); ok {
			opts = append(opts, opt)
		}
	}
	reader, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer reader.Close()
	m.onFetched = option[func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error](reader, kgo.OnOffsetsFetched)
	m.adjust = option[func(context.Context, offsetMap) (offsetMap, error)](reader, kgo.AdjustFetchOffsetsFn)
	return nil
}

// option returns the client's value for one of kgo's option functions.
func option[T any](cl *kgo.Client, opt any) T {
	v, _ := cl.OptValue(opt).(T)
	return v
}

// close leaves the group and closes the client. Kill ends ctx, which is the client's.
func (m *member) close(ctx context.Context, kill context.CancelFunc) {
	defer time.AfterFunc(leaveTimeout, kill).Stop()
	m.c.spawn(func() {
		for sleep(ctx, slowClose) {
			if m.contact.joining() {
				m.leaveJoin(ctx)
				kill()
			}
		}
	})
	m.Close()
	m.c.lost() // whatever was assigned since the hand-over
}

// leaveJoin tells the group that a member whose join is pending will not be back.
// A static member will, so the group is left to wait for it.
func (m *member) leaveJoin(ctx context.Context) {
	id, _ := m.GroupMetadata()
	if id == "" || option[string](m.Client, kgo.InstanceID) != "" {
		return
	}
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.MemberID, req.Members = m.c.cfg.Group, id, []kmsg.LeaveGroupRequestMember{{MemberID: id}}
	_, _ = req.RequestWith(ctx, m) // if it fails, the session times out
}

// clientLog passes on the client's warnings, which are the only sign of a
// broker that cannot be reached.
type clientLog struct{ c *Consumer }

func (clientLog) Level() kgo.LogLevel { return kgo.LogLevelWarn }

func (l clientLog) Log(_ kgo.LogLevel, msg string, args ...any) {
	l.c.log(slog.LevelWarn, msg, args...)
}
