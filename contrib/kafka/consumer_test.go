package kafka_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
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

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
)

const often = 10 * time.Millisecond

// Members come and go while there is a backlog and partitions are paused.
func TestRebalancesRepeatNothing(t *testing.T) {
	t.Parallel()
	for name, opts := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, produced := anyCluster(t, 4), 0
			var y tally
			join := func() *member {
				return c.join(kafka.Config{Options: opts, Workers: 8, MaxRecords: 100, CommitInterval: 100 * time.Millisecond},
					func(ctx context.Context, r *kgo.Record) error {
						time.Sleep(rand.N(2 * time.Millisecond))
						return y.handle(ctx, r)
					})
			}
			keepBusy := func(m *member) {
				for start := time.Now(); m.Stats().Handled < 200; {
					require.Less(t, time.Since(start), time.Minute, "%+v", m.Stats())
					for partition := range int32(4) {
						c.produce(c.admin, partition, strings.Repeat("aaabcdefgh", 20))
						produced += 200
					}
					c.await("progress", func() bool { return produced-y.count() <= 800 })
				}
			}
			first := join()
			keepBusy(first)
			second := join()
			keepBusy(second)
			third := join()
			require.NoError(t, first.stop()) // as a rolling restart does, in mid-rebalance
			keepBusy(third)
			require.NoError(t, second.stop())
			c.await("every commit", func() bool { return c.committed() == int64(produced) })
			require.NoError(t, third.stop())

			assert.Equal(t, produced, y.total)
			for key, offsets := range y.offsets {
				assert.IsIncreasing(t, offsets, key)
			}
			if c.Cluster != nil {
				assert.Empty(t, c.GroupInfo("g").Members)
			}
		})
	}
}

// onPolled is called between the client giving up a record and the poll's return.
type onPolled func()

func (f onPolled) OnFetchRecordUnbuffered(_ *kgo.Record, polled bool) {
	if polled {
		f()
	}
}

// Filed under the next assignment, these records would be handled twice, or
// move its commit past others that were never handled.
func TestARebalanceWaitsUntilPolledRecordsAreFiled(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, nil)
	c.produce(c.admin, 0, "aaaa")
	var y tally
	var polling atomic.Bool
	rebalancing, rebalance := context.WithCancel(t.Context())
	defer rebalance()
	eager := kgo.Balancers(kgo.RangeBalancer())
	c.join(kafka.Config{CommitInterval: often, Options: []kgo.Opt{
		eager,
		kgo.WithHooks(onPolled(func() { polling.Store(true); <-rebalancing.Done() })),
		kgo.OnPartitionsCallbackBlocked(func(context.Context, *kgo.Client) {
			if polling.Load() {
				rebalance()
			}
		}),
	}}, y.handle)
	c.await("a poll", polling.Load)
	c.join(kafka.Config{CommitInterval: often, Options: []kgo.Opt{eager}}, y.handle)
	c.await("the log's end", func() bool { return c.committed() == 4 })
	assert.Equal(t, 4, y.count())
}

func TestStopFinishesTheRunningRecordAndCommits(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "a")
	began, finish := make(chan context.Context), make(chan struct{})
	m := c.join(kafka.Config{Name: "labelled", CommitInterval: math.MaxInt64, Timeout: math.MaxInt64}, func(ctx context.Context, _ *kgo.Record) error {
		began <- ctx
		<-finish
		return ctx.Err()
	})
	assert.Equal(t, "acme", (<-began).Value(tenant{}))
	assert.Contains(t, syncutil.Dump(), `"asynckit.kind":"kafka", "asynckit.name":"labelled"`)
	m.cancel()
	close(finish)
	require.NoError(t, m.wait())
	assert.EqualValues(t, 1, c.committed())
	assert.EqualError(t, m.Run(t.Context()), "kafka: Run was called twice")
}

func TestMarkersAndAbortedRecordsAreCommittedAndNotHandled(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	txn := c.client(kgo.TransactionalID(c.group))
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit, kgo.TryAbort} {
		require.NoError(t, txn.BeginTransaction())
		c.produce(txn, 0, "aa")
		require.NoError(t, txn.EndTransaction(t.Context(), end))
	}
	var y tally
	m := c.join(kafka.Config{CommitInterval: often}, y.handle)
	c.await("the log's end", func() bool { return c.committed() == 12 })
	assert.Zero(t, m.Stats().Partitions[0].Records)
	require.NoError(t, m.stop())
	assert.Equal(t, map[string][]int64{"0a": {0, 1, 6, 7}}, y.offsets)
}

func TestCompactionGaps(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, map[string]string{"cleanup.policy": "compact"})
	for _, keys := range []string{"abbb", "bc", "d"} {
		c.produce(c.admin, 0, keys)
	}
	c.Compact()
	var y tally
	m := c.join(kafka.Config{CommitInterval: often}, y.handle)
	c.await("the log's end", func() bool { return c.committed() == 7 })
	require.NoError(t, m.stop())
	assert.Equal(t, map[string][]int64{"0a": {0}, "0b": {4}, "0c": {5}, "0d": {6}}, y.offsets)
}

func TestAStuckPartitionIsPausedAndTheOtherGoesOn(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 2)
	var y tally
	stuck := make(chan struct{})
	m := c.join(kafka.Config{MaxRecords: 8}, func(ctx context.Context, r *kgo.Record) error {
		if r.Partition == 0 {
			<-stuck
		}
		return y.handle(ctx, r)
	})
	c.produce(c.admin, 0, "aaaa")
	c.await("a pause", func() bool { s := m.Stats(); return len(s.Partitions) > 0 && s.Partitions[0].Paused })
	for i := range 3 {
		c.produce(c.admin, 0, "aaaa")
		c.produce(c.admin, 1, "b")
		c.await("the other partition", func() bool { return y.count() > i })
	}
	assert.Equal(t, 4, m.Stats().Partitions[0].Records)
	c.await("the paused partition's lag", func() bool { return m.Stats().Partitions[0].Lag == 16 })
	close(stuck)
	c.await("the rest", func() bool { return y.count() == 19 })
}

func TestAFailedRecordIsTheNextMembersFirst(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "aaaa")
	var y tally
	errBad := errors.New("bad")
	err := c.join(kafka.Config{}, func(ctx context.Context, r *kgo.Record) error {
		if r.Offset == 2 {
			return retry.Permanent(errBad)
		}
		return y.handle(ctx, r)
	}).wait()
	assert.ErrorIs(t, err, errBad)
	assert.ErrorContains(t, err, `" partition 0 offset 2`)

	c.join(kafka.Config{CommitInterval: often}, y.handle)
	c.await("the log's end", func() bool { return c.committed() == 4 })
	assert.Equal(t, 4, y.count())
}

func TestAHandlersCancellationIsNoCleanStop(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "a")
	err := c.join(kafka.Config{}, func(context.Context, *kgo.Record) error { return retry.Permanent(context.Canceled) }).wait()
	assert.ErrorContains(t, err, "context canceled")
	assert.NotErrorIs(t, err, context.Canceled)
}

func TestStopDoesNotWaitForAHungHandler(t *testing.T) {
	t.Parallel()
	for says, lose := range map[string]bool{"offset 0 is unfinished": false, "is still running": true} {
		t.Run(says, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, nil)
			c.produce(c.admin, 0, "a")
			began, finish := make(chan context.Context, 1), make(chan struct{})
			defer close(finish)
			m := c.join(kafka.Config{DrainTimeout: often, CommitInterval: time.Hour}, func(ctx context.Context, _ *kgo.Record) error {
				began <- ctx
				<-finish
				return nil
			})
			ctx := <-began
			if lose {
				c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Count: -1}) // and it stays out
				c.evict()
				<-ctx.Done()
				c.await("the loss", func() bool { return m.Stats().Replays > 0 })
			}
			err := m.stop()
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorContains(t, err, says)
		})
	}
}

func TestStopDoesNotWaitForASilentBroker(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, nil)
	c.produce(c.admin, 0, "a")
	var y tally
	m := c.join(kafka.Config{DrainTimeout: time.Second, CommitInterval: time.Hour}, y.handle)
	c.await("the record", func() bool { return m.Stats().Handled == 1 })
	c.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		return nil, nil, true
	})
	assert.EqualError(t, m.stop(), "kafka: the final commit timed out\n"+`kafka: topic "t" partition 0 offset 1 is not committed`)
}

// However a member learns that the group went on without it, it stops its
// handlers and starts again from what the group has committed meanwhile.
func TestAnEvictedMemberStartsFromTheGroupsCommit(t *testing.T) {
	t.Parallel()
	for name, heartbeat := range map[string]*kerr.Error{"from a heartbeat": nil, "from a commit": nil, "from a join": kerr.RebalanceInProgress} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, nil)
			c.produce(c.admin, 0, "aaaaaa")

			// Until the stage is set, heartbeats are answered with success.
			var staged, told atomic.Bool
			c.ControlKey(kmsg.Heartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
				c.KeepControl()
				resp := req.ResponseKind().(*kmsg.HeartbeatResponse)
				if staged.Load() && heartbeat != nil && !told.Swap(true) {
					resp.ErrorCode = heartbeat.Code
				}
				return resp, nil, !staged.Load() || name != "from a heartbeat"
			})
			var y tally
			began, finish := make(chan struct{}, 2), make(chan struct{})
			m := c.join(kafka.Config{CommitInterval: often}, func(ctx context.Context, r *kgo.Record) error {
				switch r.Offset {
				case 1:
					began <- struct{}{}
					select {
					case <-finish:
					case <-ctx.Done():
					}
				case 2:
					<-ctx.Done()
				case 3, 4, 5:
					return y.handle(ctx, r)
				}
				return nil
			})
			<-began
			c.await("a commit", func() bool { return c.committed() == 1 })
			c.evict()
			c.setCommit(0, 4, "")
			require.EqualValues(t, 4, c.committed())
			staged.Store(true)
			if name == "from a commit" {
				close(finish) // there is something to commit
			}

			c.await("the log's end", func() bool { return c.committed() == 6 })
			require.NoError(t, m.stop())
			assert.Equal(t, map[string][]int64{"0a": {4, 5}}, y.offsets)
			assert.EqualValues(t, 1, m.Stats().Replays)
		})
	}
}

func TestFailedCommitsAreLoggedAndRepeated(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	c := newCluster(t, 1, nil)
	c.produce(c.admin, 0, "a")
	fault := c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: kerr.UnknownServerError, Count: -1})
	m := c.join(kafka.Config{CommitInterval: often}, new(tally).handle)
	c.await("two failures", func() bool { return m.Stats().FailedCommits > 1 })
	fault.Remove()
	c.await("the commit", func() bool { return c.committed() == 1 })
	require.NoError(t, m.stop())
	assert.Contains(t, logs.String(), "kafka: a commit failed")
	assert.Contains(t, logs.String(), "kafka: unable to commit offset", "the client's own warning")
}

func TestAnErrorThatWaitingCannotMendStopsTheConsumer(t *testing.T) {
	t.Parallel()
	for key, code := range map[kmsg.Key]*kerr.Error{
		kmsg.Fetch: kerr.TopicAuthorizationFailed, kmsg.JoinGroup: kerr.GroupAuthorizationFailed,
		kmsg.OffsetCommit: kerr.GroupAuthorizationFailed, kmsg.OffsetFetch: kerr.GroupAuthorizationFailed,
		kmsg.Metadata: kerr.TopicAuthorizationFailed, kmsg.ListOffsets: kerr.TopicAuthorizationFailed,
	} {
		t.Run(key.Name(), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, 1, nil)
			c.produce(c.admin, 0, "a")
			c.Fault(kfake.Fault{Keys: []kmsg.Key{key}, Err: code, Count: -1})
			assert.ErrorIs(t, c.join(kafka.Config{}, new(tally).handle).wait(), code)
		})
	}
}

func TestOptionsCannotLoseRecords(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "aa")
	for says, cfg := range map[string]kafka.Config{
		"greedy autocommitting":      {Options: []kgo.Opt{kgo.GreedyAutoCommit()}},
		"marked autocommitting":      {Options: []kgo.Opt{kgo.AutoCommitMarks()}},
		"ShareGroup":                 {Options: []kgo.Opt{kgo.ShareGroup("s")}},
		"direct-partition":           {Options: []kgo.Opt{kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"u": {0: kgo.NewOffset()}})}},
		"below kgo.RebalanceTimeout": {DrainTimeout: math.MaxInt64},
	} {
		assert.ErrorContains(t, c.join(cfg, new(tally).handle).wait(), says)
	}

	dead, cancel := context.WithCancel(t.Context())
	cancel()
	commitAll := func(ctx context.Context, cl *kgo.Client, _ map[string][]int32) { _ = cl.CommitUncommittedOffsets(ctx) }
	cfg := kafka.Config{Options: []kgo.Opt{kgo.AutoCommitInterval(100 * time.Millisecond), kgo.OnPartitionsRevoked(commitAll), kgo.WithContext(dead)}}
	assert.ErrorContains(t, c.join(cfg, func(context.Context, *kgo.Record) error { return retry.Permanent(errors.New("bad")) }).wait(), "bad")
	assert.Zero(t, c.committed())
}
