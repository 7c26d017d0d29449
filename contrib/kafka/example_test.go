package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
	"github.com/asynckit/asynckit/telemetry"
)

// broker starts an in-process cluster whose topic "orders" has the values, all
// under one key.
func broker(values ...string) (brokers []string, producer *kgo.Client, stop func()) {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "orders", "orders.dead"))
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...))
	if err != nil {
		log.Fatal(err)
	}
	for _, v := range values {
		r := &kgo.Record{Topic: "orders", Key: []byte("order-7"), Value: []byte(v)}
		if err := producer.ProduceSync(context.Background(), r).FirstErr(); err != nil {
			log.Fatal(err)
		}
	}
	return cluster.ListenAddrs(), producer, func() { producer.Close(); cluster.Close() }
}

func Example() {
	brokers, _, stop := broker("placed", "paid", "shipped")
	defer stop()
	ctx, sigterm := context.WithCancel(context.Background())
	defer sigterm()
	apply := func(_ context.Context, key, value []byte) error {
		fmt.Printf("%s %s\n", key, value)
		if string(value) == "shipped" {
			sigterm()
		}
		return nil
	}

	consumer := kafka.New(kafka.Config{
		Brokers: brokers,
		Group:   "billing",
		Topics:  []string{"orders"},
	}, func(ctx context.Context, r *kgo.Record) error {
		return apply(ctx, r.Key, r.Value)
	})

	c := shutdown.New(shutdown.Config{})
	c.Go(shutdown.Intake, "orders", consumer.Run)
	if err := c.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output:
	// order-7 placed
	// order-7 paid
	// order-7 shipped
}

func Example_deadLetter() {
	brokers, producer, stop := broker("garbled", "shipped")
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	cfg := kafka.Config{Brokers: brokers, Group: "billing", Topics: []string{"orders"}}
	cfg.DeadLetter = func(ctx context.Context, r *kgo.Record, cause error) error {
		dead := &kgo.Record{Topic: r.Topic + ".dead", Key: r.Key, Value: r.Value}
		dead.Headers = []kgo.RecordHeader{{Key: "error", Value: []byte(cause.Error())}}
		return producer.ProduceSync(ctx, dead).FirstErr()
	}
	consumer := kafka.New(cfg, func(_ context.Context, r *kgo.Record) error {
		if string(r.Value) == "garbled" {
			return retry.Permanent(errors.New("not an order event")) // no retry would help
		}
		cancel()
		return nil
	})

	err := consumer.Run(ctx)
	s := consumer.Stats()
	fmt.Println(err, s.Handled, s.DeadLettered)
	// Output: <nil> 1 1
}

func ExampleNewBatch() {
	brokers, _, stop := broker("placed", "paid", "shipped")
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cfg := kafka.Config{Brokers: brokers, Group: "billing", Topics: []string{"orders"}}
	storeAll := func(_ context.Context, records []*kgo.Record) error {
		for _, r := range records {
			fmt.Printf("%s %s\n", r.Key, r.Value)
			if string(r.Value) == "shipped" {
				cancel()
			}
		}
		return nil
	}

	consumer := kafka.NewBatch(cfg, kafka.BatchConfig{}, func(ctx context.Context, records []*kgo.Record) error {
		return storeAll(ctx, records) // in one transaction
	})

	if err := consumer.Run(ctx); err != nil {
		log.Print(err)
	}
	// Output:
	// order-7 placed
	// order-7 paid
	// order-7 shipped
}

func ExamplePropagate() {
	brokers, _, stop := broker()
	defer stop()
	var propagator telemetry.Propagator // otelasync.Propagator(tel), for traces too

	producer, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kafka.Propagate(propagator))
	if err != nil {
		log.Panic(err)
	}
	defer producer.Close()
	request := mdc.WithRequestID(context.Background(), "r-42") // as mdc.Middleware does
	if err := producer.ProduceSync(request, &kgo.Record{Topic: "orders"}).FirstErr(); err != nil {
		log.Print(err)
	}

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	cfg := kafka.Config{Brokers: brokers, Group: "billing", Topics: []string{"orders"}, Propagator: propagator}
	err = kafka.New(cfg, func(ctx context.Context, _ *kgo.Record) error {
		fmt.Println(mdc.Attrs(ctx))
		cancel()
		return nil
	}).Run(ctx)
	if err != nil {
		log.Print(err)
	}
	// Output: [topic=orders partition=0 offset=0 request_id=r-42]
}
