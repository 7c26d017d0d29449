package job

import (
	"bytes"
	"context"
	"encoding/json"
	"log/slog"
	"maps"
	"strconv"
	"strings"

	"github.com/asynckit/asynckit/mdc"
)

// logFields is the entry of [Submission.Fields] that holds the log fields, as a
// JSON object. The others are the propagator's, whose keys are in lower case.
const logFields = "MDC"

// fieldsOf returns what a job takes along from its submitter's context.
func (r *Resource[In, Out]) fieldsOf(ctx context.Context) (fields map[string]string) {
	if r.cfg.Propagator != nil {
		fields = map[string]string{}
		r.cfg.Propagator.Inject(ctx, fields)
	}
	if _, keepsContext := r.cfg.Backend.(*Memory); keepsContext {
		return fields
	}
	if attrs := mdc.Attrs(ctx); len(attrs) > 0 {
		if fields == nil {
			fields = map[string]string{}
		}
		fields[logFields] = encodeAttrs(ctx, attrs)
	}
	return fields
}

// withFields returns a child of ctx that has what fieldsOf took.
func (r *Resource[In, Out]) withFields(ctx context.Context, fields map[string]string) context.Context {
	if encoded, ok := fields[logFields]; ok {
		dec := json.NewDecoder(strings.NewReader(encoded))
		dec.UseNumber()
		ctx = mdc.With(ctx, slog.Attr{Value: decodeValue(dec)}) // a group without a key stands for its members
		fields = maps.Clone(fields)
		delete(fields, logFields)
	}
	if r.cfg.Propagator != nil && len(fields) > 0 {
		ctx = r.cfg.Propagator.Extract(ctx, fields)
	}
	return ctx
}

// encodeAttrs writes attrs as a JSON log line has them. So a LogValuer keeps its
// secret, an error is its text, and no value can fail the submission.
func encodeAttrs(ctx context.Context, attrs []slog.Attr) string {
	var record slog.Record
	record.AddAttrs(slog.GroupAttrs("fields", attrs...))
	var line bytes.Buffer
	_ = slog.NewJSONHandler(&line, nil).Handle(ctx, record) // a buffer takes every write
	var parts struct{ Fields json.RawMessage }
	_ = json.Unmarshal(line.Bytes(), &parts)
	return string(parts.Fields)
}

// decodeValue reads the next JSON value. An object becomes a group, in its order.
func decodeValue(dec *json.Decoder) slog.Value {
	token, _ := dec.Token() // nil after an error, which only an edited row can cause
	switch token {
	case json.Delim('{'):
		var members []slog.Attr
		for dec.More() {
			name, ok := decodeValue(dec).Any().(string)
			if !ok {
				break
			}
			members = append(members, slog.Attr{Key: name, Value: decodeValue(dec)})
		}
		_, _ = dec.Token()
		return slog.GroupValue(members...)
	case json.Delim('['):
		elements := []any{}
		for element := any(nil); dec.More() && dec.Decode(&element) == nil; element = nil {
			elements = append(elements, element)
		}
		_, _ = dec.Token()
		return slog.AnyValue(elements)
	}
	if number, ok := token.(json.Number); ok {
		if n, err := number.Int64(); err == nil {
			return slog.Int64Value(n)
		}
		if n, err := strconv.ParseUint(string(number), 10, 64); err == nil {
			return slog.Uint64Value(n)
		}
		token, _ = number.Float64()
	}
	return slog.AnyValue(token)
}
