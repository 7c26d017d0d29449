// This program prints the records of the topic "orders" until it is stopped.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/shutdown"
)

func handle(_ context.Context, r *kgo.Record) error {
	var order struct{ Status string }
	if err := json.Unmarshal(r.Value, &order); err != nil {
		return retry.Permanent(err) // any other error is retried until it passes
	}
	fmt.Printf("%s is %s\n", r.Key, order.Status)
	return nil
}

func main() {
	consumer := kafka.New(kafka.Config{
		Brokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ","), // such as localhost:9092
		Group:   "billing",
		Topics:  []string{"orders"},
	}, handle)

	c := shutdown.New(shutdown.Config{Delay: -1}) // no load balancer has to notice
	c.Go(shutdown.Intake, "orders", consumer.Run)
	if err := c.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}
