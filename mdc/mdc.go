// Package mdc keeps log fields on a context, so that every line logged for a
// request names that request, on whichever goroutine it is logged.
//
// Install [NewHandler] once, add fields with [With], and log with slog's Context
// methods. Fields are immutable: deriving a context never changes its parent or
// its siblings, so there is nothing to clear and nothing to leak into a worker's
// next task.
package mdc

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
)

type scopeKey struct{}

// A scope is a context that holds all the fields visible from it, each key once.
// It copies its parent's fields so that a log line needs a single lookup.
type scope struct {
	context.Context
	fields []slog.Attr

	// The first handler to log with s may keep a copy of itself here that has the
	// fields formatted already. See [handler.formatted].
	claimed   atomic.Bool
	owner     atomic.Pointer[handler] // set after formatted
	formatted slog.Handler
}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

func fieldsOf(ctx context.Context) []slog.Attr {
	if s := scopeOf(ctx); s != nil {
		return s.fields
	}
	return nil
}

func index(fields []slog.Attr, key string) int {
	for i := range fields { // slices.IndexFunc would copy each field
		if fields[i].Key == key {
			return i
		}
	}
	return -1
}

// extend returns a scope below ctx, with its fields and room for n more.
func extend(ctx context.Context, n int) *scope {
	old := fieldsOf(ctx)
	s := newScope(len(old) + n)
	s.Context, s.fields = ctx, append(s.fields, old...)
	return s
}

// newScope returns a scope with room for n fields, in one allocation if they are few.
func newScope(n int) *scope {
	switch {
	case n <= 1:
		s := new(roomy[[1]slog.Attr])
		s.fields = s.room[:0]
		return &s.scope
	case n <= 4:
		s := new(roomy[[4]slog.Attr])
		s.fields = s.room[:0]
		return &s.scope
	}
	return &scope{fields: make([]slog.Attr, 0, n)}
}

type roomy[A any] struct {
	scope
	room A
}

// set adds or replaces a field of a scope that is not shared yet.
func (s *scope) set(a slog.Attr) {
	switch {
	case a.Value.Kind() == slog.KindGroup && len(a.Value.Group()) == 0: // slog omits it
	case a.Key == "":
		eachTopLevel(a, s.put)
	default:
		s.put(a)
	}
}

func (s *scope) put(a slog.Attr) {
	if i := index(s.fields, a.Key); i >= 0 {
		s.fields[i] = a
	} else {
		s.fields = append(s.fields, a)
	}
}

// eachTopLevel visits what a puts at the top level of a line: a itself, the
// members of a group without a key, or nothing if handlers would omit it.
func eachTopLevel(a slog.Attr, visit func(slog.Attr)) {
	if a.Key != "" {
		visit(a)
		return
	}
	if a.Value = a.Value.Resolve(); a.Value.Kind() == slog.KindGroup {
		for _, member := range a.Value.Group() {
			eachTopLevel(member, visit)
		}
	} else if a.Value.Any() != nil {
		visit(a)
	}
}

// With returns a context that has ctx's fields and those in args, which take
// the forms that [slog.Logger.Log] accepts. A key that is already there keeps
// its place and gets the new value.
//
// Values are kept, not copied: pass ones that nobody changes afterwards.
func With(ctx context.Context, args ...any) context.Context {
	n := 0
	for i := 0; i < len(args); i, n = i+1, n+1 {
		if _, isKey := args[i].(string); isKey {
			i++
		}
	}
	if n == 0 {
		return ctx
	}
	// A slog.Record would read args for us, but takes as long as all the rest.
	s := extend(ctx, n)
	for i := 0; i < len(args); i++ {
		if a, ok := args[i].(slog.Attr); ok {
			s.set(a)
		} else if key, ok := args[i].(string); ok && i+1 < len(args) {
			i++
			s.set(slog.Any(key, args[i]))
		} else {
			s.set(slog.Any("!BADKEY", args[i])) // as slog names a value without a key
		}
	}
	return s
}

// Without returns a context that has ctx's fields except those with the keys.
func Without(ctx context.Context, keys ...string) context.Context {
	s := extend(ctx, 0)
	s.fields = slices.DeleteFunc(s.fields, func(f slog.Attr) bool { return slices.Contains(keys, f.Key) })
	return s
}

// Get returns the value of ctx's field with the key, and whether there is one.
func Get(ctx context.Context, key string) (slog.Value, bool) {
	fields := fieldsOf(ctx)
	if i := index(fields, key); i >= 0 {
		return fields[i].Value, true
	}
	return slog.Value{}, false
}

// Attrs returns a copy of ctx's fields, in the order in which they were first
// added. [With] accepts its elements.
func Attrs(ctx context.Context) []slog.Attr { return slices.Clone(fieldsOf(ctx)) }

// Copy returns a context that has dst's lifetime and values, and the fields of
// both. Where both have a key, src's value wins. The result does not keep src alive.
func Copy(dst, src context.Context) context.Context {
	fields := fieldsOf(src)
	if len(fields) == 0 {
		return dst
	}
	s := extend(dst, len(fields))
	for _, f := range fields {
		s.put(f)
	}
	return s
}
