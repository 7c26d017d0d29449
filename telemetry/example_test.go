package telemetry_test

import (
	"fmt"
	"testing"

	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/telemetry"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type outbox chan string

func (o outbox) Metrics() telemetry.Snapshot {
	return telemetry.Snapshot{Kind: "outbox", Name: "mail", Metrics: []telemetry.Metric{
		telemetry.Single(telemetry.Level, "queued", "{message}", "Messages that wait to be sent.", float64(len(o))),
	}}
}

// Any exporter can read a source: this one prints it.
func ExampleSource() {
	mail := make(outbox, 10)
	mail <- "hello"

	var source telemetry.Source = mail
	snapshot := source.Metrics()
	for _, m := range snapshot.Metrics {
		for _, p := range m.Points {
			fmt.Printf("%s.%s{name=%q} %g\n", snapshot.Kind, m.Name, snapshot.Name, p.Value)
		}
	}
	// Output: outbox.queued{name="mail"} 1
}

func BenchmarkSingle(b *testing.B) {
	for b.Loop() {
		telemetry.Single(telemetry.Total, "sent", "{message}", "Messages sent.", 1)
	}
}
