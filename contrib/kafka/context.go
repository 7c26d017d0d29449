package kafka

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/telemetry"
)

const idHeader = "X-Request-Id"

// propagatorKey is the key under which a handler's context has Config.Propagator.
type propagatorKey struct{}

// RecordContext returns a child of a batch handler's context that is for one of
// its records, like the context that a handler of single records gets. It has the
// [mdc] fields "topic", "partition" and "offset", the request id from the record's
// X-Request-Id header, and with [Config.Propagator] the record's trace.
func RecordContext(ctx context.Context, r *kgo.Record) context.Context {
	propagator, _ := ctx.Value(propagatorKey{}).(telemetry.Propagator)
	ctx = withFields(ctx, topicPartition{r.Topic, r.Partition}.fields(), r.Offset, r.Headers)
	return withTrace(ctx, propagator, r.Headers)
}

func withFields(ctx context.Context, partition [2]any, offset int64, headers []kgo.RecordHeader) context.Context {
	ctx = mdc.With(ctx, partition[0], partition[1], "offset", offset)
	if i := findHeader(headers, idHeader); i >= 0 {
		ctx = mdc.WithRequestID(ctx, string(headers[i].Value))
	}
	return ctx
}

func withTrace(ctx context.Context, propagator telemetry.Propagator, headers []kgo.RecordHeader) context.Context {
	if propagator == nil || len(headers) == 0 {
		return ctx
	}
	fields := make(map[string]string, len(headers))
	for _, h := range headers {
		fields[strings.ToLower(h.Key)] = string(h.Value)
	}
	return propagator.Extract(ctx, fields)
}

// fields returns the topic and the partition as arguments for [mdc.With].
func (id topicPartition) fields() [2]any {
	return [2]any{slog.String("topic", id.topic), slog.Int("partition", int(id.number))}
}

// findHeader returns the index of the last header with the key, in any letter case, or -1.
func findHeader(headers []kgo.RecordHeader, key string) int {
	for i, h := range slices.Backward(headers) {
		if strings.EqualFold(h.Key, key) {
			return i
		}
	}
	return -1
}

// withCallFields adds the log fields for a call with the items. A batch serves many
// requests, so it gets only those that all its records share.
func withCallFields(ctx context.Context, items []*item) context.Context {
	first := items[0]
	switch p := first.p; {
	case len(items) == 1:
		return withFields(ctx, p.logFields, first.offset, first.record.Headers)
	case !slices.ContainsFunc(items, func(it *item) bool { return it.p != p }):
		return mdc.With(ctx, p.logFields[:]...)
	case !slices.ContainsFunc(items, func(it *item) bool { return it.p.topic != p.topic }):
		return mdc.With(ctx, p.logFields[0])
	}
	return ctx
}

// Propagate is an option for a client that produces. It puts the request id of
// the context given to Produce into the record's X-Request-Id header, and its
// trace too unless propagator is nil. A [Consumer] gives both to its handler.
//
// A header that the record already has stays as it is. If the record's Context
// is set, the client uses that instead.
func Propagate(propagator telemetry.Propagator) kgo.Opt {
	return kgo.WithHooks(headerHook{propagator})
}

type headerHook struct{ propagator telemetry.Propagator }

func (h headerHook) OnProduceRecordBuffered(r *kgo.Record) {
	add := func(key, value string) {
		if value != "" && findHeader(r.Headers, key) < 0 {
			// Records may share one slice of headers, so it is never added to in place.
			r.Headers = append(slices.Clip(r.Headers), kgo.RecordHeader{Key: key, Value: []byte(value)})
		}
	}
	add(idHeader, mdc.RequestID(r.Context))
	if h.propagator != nil {
		fields := map[string]string{}
		h.propagator.Inject(r.Context, fields)
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			add(key, fields[key])
		}
	}
}
