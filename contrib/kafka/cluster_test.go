package kafka_test

import (
	"context"
	cryptorand "crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/asynckit/asynckit/contrib/kafka"
)

// A cluster is some brokers with one topic and one group.
type cluster struct {
	*kfake.Cluster // nil if the brokers are not ours
	t              *testing.T
	brokers        []string
	topic, group   string
	admin          *kgo.Client
}

// newCluster starts in-process brokers with topic "t", for group "g".
func newCluster(t *testing.T, partitions int32, topicConfig map[string]string, opts ...kfake.Opt) *cluster {
	fake, err := kfake.NewCluster(append([]kfake.Opt{
		kfake.NumBrokers(2), kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "100"}),
	}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(fake.Close)
	require.NoError(t, fake.CreateTopic("t", partitions, topicConfig))
	c := &cluster{Cluster: fake, t: t, brokers: fake.ListenAddrs(), topic: "t", group: "g"}
	c.admin = c.client()
	return c
}

// anyCluster is for tests that need only Kafka's protocol. If KAFKA_BROKERS is
// set, they run on those brokers, with a topic and a group of their own.
func anyCluster(t *testing.T, partitions int32) *cluster {
	brokers := strings.Fields(strings.ReplaceAll(os.Getenv("KAFKA_BROKERS"), ",", " "))
	if len(brokers) == 0 {
		return newCluster(t, partitions, nil)
	}
	name := "asynckit-test-" + cryptorand.Text()
	c := &cluster{t: t, brokers: brokers, topic: name, group: name}
	c.admin = c.client()
	create := kmsg.NewPtrCreateTopicsRequest()
	create.Topics = []kmsg.CreateTopicsRequestTopic{{Topic: name, NumPartitions: partitions, ReplicationFactor: -1}}
	created, err := create.RequestWith(t.Context(), c.admin)
	require.NoError(t, err)
	require.NoError(t, kerr.ErrorForCode(created.Topics[0].ErrorCode))
	t.Cleanup(func() {
		groups, topics := kmsg.NewPtrDeleteGroupsRequest(), kmsg.NewPtrDeleteTopicsRequest()
		groups.Groups, topics.TopicNames, topics.Topics = []string{name}, []string{name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
		for _, req := range []kmsg.Request{groups, topics} {
			_, err := c.admin.Request(context.Background(), req)
			assert.NoError(t, err)
		}
	})
	return c
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(c.brokers...), kgo.DefaultProduceTopic(c.topic), kgo.ProducerLinger(0),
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

// commits returns the group's commits, or nil if it cannot be asked yet.
func (c *cluster) commits() []kmsg.OffsetFetchResponseTopicPartition {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = c.group
	resp, err := req.RequestWith(c.t.Context(), c.admin)
	if err != nil || len(resp.Topics) == 0 {
		return nil
	}
	return resp.Topics[0].Partitions
}

// committed returns the sum of the group's commits.
func (c *cluster) committed() (sum int64) {
	for _, commit := range c.commits() {
		sum += max(commit.Offset, 0)
	}
	return sum
}

// setCommit does what an admin tool does to a group without members.
func (c *cluster) setCommit(partition int32, offset int64, metadata string) {
	meta := kmsg.NewPtrMetadataRequest()
	meta.Topics = []kmsg.MetadataRequestTopic{{Topic: &c.topic}}
	known, err := meta.RequestWith(c.t.Context(), c.admin)
	require.NoError(c.t, err)
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group, req.Topics = c.group, []kmsg.OffsetCommitRequestTopic{{
		Topic: c.topic, TopicID: known.Topics[0].TopicID,
		Partitions: []kmsg.OffsetCommitRequestTopicPartition{{Partition: partition, Offset: offset, LeaderEpoch: -1, Metadata: &metadata}},
	}}
	resp, err := req.RequestWith(c.t.Context(), c.admin)
	require.NoError(c.t, err)
	require.NoError(c.t, kerr.ErrorForCode(resp.Topics[0].Partitions[0].ErrorCode))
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
	require.Eventually(c.t, done, time.Minute, 5*time.Millisecond, what)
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

func (c *cluster) config(cfg kafka.Config) kafka.Config {
	cfg.Brokers, cfg.Group, cfg.Topics = c.brokers, c.group, []string{c.topic}
	cfg.Options = append([]kgo.Opt{kgo.HeartbeatInterval(50 * time.Millisecond)}, cfg.Options...)
	return cfg
}

func (c *cluster) join(cfg kafka.Config, handler func(context.Context, *kgo.Record) error) *member {
	return c.run(kafka.New(c.config(cfg), handler))
}

func (c *cluster) run(consumer *kafka.Consumer) *member {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), tenant{}, "acme"))
	done := make(chan error, 1)
	m := &member{consumer, cancel, sync.OnceValue(func() error {
		select {
		case err := <-done:
			return err
		case <-time.After(time.Minute):
			cancel()
			return errors.New("the consumer is still running")
		}
	})}
	go func() { done <- m.Run(ctx) }()
	c.t.Cleanup(func() { _ = m.stop() })
	return m
}

// A cable is one client's connections, which a test can cut.
type cable struct {
	mu    sync.Mutex
	conns []net.Conn
	isCut bool
}

func (w *cable) option() kgo.Opt {
	return kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.isCut {
			return nil, errors.New("the cable is cut")
		}
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		if err == nil {
			w.conns = append(w.conns, conn)
		}
		return conn, err
	})
}

func (w *cable) cut(isCut bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, conn := range w.conns {
		_ = conn.Close()
	}
	w.conns, w.isCut = nil, isCut
}

// protocols are the ways in which a group can rebalance.
var protocols = map[string][]kgo.Opt{
	"cooperative": nil,
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"server side": {kgo.ServerSideBalancer()},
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

// all returns the offsets handled, in rising order.
func (y *tally) all() []int64 {
	y.mu.Lock()
	defer y.mu.Unlock()
	return slices.Sorted(slices.Values(slices.Concat(slices.Collect(maps.Values(y.offsets))...)))
}
