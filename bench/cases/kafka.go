package cases

import (
	"context"
	"hash/maphash"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/asynckit/asynckit/contrib/kafka"
)

// A kafkaLoad is the contents of a topic, and the time that a record takes.
type kafkaLoad struct {
	records, partitions, keys int
	randomIDs                 bool // each record has one as a header
	zipf                      bool
	takes                     time.Duration
	slow                      bool // 1% of the records take 100 times as long
}

// A kafkaConsumer passes the records of topic "t" to handle until ctx ends.
type kafkaConsumer func(ctx context.Context, brokers []string, handle func(*kgo.Record))

func init() {
	const ms = time.Millisecond
	even := kafkaLoad{records: 3200, partitions: 1, keys: 1000, takes: 5 * ms}
	few, slow := even, even
	few.records = 50 // one at a time, the rate does not depend on their number
	slow.slow = true
	fiveKeys := kafkaLoad{records: 50_000, partitions: 1, keys: 5}
	fiveKeysSingly := kafkaLoad{records: 250, partitions: 1, keys: 5, takes: 5 * ms}
	quick := kafkaLoad{records: 200_000, partitions: 1, keys: 1000, takes: time.Microsecond}
	const what = "One record of a partition with 1000 keys and a 5 ms handler, "
	for _, c := range []Case{
		{
			Name: "kafka/consume", What: what + "beside one goroutine a partition.", Target: 50,
			Ours: even.run(kafkaOurs), Peers: []Peer{kafkaSerial(few)},
		},
		{
			Name: "kafka/consume-beside-lanes", What: what + "beside 64 hashed lanes that track no offsets.", Target: 1,
			Ours: even.run(kafkaOurs), Peers: []Peer{kafkaLanes(even)},
		},
		{
			Name: "kafka/consume-with-slow-records", What: what + "of which 1% take 500 ms.", Target: 2,
			Ours: slow.run(kafkaOurs), Peers: []Peer{kafkaLanes(slow)},
		},
		{
			Name: "kafka/batch-five-keys", Target: 50,
			What: "One record of a partition with five keys, when a call takes 5 ms whatever its size, beside our own consumer of single records.",
			Ours: fiveKeys.run(kafkaBatches(5 * ms)), Peers: []Peer{{"kafka.New", fiveKeysSingly.run(kafkaOurs)}},
		},
		{
			Name: "kafka/batch-1µs-on-cpu", Target: 1,
			What: "One record of a partition with 1000 keys and 1 µs of work, in batches, beside 64 hashed lanes that track no offsets.",
			Ours: quick.run(kafkaBatches(0)), Peers: []Peer{kafkaLanes(quick), kafkaSerial(quick)},
		},
	} {
		c.N, c.Metric = 1, "ns/record"
		add(c)
	}

	for name, load := range map[string]kafkaLoad{
		"8-partitions": {records: 3200, partitions: 8, keys: 1000, takes: 5 * ms},
		"100-keys":     {records: 3200, partitions: 1, keys: 100, takes: 5 * ms},
		"10000-keys":   {records: 3200, partitions: 1, keys: 10_000, takes: 5 * ms},
		"zipf-keys":    {records: 800, partitions: 1, keys: 1000, takes: 5 * ms, zipf: true},
		"1ms-handler":  {records: 32_000, partitions: 1, keys: 1000, takes: ms},
		"100µs-on-cpu": {records: 3200, partitions: 1, keys: 1000, takes: 100 * time.Microsecond},
		"1µs-on-cpu":   {records: 50_000, partitions: 1, keys: 1000, takes: time.Microsecond},
		"no-work":      {records: 50_000, partitions: 1, keys: 1000},
	} {
		peers := []Peer{kafkaLanes(load)}
		if load.takes < ms {
			peers = append(peers, kafkaSerial(load))
		}
		add(Case{
			Name: "kafka/consume/" + name, What: "One record, with its key in order.", Varied: true,
			N: 1, Metric: "ns/record", Ours: load.run(kafkaOurs), Peers: peers,
		})
	}

	for name, load := range map[string]kafkaLoad{
		"100-partitions": {records: 200_000, partitions: 100, keys: 10_000, takes: time.Microsecond},
		"100000-keys":    {records: 200_000, partitions: 1, keys: 100_000, takes: time.Microsecond},
		"zipf-keys":      {records: 200_000, partitions: 1, keys: 1000, takes: time.Microsecond, zipf: true},
	} {
		add(Case{
			Name: "kafka/batch-1µs-on-cpu/" + name, What: "One record, in a batch, with its key in order.", Varied: true,
			N: 1, Metric: "ns/record", Ours: load.run(kafkaBatches(0)), Peers: []Peer{kafkaLanes(load)},
		})
	}
}

// run times a consumer from its first fetch to the end of its last record, which
// leaves out joining the group. Each run has other records, since
// where the slow ones fall matters; every contender gets the same series.
func (l kafkaLoad) run(consume kafkaConsumer) func(*testing.B) {
	var seed uint64
	return func(b *testing.B) {
		var total time.Duration
		for range b.N {
			seed++
			cluster := l.cluster(seed)
			ctx, cancel := context.WithCancel(context.Background())
			start := sync.OnceValue(time.Now)
			cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Fetch}, Count: -1, When: func(kmsg.Request) bool {
				start()
				return false
			}})
			var finished atomic.Int64
			runtime.GC() // of what making the load left behind
			consume(ctx, cluster.ListenAddrs(), func(r *kgo.Record) {
				work(l.takes * time.Duration(r.Value[0]))
				if finished.Add(1) == int64(l.records) {
					total += time.Since(start())
					cancel()
				}
			})
			cancel()
			cluster.Close()
		}
		b.ReportMetric(float64(total)/float64(b.N*l.records), "ns/record")
	}
}

// cluster starts an in-process broker that holds the load. The first byte of a
// record's value multiplies its time.
func (l kafkaLoad) cluster(seed uint64) *kfake.Cluster {
	random := rand.New(rand.NewPCG(seed, 0))
	zipf := rand.NewZipf(random, 1.1, 1, uint64(l.keys-1))
	records := make([]*kgo.Record, l.records)
	for i := range records {
		key := random.IntN(l.keys)
		if l.zipf {
			key = int(zipf.Uint64())
		}
		records[i] = &kgo.Record{Topic: "t", Key: []byte("account-" + strconv.Itoa(key)), Value: make([]byte, 100)}
		records[i].Value[0] = 1
		if l.randomIDs {
			records[i].Headers = []kgo.RecordHeader{{Key: "id", Value: strconv.AppendUint(nil, random.Uint64(), 16)}}
		}
	}
	if l.slow {
		for _, i := range random.Perm(l.records)[:l.records/100] {
			records[i].Value[0] = 100
		}
	}
	cluster := kfake.MustCluster(kfake.NumBrokers(1), kfake.SeedTopics(int32(l.partitions), "t"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	check(err)
	defer producer.Close()
	check(producer.ProduceSync(context.Background(), records...).FirstErr())
	return cluster
}

func kafkaConfig(brokers []string) kafka.Config {
	return kafka.Config{Brokers: brokers, Group: "g", Topics: []string{"t"}}
}

func kafkaOurs(ctx context.Context, brokers []string, handle func(*kgo.Record)) {
	check(kafka.New(kafkaConfig(brokers), func(_ context.Context, r *kgo.Record) error { handle(r); return nil }).Run(ctx))
}

// kafkaBatches is our consumer of batches, each of which takes perCall besides its records' work.
func kafkaBatches(perCall time.Duration) kafkaConsumer {
	return func(ctx context.Context, brokers []string, handle func(*kgo.Record)) {
		check(kafka.NewBatch(kafkaConfig(brokers), kafka.BatchConfig{}, func(_ context.Context, records []*kgo.Record) error {
			work(perCall)
			for _, r := range records {
				handle(r)
			}
			return nil
		}).Run(ctx))
	}
}

// kafkaPoll is a plain franz-go loop. It commits what was polled, finished or not.
func kafkaPoll(ctx context.Context, brokers []string, each func(*kgo.Record)) {
	kafkaPollFetches(ctx, brokers, func(fetches kgo.Fetches) { fetches.EachRecord(each) })
}

func kafkaPollFetches(ctx context.Context, brokers []string, each func(kgo.Fetches)) {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("t"),
		kgo.FetchMaxWait(250*time.Millisecond))
	check(err)
	defer client.Close()
	for fetches := client.PollFetches(ctx); ctx.Err() == nil; fetches = client.PollFetches(ctx) {
		check(fetches.Err())
		each(fetches)
	}
}

// kafkaSerial is for loads of one partition, whose goroutine can be the poller.
func kafkaSerial(l kafkaLoad) Peer {
	return Peer{"franz-go, a goroutine a partition", l.run(kafkaPoll)}
}

// kafkaLanes has buffers so large that a slow lane hardly ever blocks the poller.
func kafkaLanes(l kafkaLoad) Peer {
	return Peer{"franz-go, 64 hashed lanes", l.run(func(ctx context.Context, brokers []string, handle func(*kgo.Record)) {
		var wg sync.WaitGroup
		defer wg.Wait()
		var lanes [64]chan *kgo.Record
		for i := range lanes {
			lanes[i] = make(chan *kgo.Record, 4096)
			defer close(lanes[i])
			wg.Go(func() {
				for r := range lanes[i] {
					handle(r)
				}
			})
		}
		seed := maphash.MakeSeed()
		kafkaPoll(ctx, brokers, func(r *kgo.Record) { lanes[maphash.Bytes(seed, r.Key)%64] <- r })
	})}
}
