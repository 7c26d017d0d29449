package kafka

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestAHandOverWaitsOnlyForRunningRecordsAndRepeatsNothing(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aaabab")
		done := r.revoke(0)
		r.succeed(3)
		assert.Empty(t, done)
		r.succeed(0)
		require.NoError(t, <-done)
		assert.ElementsMatch(t, []int64{0, 3}, r.began)
		assert.EqualValues(t, 1, r.committed(0))
		assert.Equal(t, []span{{3, 4}}, r.finished(0))
		assert.Equal(t, Stats{Name: "g", Handled: 2}, r.Stats())

		r.assign(0)
		r.fetch(0, 1, "aabab")
		assert.Equal(t, []int64{1, 5}, r.offsets())
		assert.EqualValues(t, 1, r.Stats().Skipped)
	})
}

func TestADrainFillsTheHolesIfACommitCannotNameThem(t *testing.T) {
	testkit.CaptureLogs(t)
	for name, spoil := range map[string]func(*rig, []*kgo.Record){
		"no topic id":      func(r *rig, _ []*kgo.Record) { r.logID = [topicIDLen]byte{} },
		"no leader epoch":  func(_ *rig, rs []*kgo.Record) { rs[0].LeaderEpoch = -1 },
		"metadata refused": func(r *rig, _ []*kgo.Record) { r.maxMetadata = 1 },
	} {
		bubble(t, Config{}, one, func(t *testing.T, r *rig) {
			rs := records(0, 0, "aaabaab")
			spoil(r, rs)
			r.deliver(rs[:6])
			synctest.Wait()
			r.succeed(3)
			assert.EqualValues(t, 0, r.tick(), name)
			assert.Empty(t, r.last(0).metadata, name)
			done := r.revoke(0)
			r.deliver(rs[6:])
			r.succeed(0, 1, 2)
			require.NoError(t, <-done, name)
			assert.ElementsMatch(t, []int64{0, 1, 2, 3}, r.began, name)
			assert.EqualValues(t, 4, r.committed(0), name)
			assert.NoError(t, r.failure, name)
		})
	}
}

func TestRepeatsAreCountedIfTheHolesCannotBeFilled(t *testing.T) {
	logs := testkit.CaptureLogs(t)
	bubble(t, Config{Retry: retry.Policy{Base: -1}}, one, func(t *testing.T, r *rig) {
		r.maxMetadata = 1
		r.fetch(0, 0, "ab")
		r.succeed(1)
		r.tick()
		done := r.revoke(0)
		r.refuse(0, errBoom)
		require.NoError(t, <-done)
		assert.EqualValues(t, 1, r.Stats().Replays)
	})
	assert.Contains(t, logs.String(), "which this broker cannot store")
}

func TestKeptPartitionsGoOnDuringADrain(t *testing.T) {
	bubble(t, Config{}, two, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "a")
		r.fetch(1, 100, "bb")
		done := r.revoke(0)
		r.succeed(100)
		assert.Equal(t, []int64{0, 101}, r.offsets())
		r.succeed(0)
		require.NoError(t, <-done)
	})
}

func TestARevokeEndsThePauseAndGivesBackTheShare(t *testing.T) {
	bubble(t, Config{MaxRecords: 4}, two, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aaaaaa")
		r.fetch(1, 100, "bb")
		assert.Equal(t, two, r.pauses())
		done := r.revoke(0)
		r.succeed(0)
		require.NoError(t, <-done)
		assert.Empty(t, r.pauses())

		r.fetch(0, 6, "c") // no longer assigned
		assert.Equal(t, []int64{100}, r.offsets())
		r.assign(0)
		assert.Equal(t, []int32{1}, r.pauses())
	})
}

func TestARecordThatFailsDuringADrainIsNotCommitted(t *testing.T) {
	bubble(t, Config{Retry: once}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aaab")
		done := r.revoke(0)
		r.succeed(3)
		r.refuse(0, errBoom)
		require.NoError(t, <-done)
		assert.ErrorIs(t, r.failure, errBoom)
		assert.EqualValues(t, 0, r.committed(0))
		assert.Equal(t, []span{{3, 4}}, r.finished(0))
	})
}

// A handler that outlives its assignment may end in any way: none counts.
func TestStragglers(t *testing.T) {
	endings := map[string]func(*testing.T, *rig){
		"drain timeout": func(t *testing.T, r *rig) {
			start := time.Now()
			err := <-r.revoke(0)
			assert.Equal(t, 10*time.Second, time.Since(start))
			assert.EqualError(t, err, `kafka: topic "t" partition 0 offset 1 is unfinished: the drain timed out`)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.ErrorIs(t, context.Cause(r.call(1).ctx), context.DeadlineExceeded)
			assert.EqualValues(t, 1, r.committed(0), "what did finish is committed")
		},
		"lost": func(t *testing.T, r *rig) {
			r.lost()
			assert.ErrorIs(t, context.Cause(r.call(1).ctx), context.Canceled)
			assert.Empty(t, r.commits)
		},
		"assigned again": func(*testing.T, *rig) {},
	}
	for name, end := range endings {
		for _, outcome := range []error{nil, errBoom} {
			t.Run(name, func(t *testing.T) {
				testkit.CaptureLogs(t)
				cfg := Config{Retry: once, MaxRecords: 3, DeadLetter: func(context.Context, *kgo.Record, error) error {
					t.Error("a straggler went to the dead letter")
					return nil
				}}
				bubble(t, cfg, one, func(t *testing.T, r *rig) {
					r.fetch(0, 0, "abbc")
					r.succeed(0, 3)
					end(t, r)
					r.assign(0)
					assert.Empty(t, r.pauses())

					straggler := r.call(1)
					r.fetch(0, 1, "bb d")
					assert.Equal(t, []int64{1, 4}, r.offsets(), "the key waits for it")
					r.refuse(1, outcome)
					assert.Equal(t, []int64{1, 4}, r.offsets())
					assert.NotSame(t, straggler, r.call(1))
					assert.EqualValues(t, 1, r.tick())
					assert.NoError(t, r.failure)
					s := r.Stats()
					assert.Equal(t, []uint64{2, 1}, []uint64{s.Handled, s.Replays})
				})
			})
		}
	}
}

func TestAStragglerDoesNotKeepTheBacklog(t *testing.T) {
	testkit.CaptureLogs(t)
	bubble(t, Config{PerKey: 1}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "aaa")
		p := r.owned()[0]
		queued, last := weak.Make(p.last.prev), weak.Make(p.last)
		r.lost()
		synctest.Wait()
		assert.True(t, testkit.Collected(queued))
		assert.True(t, testkit.Collected(last))
	})
}

func TestAFormerAssignmentHoldsNothing(t *testing.T) {
	testkit.CaptureLogs(t)
	bubble(t, Config{Workers: 1}, two, func(t *testing.T, r *rig) {
		r.fetch(1, 0, "aabc")
		r.refuse(0, errBoom)
		r.lost()
		r.succeed(2)
		time.Sleep(time.Hour)
		assert.Equal(t, []int64{0, 2}, r.began, "a queued record started")
		assert.Empty(t, r.backoffs)
		assert.Empty(t, r.lanes[topicPartition{"t", 1}])
		assert.Equal(t, [4]int{}, [4]int{r.memory, r.readyRecords, r.readyBytes, r.turns.Len()})
	})
}

func TestFinalCommit(t *testing.T) {
	setUp := func(r *rig, answers ...error) {
		r.fetch(0, 0, "a")
		r.succeed(0)
		r.onCommit = func(ctx context.Context) (err error) {
			if len(answers) == 0 {
				<-ctx.Done()
				return ctx.Err()
			}
			err, answers = answers[0], answers[1:]
			return err
		}
	}
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		setUp(r, append(slices.Repeat([]error{kerr.RebalanceInProgress}, 49), nil)...)
		require.NoError(t, <-r.revoke(0), "it is retried for as long as there is time")
		assert.EqualValues(t, 1, r.committed(0))
		assert.EqualValues(t, 49, r.Stats().FailedCommits)
	})
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		setUp(r, errBoom, errBoom, errBoom)
		err := <-r.revoke(0)
		assert.ErrorIs(t, err, errBoom)
		assert.ErrorContains(t, err, "partition 0 offset 1 is not committed")
	})
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		setUp(r, kerr.GroupAuthorizationFailed)
		start := time.Now()
		assert.ErrorIs(t, <-r.revoke(0), kerr.GroupAuthorizationFailed)
		assert.Zero(t, time.Since(start), "no retry would help")
	})
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		setUp(r)
		go r.tick() // holds the turn, and is never answered
		synctest.Wait()
		start := time.Now()
		assert.ErrorIs(t, <-r.revoke(0), context.DeadlineExceeded)
		assert.Equal(t, 15*time.Second, time.Since(start))
	})
}

func TestNoCommitOvertakesAnotherOrOutlivesItsAssignment(t *testing.T) {
	testkit.CaptureLogs(t)
	for _, lose := range []bool{false, true} {
		bubble(t, Config{}, one, func(t *testing.T, r *rig) {
			answer := make(chan error)
			r.onCommit = func(context.Context) error { return <-answer }
			r.fetch(0, 0, "a")
			go r.tick()
			synctest.Wait()
			r.succeed(0)
			go r.tick() // waits for its turn

			gone := make(chan struct{})
			go func() {
				defer close(gone)
				if lose {
					r.lost()
				} else {
					r.revoked(map[string][]int32{"t": one})
				}
			}()
			synctest.Wait()
			assert.Len(t, r.owned(), 1, "a commit is under way")
			close(answer)
			<-gone
			synctest.Wait()
			want := []kgo.EpochOffset{{Offset: 0}, {Offset: 1}}
			if lose {
				want = want[:1]
			}
			assert.Equal(t, want, r.positions(0))
		})
	}
}

func TestAReleasedPartitionIsNeverCommitted(t *testing.T) {
	bubble(t, Config{}, one, func(t *testing.T, r *rig) {
		r.fetch(0, 0, "a")
		r.succeed(0)
		stale := r.owned()
		r.onCommit = func(context.Context) error { return errBoom }
		require.Error(t, <-r.revoke(0))

		r.onCommit = nil
		r.assign(0)
		assert.Error(t, r.handOver(stale))
		assert.Empty(t, r.commits)
		assert.Len(t, r.owned(), 1, "the new assignment stays")
		assert.EqualValues(t, 1, r.Stats().Replays)
	})
}

func TestACommitThatIsDisownedStopsAllWork(t *testing.T) {
	for _, answer := range []error{kerr.UnknownMemberID, kerr.IllegalGeneration} {
		bubble(t, Config{}, two, func(t *testing.T, r *rig) {
			left := false
			r.leave = func() { left = true }
			r.onCommit = func(context.Context) error { return answer }
			r.fetch(0, 0, "aa")
			r.tick()
			assert.True(t, left)
			assert.Error(t, r.call(0).ctx.Err())
			r.succeed(0)
			r.fetch(1, 0, "b")
			assert.Empty(t, r.offsets())

			err := <-r.revoke(0, 1)
			assert.EqualError(t, err, `kafka: topic "t" partition 0 was lost at offset 0`)
			assert.NotErrorIs(t, err, context.Canceled)
		})
	}
}
