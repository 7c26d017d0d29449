package kafka_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/kafka"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/telemetry"
)

// tracer carries the context's value for tracer{} as the field "traceparent".
type tracer struct{}

func (tracer) Inject(ctx context.Context, fields map[string]string) {
	fields["traceparent"], _ = ctx.Value(tracer{}).(string)
}

func (tracer) Extract(ctx context.Context, fields map[string]string) context.Context {
	return context.WithValue(ctx, tracer{}, fields["traceparent"])
}

func describe(ctx context.Context) string {
	return fmt.Sprintf("%v %v", mdc.Attrs(ctx), ctx.Value(tracer{}))
}

func TestTheRequestIDAndTraceTravelWithARecord(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	producer := c.client(kafka.Propagate(tracer{}), kgo.ManualFlushing())
	ctx := context.WithValue(mdc.WithRequestID(t.Context(), "r-1"), tracer{}, "t-1")
	shared := make([]kgo.RecordHeader, 0, 8)
	producer.Produce(ctx, &kgo.Record{Key: []byte("k"), Headers: shared}, nil)
	producer.Produce(ctx, &kgo.Record{Key: []byte("k"), Headers: []kgo.RecordHeader{
		{Key: "x-request-id", Value: []byte(" r-2 ")}, {Key: "TraceParent", Value: []byte("t-2")},
	}}, nil)
	producer.Produce(t.Context(), &kgo.Record{Key: []byte("k")}, nil)
	require.NoError(t, producer.Flush(ctx))
	assert.Zero(t, shared[:1][0], "a slice that other records may share was written to")

	fields := "[topic=" + c.topic + " partition=0"
	want := []string{fields + " offset=0 request_id=r-1] t-1", fields + " offset=1 request_id=r-2] t-2", fields + " offset=2] <nil>"}
	got, cfg := make(chan string, 4), kafka.Config{Propagator: tracer{}}
	m := c.join(cfg, func(ctx context.Context, _ *kgo.Record) error {
		got <- describe(ctx)
		return nil
	})
	assert.Equal(t, want, []string{<-got, <-got, <-got})
	require.NoError(t, m.stop())

	c.setCommit(0, 0, "")
	c.run(kafka.NewBatch(c.config(cfg), kafka.BatchConfig{}, func(ctx context.Context, records []*kgo.Record) error {
		for _, r := range records {
			got <- describe(kafka.RecordContext(ctx, r))
		}
		got <- describe(ctx)
		return nil
	}))
	assert.Equal(t, append(want, fields+"] <nil>"), []string{<-got, <-got, <-got, <-got})
}

func TestMetrics(t *testing.T) {
	t.Parallel()
	c := anyCluster(t, 1)
	c.produce(c.admin, 0, "axxb")
	consumer := kafka.New(c.config(kafka.Config{Name: "orders", MaxRecords: 2}), failing(new(tally), errDown))
	var source telemetry.Source = consumer
	idle := source.Metrics()
	m := c.run(consumer)
	c.await("the good records", func() bool { s := m.Stats(); return s.Handled == 2 && s.Failing == 1 && s.Partitions[0].Paused })

	snapshot, values := source.Metrics(), map[string]float64{}
	assert.Equal(t, []string{"kafka", "orders"}, []string{snapshot.Kind, snapshot.Name})
	require.Len(t, snapshot.Metrics, len(idle.Metrics))
	for _, metric := range snapshot.Metrics {
		require.Len(t, metric.Points, 1)
		values[metric.Name+metric.Points[0].Labels["partition"]] = metric.Points[0].Value
	}
	assert.Subset(t, values, map[string]float64{"handled": 2, "failing": 1, "bytes": 4, "partitions": 1, "lag0": 3, "paused0": 1, "dead_lettered": 0})
	assert.Positive(t, values["blocked0"])
}
