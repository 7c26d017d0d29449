// Package telemetry is where contrib/otel meets the packages that must not
// import it, nor it them. It holds two interfaces and their types.
//
// A service does not need to import it: it passes otelasync.Propagator to a
// Config, and a consumer or a lease to otelasync.ObserveSource. Import it to
// connect another tracing or metrics library.
package telemetry

import "context"

// A Propagator carries a trace across a queue, as text fields that travel with a
// job or in a record's headers. Keys are in lower case. It must be safe for
// concurrent use.
type Propagator interface {
	// Inject adds ctx's trace to fields.
	Inject(ctx context.Context, fields map[string]string)
	// Extract returns a child of ctx that belongs to the trace in fields, if any.
	Extract(ctx context.Context, fields map[string]string) context.Context
}

// A Source is something that names its own metrics.
type Source interface {
	// Metrics returns the source's current figures.
	Metrics() Snapshot
}

// A Snapshot is a source's figures at one moment.
type Snapshot struct {
	Kind string // the prefix of the metrics' names, such as "kafka"
	Name string // the source's configured name

	// Metrics has the same metrics in every snapshot, even those without a point.
	Metrics []Metric
}

// A Metric is one figure, with a point for each set of labels.
type Metric struct {
	Name        string // such as "oldest_wait"
	Unit        string // as OpenTelemetry writes it: "s", "By" or "{record}"
	Description string
	Type        Type
	Points      []Point
}

// A Point is one value of a metric.
type Point struct {
	Value  float64
	Labels map[string]string // nil for a figure of the whole source
}

// A Type says how a metric's values may be combined.
type Type int

const (
	// Gauge is a value that makes no sense summed over processes, such as an age.
	Gauge Type = iota
	// Level is an amount that rises and falls, such as the length of a queue.
	Level
	// Total is a count that only rises.
	Total
)

// Single returns a metric that has one point, with no labels.
func Single(t Type, name, unit, description string, value float64) Metric {
	return Metric{Name: name, Unit: unit, Description: description, Type: t, Points: []Point{{Value: value}}}
}
