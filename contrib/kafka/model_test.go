package kafka

import (
	"cmp"
	"context"
	"fmt"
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
	commit   int64          // the highest position so far
	stored   map[int64]bool // what the last commit says is finished
	finished map[int64]bool // under any assignment, while it lasted
	current  map[int64]bool // under this one
	owner    int            // counts the assignments
}

// A model takes a consumer through random steps, one at a time, and checks after
// each that nothing is lost, repeated or out of order.
type model struct {
	*rig
	t        *testing.T
	rand     *rand.Rand
	journals []*journal
	seen     map[*call][]int // the owner of each journal when the call began
	revoking int32
	revoked  <-chan error
}

func TestModel(t *testing.T) {
	testkit.CaptureLogs(t)
	random := testkit.Rand(t)
	for round := range 60 {
		synctest.Test(t, func(t *testing.T) {
			m := &model{t: t, rand: random, seen: map[*call][]int{}}
			cfg := Config{
				Workers: 1 + random.IntN(6), PerKey: random.IntN(4), MaxRecords: 1 + random.IntN(60), Timeout: -1,
				DeadLetter: func(ctx context.Context, r *kgo.Record, _ error) error {
					return m.handle(ctx, []*kgo.Record{r})
				},
			}
			if round%2 == 0 {
				m.rig = newRig(t, cfg, nil)
			} else {
				m.rig = newBatchRig(t, cfg, BatchConfig{Size: 1 + random.IntN(8), Linger: time.Duration(random.IntN(2)) * time.Second}, nil)
			}
			m.logEnd = 41
			for range 3 {
				keys := make([]byte, 40)
				for i := range keys {
					keys[i] = "aaabbcde- "[random.IntN(10)]
				}
				m.journals = append(m.journals, &journal{keys: string(keys) + "z", finished: map[int64]bool{}})
			}
			for steps := 0; slices.ContainsFunc(m.journals, func(j *journal) bool { return j.commit < int64(len(j.keys)) }); steps++ {
				require.Less(t, steps, 20_000, "no progress: %+v", m.Stats())
				m.step(steps < 300)
				synctest.Wait()
				m.check()
			}
			time.Sleep(time.Minute) // a last hand-over ends
		})
	}
}

// live reports whether a record of a call is still the assignment's that started it.
func (m *model) live(c *call, r kgo.Record) bool {
	m.Consumer.mu.Lock()
	defer m.Consumer.mu.Unlock()
	p := m.partitions[topicPartition{"t", r.Partition}]
	return p != nil && p.abandoned == nil && m.seen[c][r.Partition] == m.journals[r.Partition].owner
}

func (m *model) step(rebalances bool) {
	n := m.rand.Int32N(3)
	j, calls := m.journals[n], m.running()
	switch op := m.rand.IntN(100); {
	case op < 55 && len(calls) > 0:
		slices.SortStableFunc(calls, func(a, b *call) int {
			return cmp.Or(cmp.Compare(a.record.Partition, b.record.Partition), cmp.Compare(a.record.Offset, b.record.Offset))
		})
		m.end(calls[m.rand.IntN(len(calls))])
	case op < 65:
		m.tick()
	case op < 68:
		time.Sleep(10 * time.Second) // a drain times out, and backoffs end
	case m.revoked != nil: // the client makes one callback at a time, and no poll beside it
	case !j.owned:
		j.owned, j.cursor, j.current = true, j.commit, map[int64]bool{}
		j.owner++
		m.assign(n)
	case op < 73 && rebalances:
		m.revoking, m.revoked = n, m.revoke(n)
	case op < 74 && rebalances:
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

// end makes a call return, fail, panic or exit.
func (m *model) end(c *call) {
	m.Consumer.mu.Lock()
	dead := false // a dead letter that panicked would stop the consumer
	for w := range m.workers {
		dead = dead || w.items[0].deadCause() != nil
	}
	m.Consumer.mu.Unlock()
	switch kind := m.rand.IntN(20); {
	case kind < 3:
		m.answer(c, failures["boom"])
	case kind < 5 && !dead:
		m.answer(c, failures[[]string{"panic: kaboom", "Goexit"}[kind-3]])
	default:
		for _, r := range c.batch {
			if j := m.journals[r.Partition]; m.live(c, r) {
				j.finished[r.Offset], j.current[r.Offset] = true, true
			}
		}
		m.answer(c, func() error { return nil })
	}
}

func (m *model) check() {
	t, calls := m.t, m.running()
	require.NoError(t, m.failure)
	require.LessOrEqual(t, len(calls), m.cfg.Workers)
	busy := map[string]*call{}
	for _, c := range calls {
		require.LessOrEqual(t, len(c.batch), m.batch.Size)
		for _, r := range c.batch {
			key := fmt.Sprint(r.Partition, string(r.Key))
			require.True(t, r.Key == nil || busy[key] == nil || busy[key] == c, "a key overlaps")
			busy[key] = c
		}
		if m.seen[c] == nil {
			m.checkStart(c)
		}
	}
	for n, j := range m.journals {
		commit := max(m.committed(int32(n)), 0)
		require.GreaterOrEqual(t, commit, j.commit, "a commit went back")
		require.True(t, j.owned || commit == j.commit, "a commit without an assignment")
		before := j.stored
		j.commit, j.stored = commit, map[int64]bool{}
		for _, s := range append(m.finished(int32(n)), span{0, commit}) {
			for o := s.from; o < s.to; o++ {
				if j.keys[o] != ' ' {
					require.True(t, j.finished[o], "offset %d is lost", o)
					j.stored[o] = true
				}
			}
		}
		for o := range before {
			require.True(t, j.stored[o], "a commit forgot offset %d", o)
		}
	}
	select {
	case err := <-m.revoked:
		j := m.journals[m.revoking]
		j.owned, m.revoked = false, nil
		for offset := range j.current {
			require.True(t, j.stored[offset], "offset %d is repeated after a hand-over that ended with %v", offset, err)
		}
	default:
	}
	for _, n := range m.pauses() {
		require.True(t, m.journals[n].owned, "a pause outlived its assignment")
	}
}

func (m *model) checkStart(c *call) {
	for _, j := range m.journals {
		m.seen[c] = append(m.seen[c], j.owner)
	}
	for i, r := range c.batch {
		j := m.journals[r.Partition]
		require.True(m.t, j.owned && !j.current[r.Offset] && !j.stored[r.Offset], "offset %d is repeated, or unassigned", r.Offset)
		for o := j.commit; o < r.Offset && r.Key != nil; o++ {
			before := slices.ContainsFunc(c.batch[:i], func(b kgo.Record) bool { return b.Partition == r.Partition && b.Offset == o })
			require.True(m.t, j.keys[o] != r.Key[0] || j.current[o] || j.stored[o] || before, "offset %d overtakes %d", r.Offset, o)
		}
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
		require.True(t, s.awaitWorkers(t.Context()))
		assert.True(t, slices.IsSortedFunc(s.positions(0), func(a, b kgo.EpochOffset) int { return cmp.Compare(a.Offset, b.Offset) }))
		for _, done := range append(s.rig.finished(0), span{0, s.committed(0)}) {
			for offset := done.from; offset < done.to; offset++ {
				assert.True(t, s.finished[offset].Load(), "offset %d is lost", offset)
			}
		}
		assert.Empty(t, s.pauses())
		assert.Empty(t, s.owned())
		assert.Zero(t, s.memory)
	},
		ending{Name: "success", Do: answer(nil)},
		ending{Name: "failure", Do: answer(errBoom)},
		ending{Name: "commit", Do: func(s *state) { s.tick() }},
		ending{Name: "hand-over", Do: func(s *state) { _ = s.handOver(s.owned()) }},
		ending{Name: "loss", Do: func(s *state) { s.lost() }},
	)
}
