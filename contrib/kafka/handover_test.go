package kafka_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/deadline/retry"
)

var errDown = errors.New("down")

// failing returns a handler for which key "x" always fails with err.
func failing(y *tally, err error) func(context.Context, *kgo.Record) error {
	return func(ctx context.Context, r *kgo.Record) error {
		if string(r.Key) == "x" {
			return err
		}
		return y.handle(ctx, r)
	}
}

// leaveHoles runs a member that finishes n records and none of key "x".
func (c *cluster) leaveHoles(n int, opts ...kgo.Opt) {
	var y tally
	m := c.join(kafka.Config{Options: opts}, failing(&y, errDown))
	c.await("the other keys", func() bool { return y.count() == n })
	require.NoError(c.t, m.stop())
}

// finish runs a member until the commits add up to end, and returns what it handled.
func (c *cluster) finish(end int64, opts ...kgo.Opt) []int64 {
	var y tally
	m := c.join(kafka.Config{CommitInterval: often, Options: opts}, y.handle)
	c.await("the log's end", func() bool { return c.committed() == end })
	require.NoError(c.t, m.stop())
	return y.all()
}

func TestAStopWithABacklogOfSlowRecordsTakesOneCall(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, strings.Repeat("a", 500)+strings.Repeat("bcd", 500))
	var y tally
	m := c.join(kafka.Config{}, func(ctx context.Context, r *kgo.Record) error {
		time.Sleep(time.Second)
		return y.handle(ctx, r)
	})
	c.await("every key", func() bool { return m.Stats().Running == 4 })
	require.NoError(t, m.stop(), "the drain did not time out")
	rest := c.finish(2000)
	assert.Len(t, rest, 2000-y.count())
	assert.NotSubset(t, rest, y.all()[y.count()-1:])
}

func TestOnlyAStuckRecordIsRepeated(t *testing.T) {
	t.Parallel()
	for name, opts := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := anyCluster(t, 1)
			c.produce(c.admin, 0, "ax"+strings.Repeat("abc", 1000))
			var y tally
			m := c.join(kafka.Config{DrainTimeout: often, Options: opts}, func(ctx context.Context, r *kgo.Record) error {
				if r.Offset == 1 {
					<-ctx.Done()
					return ctx.Err()
				}
				return y.handle(ctx, r)
			})
			c.await("the rest", func() bool { return m.Stats().Handled == 3001 })
			assert.ErrorContains(t, m.stop(), "offset 1 is unfinished")
			assert.Equal(t, []int64{1}, c.finish(3002, opts...))
		})
	}
}

func TestRestartsAtAPoisonRecordRepeatNothing(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "abx"+strings.Repeat("abcdefgh", 200))
	var y tally
	for range 3 {
		assert.ErrorIs(t, c.join(kafka.Config{}, failing(&y, retry.Permanent(errDown))).wait(), errDown)
	}
	assert.Len(t, c.finish(1603), 1603-y.count())
	assert.IsIncreasing(t, y.all())
}

func TestMetadataThatIsNotThisCommitsSkipsNothing(t *testing.T) {
	t.Parallel()
	everything := []int64{0, 1, 2, 3}
	for name, test := range map[string]struct {
		change func(c *cluster, metadata string)
		want   []int64
	}{
		"unchanged":                {func(c *cluster, m string) { c.setCommit(0, 1, m) }, []int64{1}},
		"reset with its metadata":  {func(c *cluster, m string) { c.setCommit(0, 0, m) }, everything},
		"reset":                    {func(c *cluster, _ string) { c.setCommit(0, 0, "") }, everything},
		"damaged":                  {func(c *cluster, m string) { c.setCommit(0, 1, m[:len(m)-1]) }, everything[1:]},
		"made by an older version": {func(c *cluster, _ string) { c.setCommit(0, 1, "kgo-1f6e0a3c-5d2b-4c1e-9a77-0b8e4d3f2a19") }, everything[1:]},
		"copied to another group": {func(c *cluster, m string) {
			c.group += "-copy"
			c.setCommit(0, 1, m)
		}, everything[1:]},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := anyCluster(t, 1)
			c.produce(c.admin, 0, "axbc")
			c.leaveHoles(3)
			test.change(c, *c.commits()[0].Metadata)
			assert.Equal(t, test.want, c.finish(4))
		})
	}
}

// A plain client writes its member id as the metadata, and reads only the position.
func TestAPlainClientCanComeBeforeAndAfter(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "aaxbc")
	takeOne := func() int64 {
		plain := c.client(kgo.ConsumerGroup(c.group), kgo.ConsumeTopics(c.topic), kgo.DisableAutoCommit())
		defer plain.Close()
		records := plain.PollRecords(t.Context(), 1).Records()
		require.NoError(t, plain.CommitRecords(t.Context(), records...))
		return records[0].Offset
	}
	assert.EqualValues(t, 0, takeOne())
	c.leaveHoles(3)
	assert.EqualValues(t, 2, takeOne())
	assert.Equal(t, []int64{3, 4}, c.finish(5))
}

func TestATopicThatWasMadeAnewSkipsNothing(t *testing.T) {
	t.Parallel()
	recreate := func(c *cluster) {
		require.NoError(c.t, c.DeleteTopic("t"))
		require.NoError(c.t, c.CreateTopic("t", 1, nil))
		c.admin = c.client()
		c.produce(c.admin, 0, "abcde")
	}
	t.Run("between two members", func(t *testing.T) {
		t.Parallel()
		c := newCluster(t, 1, nil)
		c.produce(c.admin, 0, "xabc")
		c.leaveHoles(3)
		metadata := *c.commits()[0].Metadata
		recreate(c)
		c.setCommit(0, 0, metadata)
		assert.Equal(t, []int64{0, 1, 2, 3, 4}, c.finish(5))
	})
	t.Run("under a member", func(t *testing.T) {
		t.Parallel()
		c := newCluster(t, 1, nil)
		c.produce(c.admin, 0, "aaa")
		var y tally
		m := c.join(kafka.Config{CommitInterval: often, Options: []kgo.Opt{kgo.KeepRetryableFetchErrors()}}, y.handle)
		c.await("the old topic", func() bool { return c.committed() == 3 })
		recreate(c)
		c.await("the new topic", func() bool { return c.committed() == 5 })
		require.NoError(t, m.stop())
		assert.Equal(t, 8, y.count())
	})
}

func TestFinishedRecordsAreSkippedAcrossChangesOfLeader(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, nil)
	for range 3 {
		c.produce(c.client(), 0, "xab")
		require.NoError(t, c.MoveTopicPartition("t", 0, 1-c.LeaderFor("t", 0)))
	}
	c.leaveHoles(6)
	assert.Equal(t, []int64{0, 3, 6}, c.finish(9))
}

func TestABrokerThatCannotKeepTheMetadataGetsThePosition(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *cluster{
		"without topic ids": func(t *testing.T) *cluster { return newCluster(t, 1, nil, kfake.MaxVersions(kversion.V2_7_0())) },
		"refuses its size": func(t *testing.T) *cluster {
			c := newCluster(t, 1, nil)
			c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.OffsetMetadataTooLarge, Count: -1, When: func(req kmsg.Request) bool {
				return *req.(*kmsg.OffsetCommitRequest).Topics[0].Partitions[0].Metadata != ""
			}})
			return c
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := start(t)
			c.produce(c.admin, 0, "axbc")
			c.leaveHoles(3)
			assert.Equal(t, []int64{1, 2, 3}, c.finish(4))
		})
	}
}

func TestWhatRetentionRemovedIsCounted(t *testing.T) {
	t.Parallel()
	for start, want := range map[int64]uint64{4: 2, 6: 3} { // the second leaves nothing to fetch
		c := newCluster(t, 1, nil)
		c.produce(c.admin, 0, "xaxbxc")
		c.leaveHoles(3)
		require.NoError(t, c.DeleteRecords("t", 0, start))
		m := c.join(kafka.Config{CommitInterval: often}, new(tally).handle)
		c.await("the log's end", func() bool { return c.committed() == 6 })
		s := m.Stats()
		assert.Equal(t, []uint64{want, 3 - want}, []uint64{s.Expired, s.Handled})
	}
}

func TestARecordProducedDuringARestartIsHandled(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		start  func() kgo.Offset
		before string
	}{
		"at the end":         {kgo.NewOffset().AtEnd, "aa"},
		"from now":           {func() kgo.Offset { return kgo.NewOffset().AfterMilli(time.Now().UnixMilli() + 1) }, "aa"},
		"one before the end": {func() kgo.Offset { return kgo.NewOffset().AtEnd().Relative(-1) }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := anyCluster(t, 1)
			c.produce(c.admin, 0, test.before)
			var y tally
			m := c.join(kafka.Config{CommitInterval: time.Hour, Options: []kgo.Opt{kgo.ConsumeStartOffset(test.start())}}, y.handle)
			c.await("a commit of the start", func() bool { return len(c.commits()) > 0 })
			require.NoError(t, m.stop())
			c.produce(c.admin, 0, "bb")
			n := int64(len(test.before))
			assert.Equal(t, []int64{n, n + 1}, c.finish(n+2, kgo.ConsumeStartOffset(test.start())))
			assert.Zero(t, y.count())
		})
	}
}

func TestTheUsersOffsetCallbacksStillWork(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "axbc")
	c.leaveHoles(3)
	var fetched atomic.Bool
	assert.Equal(t, []int64{0, 1, 2, 3}, c.finish(4,
		kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error {
			fetched.Store(true)
			return nil
		}),
		kgo.AdjustFetchOffsetsFn(func(context.Context, map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
			return map[string]map[int32]kgo.Offset{c.topic: {0: kgo.NewOffset().AtStart()}}, nil
		})))
	assert.True(t, fetched.Load())
}

func TestAStopCommitsWhileACrashedPeerHoldsUpTheJoin(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, nil)
	var wire cable
	peer := c.client(wire.option(), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
		kgo.HeartbeatInterval(50*time.Millisecond), kgo.RequestRetries(0), kgo.SessionTimeout(5*time.Minute), kgo.RebalanceTimeout(5*time.Minute))
	var y tally
	m := c.join(kafka.Config{CommitInterval: time.Hour}, failing(&y, errDown))
	c.await("both members", func() bool {
		g := c.GroupInfo("g")
		return g != nil && g.State == "Stable" && len(g.Members) == 2 && g.Members[0].NumAssigned() == 1 && g.Members[1].NumAssigned() == 1
	})
	c.produce(c.admin, 0, "axb")
	c.produce(c.admin, 1, "axb")
	c.await("its records", func() bool { return m.Stats().Handled >= 2 })

	wire.cut(true)
	defer peer.Close()
	id, _ := peer.GroupMetadata()
	joins := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Count: -1, Observe: true, When: func(req kmsg.Request) bool {
		join := req.(*kmsg.JoinGroupRequest)
		return join.MemberID != "" && join.MemberID != id
	}})
	newcomer := c.join(kafka.Config{}, new(tally).handle)
	require.NoError(t, joins.Wait(t.Context(), 2))

	require.NoError(t, m.stop())
	require.NoError(t, newcomer.stop())
	g := c.GroupInfo("g")
	assert.Len(t, g.Members, 1, "only the crashed peer is left")
	require.NotEmpty(t, g.Commits["t"])
	for _, commit := range g.Commits["t"] {
		assert.EqualValues(t, 1, commit.Offset)
		assert.NotEmpty(t, commit.Metadata)
	}
}
