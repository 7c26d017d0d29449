package asynchttp

import (
	"bytes"
	"encoding/json"
	"strings"
	"sync"
)

// A Message is a value for [Stream] that sets its event's id and name. A pointer
// to one works too. A line break or NUL in ID or Name is sent as U+FFFD, so no
// text can start a field or an event of its own.
type Message struct {
	ID   string // a browser sends the latest one back as Last-Event-ID when it reconnects
	Name string // the event's type; empty means "message"
	Data any    // sent as JSON
}

// maxPooledEvent keeps one huge event from holding its memory for ever.
const maxPooledEvent = 64 << 10

// An event is the text of one server-sent event.
type event struct{ bytes.Buffer }

var events = sync.Pool{New: func() any { return new(event) }}

func newEvent() *event { return events.Get().(*event) }

func (e *event) free() {
	if e.Cap() <= maxPooledEvent {
		e.Reset()
		events.Put(e)
	}
}

func (e *event) encode(v any) error {
	if p, ok := v.(*Message); ok && p != nil {
		v = *p
	}
	if m, ok := v.(Message); ok {
		e.field("id: ", m.ID)
		e.field("event: ", m.Name)
		v = m.Data
	}
	// The encoder writes a single line, even for a RawMessage, and ends it.
	e.WriteString("data: ")
	err := json.NewEncoder(e).Encode(v)
	e.WriteByte('\n')
	return err
}

var oneLine = strings.NewReplacer("\r", "\uFFFD", "\n", "\uFFFD", "\x00", "\uFFFD")

func (e *event) field(label, value string) {
	if value != "" {
		e.WriteString(label)
		e.WriteString(oneLine.Replace(value))
		e.WriteByte('\n')
	}
}
