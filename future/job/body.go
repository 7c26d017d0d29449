package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"sync"
	"unicode/utf8"

	"github.com/asynckit/asynckit/fault/problem"
)

const jsonSpace = " \t\r\n"

// readBody returns the whole body, whatever its Content-Type claims: curl calls
// JSON a form unless told otherwise.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, problem.TooLarge(limit)
	}
	if r.Body == nil {
		return nil, nil
	}
	body, err := readAll(http.MaxBytesReader(w, r.Body, limit), r.ContentLength)
	if large, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, problem.TooLarge(large.Limit)
	}
	if err != nil {
		return nil, &Problem{Status: http.StatusBadRequest, Code: "incomplete_body", Detail: "The body could not be read to its end."}
	}
	if len(body) == 0 && (r.ContentLength > 0 || len(r.PostForm) > 0) {
		// Going on would run the job with an empty input.
		return nil, errors.New("job: the body was read before the handler got it, perhaps by FormValue")
	}
	return bytes.TrimPrefix(body, []byte("\uFEFF")), nil
}

// readAll is [io.ReadAll] for a body that claims a length. A small body gets a
// buffer of just its size, since it is kept for as long as its job is queued.
func readAll(r io.Reader, length int64) ([]byte, error) {
	if length < 0 || length > smallInput {
		return io.ReadAll(r)
	}
	body := make([]byte, 0, length+1)
	for len(body) < cap(body) {
		n, err := r.Read(body[len(body):cap(body)])
		if body = body[:len(body)+n]; err == io.EOF {
			return body, nil
		} else if err != nil {
			return nil, err
		}
	}
	rest, err := io.ReadAll(r) // middleware that decompresses may leave the length as it was
	return append(body, rest...), err
}

// decode reads body into v and returns the JSON to store, which is {} for an
// empty body. Its error is a [*Problem] that says where the body is wrong.
func decode[In any](body []byte, v *In) ([]byte, error) {
	if len(bytes.TrimLeft(body, jsonSpace)) == 0 {
		if body = []byte("{}"); unmarshal(body, v) != nil {
			return nil, badJSON("The body is empty.")
		}
		return body, nil
	}
	if !utf8.Valid(body) { // the decoder would silently replace such bytes
		return nil, badJSON("The body is not UTF-8 at %s.", position(body, validPrefix(body)))
	}
	err := unmarshal(body, v)
	if err == nil {
		return body, nil
	}

	// Ask about syntax afresh: err may come from a field's UnmarshalJSON, and
	// then neither its text nor its offset is the client's business.
	if syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(json.RawMessage))); ok {
		return nil, badJSON("Malformed JSON at %s: %v.", position(body, int(syntax.Offset)-1), syntax)
	}
	if p, _ := errors.AsType[*Problem](err); p != nil {
		return nil, p
	}
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		what := "the body"
		if wrong.Field != "" {
			what = fmt.Sprintf("field %q", wrong.Field)
		}
		return nil, badJSON("Wrong type or range for %s at %s.", what, position(body, int(wrong.Offset)-1))
	}
	return nil, badJSON("Wrong format for %s.", culprit[In](body, err))
}

// culprit names the member that causes err, which came from a type's own
// decoding, as a malformed time's does, and so has no position.
func culprit[In any](body []byte, err error) string {
	var members map[string]json.RawMessage
	if json.Unmarshal(body, &members) == nil && unmarshal([]byte("{}"), new(In)) == nil {
		for name, value := range members {
			alone, _ := json.Marshal(map[string]json.RawMessage{name: value}) // it was valid a moment ago
			if again := unmarshal(alone, new(In)); again != nil && again.Error() == err.Error() {
				return fmt.Sprintf("field %q", name)
			}
		}
	}
	return "a value in the body"
}

var errTrailing = errors.New("data after the JSON value")

// unmarshal is [json.Unmarshal], except that a number bound for an interface
// becomes a [json.Number]: a float64 would round large integers.
func unmarshal[T any](data []byte, v *T) error {
	if !hasInterface(reflect.TypeFor[T]()) {
		return json.Unmarshal(data, v) // a Decoder would copy data, several times over
	}
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	if err := dec.Decode(v); err != nil {
		return err
	}
	if len(bytes.TrimLeft(data[dec.InputOffset():], jsonSpace)) > 0 {
		return errTrailing
	}
	return nil
}

var typesWithInterface sync.Map // from reflect.Type to bool

// hasInterface reports whether a value of type t can hold an interface.
func hasInterface(t reflect.Type) bool {
	has, known := typesWithInterface.Load(t)
	if !known {
		has = reachesInterface(t, map[reflect.Type]bool{})
		typesWithInterface.Store(t, has)
	}
	return has == true
}

func reachesInterface(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return reachesInterface(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if reachesInterface(field.Type, seen) {
				return true
			}
		}
	}
	return t.Kind() == reflect.Interface
}

func badJSON(format string, args ...any) error {
	return &Problem{Status: http.StatusBadRequest, Code: "invalid_json", Detail: fmt.Sprintf(format, args...)}
}

// validPrefix returns the length of the valid UTF-8 at the start of text.
func validPrefix(text []byte) (n int) {
	for {
		c, size := utf8.DecodeRune(text[n:])
		if c == utf8.RuneError && size <= 1 {
			return n
		}
		n += size
	}
}

// position describes the byte at index i as an editor would.
func position(text []byte, i int) string {
	before := text[:min(max(i, 0), len(text))]
	line := before[bytes.LastIndexByte(before, '\n')+1:]
	return fmt.Sprintf("line %d, column %d", bytes.Count(before, []byte("\n"))+1, utf8.RuneCount(line)+1)
}
