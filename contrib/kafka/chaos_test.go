package kafka_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/internal/testkit"
)

var chaosSteps = flag.Int("chaos", 16, "the steps of each run of TestChaos")

const chaosPartitions = 4

// A store is the handlers' dependency. It checks that each key's records arrive
// in order and none is passed over.
type store struct {
	t       *testing.T
	mu      sync.Mutex
	down    bool
	stalled byte               // a key that always fails
	due     map[string][]int64 // each key's offsets that were produced and not yet stored
	repeats int
	killed  map[*cable]bool
}

func (s *store) apply(from *cable, records []*kgo.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.down || s.killed[from] || slices.ContainsFunc(records, func(r *kgo.Record) bool { return r.Key[0] == s.stalled }) {
		return errDown
	}
	for _, r := range records {
		key := fmt.Sprint(r.Partition, string(r.Key))
		if due := s.due[key]; len(due) == 0 || r.Offset < due[0] {
			s.repeats++
		} else if assert.Equal(s.t, due[0], r.Offset, "key %s is out of order", key) {
			s.due[key] = due[1:]
		}
	}
	return nil
}

func (s *store) with(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

// expire ends the session of a client that has crashed. The test must do so
// before any session times out, because kfake differs from Kafka in two ways. It
// may start no session for a member that crashed in a join, and it lets the
// sessions of the others end while they wait for that one, without an answer to
// their joins. Either stalls the group for a whole rebalance timeout.
//
// The server-side protocol has no joins, and there the session times out by itself.
func (c *cluster) expire(clientID string) {
	g := c.GroupInfo(c.group)
	if g == nil {
		return
	}
	for _, m := range g.Members {
		if m.ClientID == clientID {
			req := kmsg.NewPtrLeaveGroupRequest()
			req.Group, req.Members = c.group, []kmsg.LeaveGroupRequestMember{{MemberID: m.MemberID}}
			_, _ = req.RequestWith(c.t.Context(), c.admin) // if it fails, the test's wait does
		}
	}
}

func TestAPeerThatCrashesInAJoinCostsOnlyItsSession(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 2, nil)
	peer := func(name string) *cable {
		wire := new(cable)
		c.client(wire.option(), kgo.ClientID(name), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"), kgo.DisableAutoCommit(),
			kgo.RequestRetries(0), kgo.SessionTimeout(5*time.Minute), kgo.RebalanceTimeout(5*time.Minute))
		return wire
	}
	awaitGroup := func(state string, members int) {
		c.await(state, func() bool {
			g := c.GroupInfo("g")
			return g != nil && g.State == state && len(g.Members) == members
		})
	}
	// The first peer holds the join open, so that the second surely crashes in it.
	first := peer("first")
	awaitGroup("Stable", 1)
	first.cut(true)
	second := peer("second")
	var y tally
	c.join(kafka.Config{CommitInterval: often}, y.handle)
	awaitGroup("PreparingRebalance", 3)
	second.cut(true)
	c.produce(c.admin, 0, "ab")
	c.produce(c.admin, 1, "ab")

	c.expire("first")
	c.expire("second")

	c.await("every commit", func() bool { return c.committed() == 4 })
	assert.Equal(t, []int64{0, 0, 1, 1}, y.all())
}

// Random outages, stalled keys, joins, stops and kills lose, reorder and skip
// nothing. Until the first kill, they repeat nothing either.
func TestChaos(t *testing.T) {
	t.Parallel()
	for name, opts := range protocols {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			chaos(t, testkit.Rand(t), opts)
		})
	}
}

func chaos(t *testing.T, random *rand.Rand, opts []kgo.Opt) {
	c := newCluster(t, chaosPartitions, nil, kfake.BrokerConfigs(map[string]string{
		"group.consumer.heartbeat.interval.ms": "100", "group.consumer.session.timeout.ms": "6000",
	}))
	s := &store{t: t, due: map[string][]int64{}, killed: map[*cable]bool{}}
	type process struct {
		*member
		wire *cable
		name string
	}
	var live []process
	joins := 0
	join := func() {
		joins++
		wire, name := new(cable), fmt.Sprint("process-", joins)
		cfg := c.config(kafka.Config{
			Workers: 1 + random.IntN(8), MaxRecords: 100 + random.IntN(1000), CommitInterval: 100 * time.Millisecond,
			DrainTimeout: 5 * time.Second, Retry: retry.Policy{Max: 100 * time.Millisecond},
			// A join that kfake leaves unanswered lasts for the rebalance timeout, a minute by default.
			Options: append([]kgo.Opt{
				wire.option(), kgo.ClientID(name), kgo.SessionTimeout(6 * time.Second), kgo.RebalanceTimeout(15 * time.Second),
			}, opts...),
		})
		consumer := kafka.NewBatch(cfg, kafka.BatchConfig{Size: 1 + random.IntN(2)*random.IntN(50)}, func(_ context.Context, records []*kgo.Record) error {
			time.Sleep(rand.N(2 * time.Millisecond))
			return s.apply(wire, records)
		})
		live = append(live, process{c.run(consumer), wire, name})
	}
	remove := func() process {
		i := random.IntN(len(live))
		p := live[i]
		live = slices.Delete(live, i, i+1)
		return p
	}
	var ends [chaosPartitions]int64
	produce := func() {
		for n := range int32(chaosPartitions) {
			keys := make([]byte, 50)
			s.with(func() {
				for i := range keys {
					keys[i] = 'a' + byte(random.IntN(1+random.IntN(20)))
					key := fmt.Sprint(n, string(keys[i:i+1]))
					s.due[key] = append(s.due[key], ends[n])
					ends[n]++
				}
			})
			c.produce(c.admin, n, string(keys))
		}
	}

	defer func() {
		if t.Failed() {
			t.Logf("the group: %+v", c.GroupInfo(c.group))
			for _, p := range live {
				t.Logf("%s: %+v", p.name, p.Stats())
			}
		}
	}()

	join()
	for step := range *chaosSteps {
		produce()
		if step == *chaosSteps*2/3 {
			s.with(func() { assert.Zero(t, s.repeats, "without a kill") })
		}
		switch op := random.IntN(10); {
		case step == *chaosSteps*2/3 || step > *chaosSteps*2/3 && op == 0:
			p := remove()
			s.with(func() { s.killed[p.wire] = true })
			p.wire.cut(true)
			defer p.wire.cut(false) // so that it can stop
			t.Logf("killed %s", p.name)
			defer time.AfterFunc(3*time.Second, func() { c.expire(p.name) }).Stop()
			join()
		case op < 2:
			s.with(func() { s.down = !s.down })
		case op < 4:
			s.with(func() { s.stalled = 'a' + byte(random.IntN(3)) })
		case op < 7 && len(live) < 4:
			join()
		default:
			join()
			require.NoError(t, remove().stop())
		}
		time.Sleep(time.Duration(random.IntN(300)) * time.Millisecond)
	}

	s.with(func() { s.down, s.stalled = false, 0 })
	c.await("every commit", func() bool { return c.committed() == ends[0]*chaosPartitions })
	s.with(func() {
		for key, due := range s.due {
			assert.Empty(t, due, "key %s has records that were skipped", key)
		}
	})
}
