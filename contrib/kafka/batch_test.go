package kafka

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

// batches returns the offsets of each running call, in order of their first.
func (r *rig) batches() (all [][]int64) {
	synctest.Wait()
	for _, first := range r.offsets() {
		var offsets []int64
		for _, record := range r.call(first).batch {
			offsets = append(offsets, record.Offset)
		}
		all = append(all, offsets)
	}
	return all
}

func TestAKeyIsInOneBatchAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig(t, Config{}, BatchConfig{Size: 3}, nil, 0)
		r.fetch(0, 0, "abaaba-")
		assert.Equal(t, [][]int64{{0, 2, 3}, {1, 4, 6}}, r.batches())
		r.fetch(0, 7, "ab")
		r.succeed(0)
		assert.Equal(t, [][]int64{{1, 4, 6}, {5, 7}}, r.batches())
		assert.EqualValues(t, 1, r.tick())
		assert.Equal(t, []span{{2, 4}}, r.finished(0))
		assert.Equal(t, 5, r.Stats().Running)
	})
}

func TestABatchKeepsToItsBytesButTakesAnyOneRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig(t, Config{}, BatchConfig{Bytes: 10, Linger: time.Hour}, nil, 0)
		rs := records(0, 0, "abcd")
		for i, n := range []int{4, 4, 1, 99} {
			rs[i].Value = make([]byte, n)
		}
		r.deliver(rs)
		assert.Equal(t, [][]int64{{0, 1}, {2}, {3}}, r.batches())
	})
}

func TestLinger(t *testing.T) {
	start := func(t *testing.T, cfg Config) *rig {
		r := newBatchRig(t, cfg, BatchConfig{Size: 4, Linger: time.Second}, nil, 0, 1)
		r.fetch(0, 0, "aa")
		time.Sleep(time.Second - 1)
		r.fetch(1, 10, "a")
		return r
	}
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{})
		assert.Empty(t, r.batches())
		time.Sleep(time.Nanosecond)
		assert.Equal(t, [][]int64{{0, 1, 10}}, r.batches(), "it runs from the first record, and gathers all partitions")
	})
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{})
		r.fetch(0, 2, "b")
		assert.Equal(t, [][]int64{{0, 1, 10, 2}}, r.batches(), "a full batch does not linger")
	})
	synctest.Test(t, func(t *testing.T) {
		assert.Equal(t, [][]int64{{0, 1}}, start(t, Config{MaxRecords: 4}).batches(), "nor one that cannot fill")
	})
	synctest.Test(t, func(t *testing.T) {
		r := start(t, Config{})
		require.NoError(t, <-r.revoke(0, 1))
		assert.Empty(t, r.began, "a hand-over leaves it to the next owner")
	})
}

func TestABatchWaitsForTheRestOfItsFetch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig(t, Config{MaxRecords: 1}, BatchConfig{}, nil, 0)
		for offset := range int64(2) {
			r.fetched(kgo.FetchTopic{Topic: "t"}, kgo.FetchPartition{Records: records(0, offset, "a")}, true)
		}
		assert.Empty(t, r.pauses(), "or the client would drop the rest")
		r.filed()
		assert.Equal(t, [][]int64{{0, 1}}, r.batches())
		assert.Equal(t, one, r.pauses())
	})
}

func TestABatchThatFailsOnceIsRetriedWhole(t *testing.T) {
	testkit.CaptureLogs(t)
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig(t, Config{}, BatchConfig{}, nil, 0)
		r.fetch(0, 0, "abcd")
		r.refuse(0, errBoom)
		backOff()
		assert.Equal(t, [][]int64{{0, 1, 2, 3}}, r.batches())
		r.refuse(0, errBoom)
		assert.Equal(t, [][]int64{{0, 1}, {2, 3}}, r.batches())
	})
}

func TestOnlyTheBadRecordOfABatchWaitsOrIsDeadLettered(t *testing.T) {
	testkit.CaptureLogs(t)
	const n, keys, bad = 1000, 10, 333
	for name, test := range map[string]struct {
		policy retry.Policy
		fail   func() error
		alone  int // calls with only the bad record; 0 if they never end
	}{
		"plain":       {retry.Policy{}, failures["boom"], 0},
		"permanent":   {retry.Policy{}, func() error { return retry.Permanent(errBoom) }, 1},
		"panic":       {retry.Policy{}, failures["panic: kaboom"], 1},
		"Goexit":      {retry.Policy{}, failures["Goexit"], 1},
		"one attempt": {once, failures["boom"], 1},
		"attempts":    {retry.Policy{Attempts: 3}, failures["boom"], 3},
	} {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			var next [keys]int64 // how many of each key's records are finished
			var dead []int64
			alone := 0
			finish := func(r *kgo.Record) {
				assert.Equal(t, next[r.Offset%keys], r.Offset/keys, name)
				next[r.Offset%keys]++
			}
			r := newBatchRig(t, Config{Retry: test.policy, DeadLetter: func(_ context.Context, r *kgo.Record, _ error) error {
				mu.Lock()
				defer mu.Unlock()
				dead = append(dead, r.Offset)
				finish(r)
				return nil
			}}, BatchConfig{Linger: time.Hour}, func(_ context.Context, records []*kgo.Record) error {
				mu.Lock()
				defer mu.Unlock()
				if slices.ContainsFunc(records, func(r *kgo.Record) bool { return r.Offset == bad }) {
					if len(records) == 1 {
						alone++
					}
					return test.fail()
				}
				for _, r := range records {
					finish(r)
				}
				clear(records) // the slice is the handler's
				return nil
			}, 0)
			r.deliver(manyKeys(n, keys))
			time.Sleep(10 * time.Second)
			s := r.Stats()
			mu.Lock()
			defer mu.Unlock()
			if test.alone == 0 {
				assert.Empty(t, dead)
				assert.EqualValues(t, n-(n-bad+keys-1)/keys, s.Handled, "only its key's later records wait with it")
				return
			}
			assert.Equal(t, []int64{bad}, dead, name)
			assert.Equal(t, []int{n - 1, test.alone}, []int{int(s.Handled), alone}, name)
			assert.Less(t, s.Failures, uint64(15), name)
		})
	}
}

func TestALostPartitionCostsTheRestOfItsBatchNoAttempt(t *testing.T) {
	testkit.CaptureLogs(t)
	synctest.Test(t, func(t *testing.T) {
		r := newBatchRig(t, Config{Retry: once}, BatchConfig{Size: 2, Linger: time.Second}, nil, 0, 1)
		r.fetch(0, 0, "a")
		r.fetch(1, 10, "a")
		require.Error(t, <-r.revoke(0))
		r.refuse(0, r.call(0).ctx.Err())
		assert.Equal(t, [][]int64{{10}}, r.batches())
		assert.NoError(t, r.call(10).ctx.Err())
		assert.Zero(t, r.Stats().Failures)
	})
}

func TestAPartitionWaitsOnceItsMetadataIsFull(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n = 30_000
		stuck := make(chan struct{})
		r := newBatchRig(t, Config{}, BatchConfig{}, func(_ context.Context, records []*kgo.Record) error {
			if records[0].Key[0] == 'a' {
				<-stuck
			}
			return nil
		}, 0)
		r.fetch(0, 0, strings.Repeat("ab", n/2))
		r.tick()
		handled := int(r.Stats().Handled)
		assert.InDelta(t, 12_000, handled, 500)
		assert.Len(t, r.finished(0), handled, "all that is finished is in the commit")
		close(stuck)
		synctest.Wait()
		assert.EqualValues(t, n, r.tick())
	})
}
