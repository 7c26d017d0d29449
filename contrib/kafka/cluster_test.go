package kafka_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/asynckit/asynckit/contrib/kafka"
)

// A cluster is an in-process broker with topic "t", consumed by group "g".
type cluster struct {
	*kfake.Cluster
	t     *testing.T
	admin *kgo.Client
}

func newCluster(t *testing.T, partitions int32, topicConfig map[string]string) *cluster {
	fake, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}))
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	require.NoError(t, fake.CreateTopic("t", partitions, topicConfig))
	c := &cluster{Cluster: fake, t: t}
	c.admin = c.client()
	return c
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(c.ListenAddrs()...), kgo.DefaultProduceTopic("t"), kgo.ProducerLinger(0),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))...)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// produce adds one record for each letter of keys.
func (c *cluster) produce(client *kgo.Client, partition int32, keys string) {
	var records []*kgo.Record
	for _, key := range []byte(keys) {
		records = append(records, &kgo.Record{Partition: partition, Key: []byte{key}, Value: []byte("v")})
	}
	require.NoError(c.t, client.ProduceSync(c.t.Context(), records...).FirstErr())
}

// committed returns the sum of the group's commits.
func (c *cluster) committed() (sum int64) {
	if g := c.GroupInfo("g"); g != nil {
		for _, commit := range g.Commits["t"] {
			sum += commit.Offset
		}
	}
	return sum
}

// evict removes the group's only member without telling it.
func (c *cluster) evict() {
	req := kmsg.NewPtrLeaveGroupRequest()
	req.Group, req.Members = "g", []kmsg.LeaveGroupRequestMember{{MemberID: c.GroupInfo("g").Members[0].MemberID}}
	_, err := req.RequestWith(c.t.Context(), c.admin)
	require.NoError(c.t, err)
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	require.Eventually(c.t, done, 30*time.Second, 2*time.Millisecond, what)
}

// A member is a running consumer.
type member struct {
	*kafka.Consumer
	cancel func()
	wait   func() error
}

func (m *member) stop() error {
	m.cancel()
	return m.wait()
}

func (c *cluster) join(cfg kafka.Config, handler func(context.Context, *kgo.Record) error) *member {
	cfg.Brokers, cfg.Group, cfg.Topics = c.ListenAddrs(), "g", []string{"t"}
	cfg.Options = append([]kgo.Opt{kgo.HeartbeatInterval(50 * time.Millisecond)}, cfg.Options...)
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), tenant{}, "acme"))
	done := make(chan error, 1)
	m := &member{kafka.New(cfg, handler), cancel, sync.OnceValue(func() error { return <-done })}
	go func() { done <- m.Run(ctx) }()
	c.t.Cleanup(func() { _ = m.stop() })
	return m
}

type tenant struct{}

// A tally notes the offsets handled, for each partition and key.
type tally struct {
	mu      sync.Mutex
	offsets map[string][]int64
	total   int
}

func (y *tally) handle(_ context.Context, r *kgo.Record) error {
	y.mu.Lock()
	defer y.mu.Unlock()
	if y.offsets == nil {
		y.offsets = map[string][]int64{}
	}
	key := fmt.Sprint(r.Partition, string(r.Key))
	y.offsets[key] = append(y.offsets[key], r.Offset)
	y.total++
	return nil
}

func (y *tally) count() int {
	y.mu.Lock()
	defer y.mu.Unlock()
	return y.total
}
