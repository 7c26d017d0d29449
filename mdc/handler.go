package mdc

import (
	"context"
	"log/slog"
	"slices"
)

// A handler adds a context's fields to the lines that it passes on.
//
// Adding them to the record would bury them in whichever group is open, so the
// handler keeps the last point at which none was (top), and the calls made since
// (nested), and replays those on top of the fields.
type handler struct {
	next    slog.Handler // with every WithAttrs and WithGroup applied
	top     slog.Handler
	taken   []string // top-level keys that WithAttrs has set
	nested  []step
	builtin bool // next is one of slog's own handlers

	bound context.Context // for Logger: the context of calls that pass none
}

// A step is one call of WithGroup or of WithAttrs.
type step struct {
	group string
	attrs []slog.Attr
}

// NewHandler returns a handler that adds the fields of each call's context to
// its line and passes it to next.
//
// The fields stay at the top level, also under WithGroup. Each appears once: if
// the call or [slog.Logger.With] sets the same top-level key, that value wins.
//
// next may be slog's built-in handler, even if the result becomes the default.
// Package log then keeps the writer that it had when NewHandler was called.
func NewHandler(next slog.Handler) slog.Handler {
	if next == nil {
		panic("mdc: NewHandler: next is nil")
	}
	return wrap(next)
}

func wrap(next slog.Handler) *handler {
	if h, ok := next.(*handler); ok {
		return h
	}
	next = breakLoop(next)
	h := &handler{next: next, top: next}
	switch next.(type) {
	case *slog.JSONHandler, *slog.TextHandler, loopBreaker:
		h.builtin = true
	}
	return h
}

// Logger returns [slog.Default] with ctx's fields, for code that logs without a
// context. It works whether or not the default handler came from [NewHandler].
// A call that does pass a context logs that context's fields as well.
func Logger(ctx context.Context) *slog.Logger {
	h := *wrap(slog.Default().Handler())
	h.bound = h.context(ctx)
	return slog.New(&h)
}

// context returns the context to log with for a call that passed ctx.
func (h *handler) context(ctx context.Context) context.Context {
	if ctx == nil { // slog allows it in direct calls of a handler
		ctx = context.Background()
	}
	switch {
	case h.bound == nil:
		return ctx
	case ctx == context.Background():
		return h.bound
	}
	return Copy(Copy(ctx, h.bound), ctx)
}

func (h *handler) Enabled(ctx context.Context, level slog.Level) bool {
	if h.bound != nil && ctx == context.Background() {
		ctx = h.bound
	}
	return h.next.Enabled(ctx, level)
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	if len(attrs) == 0 {
		return h
	}
	// Resolve now, as slog's handlers do, so that a replay shows the same values.
	attrs = slices.Clone(attrs)
	for i := range attrs {
		attrs[i].Value = attrs[i].Value.Resolve()
	}
	c := *h
	if len(h.nested) > 0 {
		c.nested = append(slices.Clip(h.nested), step{attrs: attrs})
		c.next = h.next.WithAttrs(slices.Clone(attrs))
		return &c
	}
	c.taken = slices.Clip(h.taken)
	for _, a := range attrs {
		eachTopLevel(a, func(a slog.Attr) { c.taken = append(c.taken, a.Key) })
	}
	c.next = h.next.WithAttrs(attrs)
	c.top = c.next
	return &c
}

func (h *handler) WithGroup(name string) slog.Handler {
	if name == "" {
		return h
	}
	c := *h
	c.nested = append(slices.Clip(h.nested), step{group: name})
	c.next = h.next.WithGroup(name)
	return &c
}

func (h *handler) Handle(ctx context.Context, r slog.Record) error {
	ctx = h.context(ctx)
	s := scopeOf(ctx)
	if s == nil || len(s.fields) == 0 {
		return h.next.Handle(ctx, r)
	}
	fields := s.fields
	if r.NumAttrs() > 0 || len(h.nested) > 0 {
		fields = h.withoutRecordKeys(fields, &r)
	}
	if len(fields) == len(s.fields) {
		if next := h.formatted(s); next != nil {
			return next.Handle(ctx, r)
		}
	}
	if len(h.nested) > 0 {
		return h.replay(fields).Handle(ctx, r)
	}
	line := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	line.AddAttrs(without(fields, h.taken...)...)
	r.Attrs(func(a slog.Attr) bool {
		line.AddAttrs(a)
		return true
	})
	return h.next.Handle(ctx, line)
}

// withoutRecordKeys drops the fields whose keys r puts at the top level.
func (h *handler) withoutRecordKeys(fields []slog.Attr, r *slog.Record) []slog.Attr {
	if len(h.nested) == 0 {
		r.Attrs(func(a slog.Attr) bool {
			eachTopLevel(a, func(a slog.Attr) { fields = without(fields, a.Key) })
			return true
		})
		return fields
	}
	// The outermost group is a top-level key too, unless it is empty and omitted.
	if r.NumAttrs() > 0 || slices.ContainsFunc(h.nested, func(s step) bool { return s.attrs != nil }) {
		return without(fields, h.nested[0].group)
	}
	return fields
}

// without returns fields less those with the keys, copying only if it must.
func without(fields []slog.Attr, keys ...string) []slog.Attr {
	for _, key := range keys {
		if i := index(fields, key); i >= 0 {
			fields = slices.Concat(fields[:i], fields[i+1:])
		}
	}
	return fields
}

// replay returns h.next as it would be had it been given fields before any group.
func (h *handler) replay(fields []slog.Attr) slog.Handler {
	if fields = without(fields, h.taken...); !h.builtin {
		fields = slices.Clone(fields) // a handler owns the slice it gets, but slog's only read it
	}
	next := h.top.WithAttrs(fields)
	for _, s := range h.nested {
		if s.attrs == nil {
			next = next.WithGroup(s.group)
		} else {
			next = next.WithAttrs(slices.Clone(s.attrs))
		}
	}
	return next
}

// formatted returns h.next with all of s's fields added, or nil if s has no such
// handler to offer. slog's handlers format in WithAttrs, so the later lines of a
// request cost no more than lines without fields. Nothing is known of what
// WithAttrs costs in other handlers, and they get the fields in each record.
func (h *handler) formatted(s *scope) slog.Handler {
	if s.owner.Load() == h {
		return s.formatted
	}
	if !h.builtin || s.claimed.Load() || s.claimed.Swap(true) || slices.ContainsFunc(s.fields, mayChange) {
		return nil
	}
	s.formatted = h.replay(s.fields)
	s.owner.Store(h)
	return s.formatted
}

// mayChange reports whether a can look different on the next line.
func mayChange(a slog.Attr) bool {
	kind := a.Value.Kind()
	return kind == slog.KindAny || kind == slog.KindLogValuer || kind == slog.KindGroup
}
