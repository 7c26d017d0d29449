package kafka

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/internal/testkit"
)

// A journal is one partition as the broker and an honest bookkeeper see it.
type journal struct {
	keys     string // as for records
	owned    bool
	cursor   int64          // the next offset to fetch
	commit   int64          // the highest commit so far
	finished map[int64]bool // under any assignment, while it lasted
	begun    map[int64]bool // under this one
}

type model struct {
	*rig
	t        *testing.T
	rand     *rand.Rand
	journals []*journal
	seen     map[*call]bool
	revoking int32
	revoked  <-chan error
}

func TestModel(t *testing.T) {
	testkit.CaptureLogs(t)
	random := testkit.Rand(t)
	for range 60 {
		synctest.Test(t, func(t *testing.T) {
			m := &model{t: t, rand: random, seen: map[*call]bool{}}
			m.rig = newRig(t, Config{
				Workers: 1 + random.IntN(6), PerKey: 1 + random.IntN(4), MaxRecords: 1 + random.IntN(30),
				Timeout: -1, Retry: once, DeadLetter: func(context.Context, *kgo.Record, error) error { return nil },
			}, nil)
			for range 3 {
				keys := make([]byte, 40)
				for i := range keys {
					keys[i] = "aaabbcde- "[random.IntN(10)]
				}
				m.journals = append(m.journals, &journal{keys: string(keys) + "z", finished: map[int64]bool{}})
			}
			for steps := 0; slices.ContainsFunc(m.journals, func(j *journal) bool { return j.commit < int64(len(j.keys)) }); steps++ {
				require.Less(t, steps, 10_000, "no progress: %+v", m.Stats())
				m.step(steps < 300)
				synctest.Wait()
				m.check()
			}
			time.Sleep(time.Minute) // a last hand-over ends
		})
	}
}

func (m *model) step(rebalances bool) {
	n := m.rand.Int32N(3)
	j, calls := m.journals[n], m.running()
	switch op := m.rand.IntN(100); {
	case op < 55 && len(calls) > 0:
		slices.SortStableFunc(calls, func(a, b *call) int {
			return cmp.Or(cmp.Compare(a.record.Partition, b.record.Partition), cmp.Compare(a.record.Offset, b.record.Offset))
		})
		c := calls[m.rand.IntN(len(calls))]
		if c.ctx.Err() == nil {
			m.journals[c.record.Partition].finished[c.record.Offset] = true
		}
		exits := []func() error{failures["boom"], failures["panic: kaboom"], failures["Goexit"], func() error { return nil }}
		m.send(c, exits[min(m.rand.IntN(20), 3)])
	case op < 65:
		m.tick()
	case op < 67:
		time.Sleep(10 * time.Second) // a drain times out
	case m.revoked != nil: // the client makes one callback at a time, and no poll beside it
	case !j.owned:
		j.owned, j.cursor, j.begun = true, j.commit, map[int64]bool{}
		m.assign(n)
	case op < 72 && rebalances:
		m.revoking, m.revoked = n, m.revoke(n)
	case op < 73 && rebalances:
		m.lost()
		for _, j := range m.journals {
			j.owned = false
		}
	case !slices.Contains(m.pauses(), n):
		keys := j.keys[j.cursor:min(j.cursor+1+m.rand.Int64N(12), int64(len(j.keys)))]
		if strings.TrimSpace(keys) != "" {
			m.fetch(n, j.cursor, keys)
		}
		j.cursor += int64(len(keys))
	}
}

func (m *model) check() {
	t, calls := m.t, m.running()
	require.NoError(t, m.failure)
	require.LessOrEqual(t, len(calls), m.cfg.Workers)
	for i, c := range calls {
		r, j := &c.record, m.journals[c.record.Partition]
		for _, other := range calls[:i] {
			require.False(t, r.Key != nil && other.record.Partition == r.Partition && slices.Equal(other.record.Key, r.Key), "a key overlaps")
		}
		if m.seen[c] {
			continue
		}
		require.True(t, j.owned && !j.begun[r.Offset], "offset %d starts twice, or unassigned", r.Offset)
		m.seen[c], j.begun[r.Offset] = true, true
		for o := j.commit; o < r.Offset && r.Key != nil; o++ {
			require.True(t, j.keys[o] != r.Key[0] || j.begun[o] && j.finished[o], "offset %d overtakes %d", r.Offset, o)
		}
	}
	for n, j := range m.journals {
		commit := max(m.committed(int32(n)), 0)
		require.GreaterOrEqual(t, commit, j.commit, "a commit went back")
		require.True(t, j.owned || commit == j.commit, "a commit without an assignment")
		for ; j.commit < commit; j.commit++ {
			require.True(t, j.keys[j.commit] == ' ' || j.finished[j.commit], "offset %d is lost", j.commit)
		}
	}
	select {
	case err := <-m.revoked:
		j := m.journals[m.revoking]
		j.owned, m.revoked = false, nil
		for offset := range j.begun {
			require.True(t, err != nil || offset < j.commit, "offset %d is repeated after a clean hand-over", offset)
		}
	default:
	}
	for _, n := range m.pauses() {
		require.True(t, m.journals[n].owned, "a pause outlived its assignment")
	}
}

// Whichever two things end an assignment together, no unfinished record is
// committed, no commit goes back, and nothing is left behind.
func TestPairs(t *testing.T) {
	testkit.CaptureLogs(t)
	type state struct {
		*rig
		answer   chan error
		finished [4]atomic.Bool
	}
	type ending = testkit.Ending[*state]
	answer := func(err error) func(*state) { return func(s *state) { s.answer <- err } }
	testkit.Pairs(t, func(t *testing.T) *state {
		s := &state{answer: make(chan error, 2)}
		s.rig = newRig(t, Config{Retry: once, MaxRecords: 2, DrainTimeout: 100 * time.Microsecond}, func(ctx context.Context, r *kgo.Record) (err error) {
			if r.Offset == 0 {
				select {
				case err = <-s.answer:
				case <-ctx.Done():
					err = ctx.Err()
				}
			}
			assert.True(t, r.Offset != 2 || s.finished[0].Load(), "a key overtook its failed record")
			s.finished[r.Offset].Store(err == nil)
			return err
		}, 0)
		s.deliver(records(0, 0, "abab"))
		return s
	}, func(t *testing.T, s *state) {
		s.lost()
		require.NoError(t, s.lanes.Close(t.Context()))
		assert.True(t, slices.IsSortedFunc(s.commits[0], func(a, b kgo.EpochOffset) int { return cmp.Compare(a.Offset, b.Offset) }))
		for offset := range s.committed(0) {
			assert.True(t, s.finished[offset].Load(), "offset %d is lost", offset)
		}
		assert.Empty(t, s.pauses())
		assert.Empty(t, s.owned())
		assert.Zero(t, s.handOvers)
	},
		ending{Name: "success", Do: answer(nil)},
		ending{Name: "failure", Do: answer(errBoom)},
		ending{Name: "commit", Do: func(s *state) { s.tick() }},
		ending{Name: "hand-over", Do: func(s *state) { _ = s.handOver(s.owned()) }},
		ending{Name: "loss", Do: func(s *state) { s.lost() }},
	)
}
