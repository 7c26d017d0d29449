package asynchttp

import (
	"context"
	"errors"
	"net/http"
	"reflect"
	"time"
)

// longAgo is a deadline that has passed.
var longAgo = time.Unix(1, 0)

// connection returns the controller of the connection behind w.
//
// Deadlines are the only way to end a blocked read or write, and much middleware
// wraps the writer in a struct that embeds it but has no Unwrap method. That
// field is what Unwrap would have returned.
func connection(w http.ResponseWriter) *http.ResponseController {
	for {
		if _, ok := w.(interface{ SetReadDeadline(time.Time) error }); ok {
			return http.NewResponseController(w)
		}
		inner := unwrap(w)
		if _, ok := w.(interface{ SetWriteDeadline(time.Time) error }); ok || inner == nil {
			return http.NewResponseController(w)
		}
		w = inner
	}
}

// unwrap returns the writer that w wraps, or nil.
func unwrap(w http.ResponseWriter) http.ResponseWriter {
	if wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter }); ok {
		return wrapper.Unwrap()
	}
	v := reflect.Indirect(reflect.ValueOf(w))
	if v.Kind() != reflect.Struct {
		return nil
	}
	field, ok := v.Type().FieldByName("ResponseWriter")
	if !ok {
		return nil
	}
	if v, err := v.FieldByIndexErr(field.Index); err == nil && v.CanInterface() {
		inner, _ := reflect.TypeAssert[http.ResponseWriter](v)
		return inner
	}
	return nil
}

// flush sends what has been written to w. A wrapper that cannot flush is taken
// to keep nothing back.
func flush(w http.ResponseWriter) error {
	for {
		err := http.NewResponseController(w).Flush()
		if !errors.Is(err, http.ErrNotSupported) {
			return err
		}
		if w = unwrap(w); w == nil {
			return err
		}
	}
}

// serverOf returns the server that received r, or nil if a test made r.
func serverOf(r *http.Request) *http.Server {
	srv, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	return srv
}

// hangUp makes sure that the client gets no complete response. A handler that
// just returned would send it an empty 200.
func hangUp(w http.ResponseWriter, r *http.Request) {
	if connection(w).SetWriteDeadline(longAgo) != nil && serverOf(r) != nil {
		// A wrapper hides the connection. The server breaks it if a body falls short.
		w.Header().Set("Content-Length", "1")
	}
}

// clientLeft reports whether r's context was cancelled in the way that net/http
// does it on a disconnect: with no cause.
func clientLeft(r *http.Request) bool {
	return context.Cause(r.Context()) == context.Canceled //nolint:errorlint // a wrapped one is somebody's own cause
}
