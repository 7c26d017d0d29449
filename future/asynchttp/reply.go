package asynchttp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// A Response is a result that chooses its status and headers, such as 201 with
// a Location. A pointer to one works too.
type Response struct {
	// Status is from 200 to 599. Zero means 200.
	Status int
	// Header replaces the response's headers of the same names, except that
	// Set-Cookie and Vary add to those that middleware has set.
	Header http.Header
	// Body is encoded like any value. Nil, or status 204 or 304, means no body.
	//
	// Bytes or a string under a Content-Type that is not JSON are sent as they
	// are, and so is an [io.Reader]. The request's context lasts until a reader has
	// been sent. Then, or if it cannot be sent, it is closed if it is an
	// [io.Closer]. A read error aborts the connection.
	Body any
}

// responseOf returns the result v as a Response, and whether it was one.
func responseOf(v any) (Response, bool) {
	switch v := v.(type) {
	case Response:
		return v, true
	case *Response:
		if v != nil {
			return *v, true
		}
	}
	return Response{Body: v}, false
}

// A reply is a value made ready to send. Unless its body is a reader, nothing is
// written until all of it is.
type reply struct {
	status      int
	header      http.Header
	contentType string
	length      int // of the body; zero if it is empty or not known
	body        []byte
	reader      bool // the body is the exchange's reader
}

func (c *Config) reply(ctx context.Context, r *http.Request, v any) (re reply, err error) {
	resp, explicit := responseOf(v)
	re.status, re.header = cmp.Or(resp.Status, http.StatusOK), resp.Header
	if re.status < 200 || re.status > 599 {
		return reply{}, fmt.Errorf("Response.Status must be from 200 to 599, got %d", re.status)
	}
	if explicit && resp.Body == nil || re.status == http.StatusNoContent || re.status == http.StatusNotModified {
		return re, nil
	}
	if _, re.reader = resp.Body.(io.Reader); re.reader {
		re.length = knownLength(resp.Body)
		return re, nil
	}
	if raw, ok := c.rawBody(resp); ok {
		re.body = raw
	} else if c.Encode != nil {
		re.contentType, re.body, err = c.Encode(r.WithContext(ctx), resp.Body)
	} else {
		re.body, err = json.Marshal(resp.Body)
		re.contentType, re.body = "application/json", append(re.body, '\n')
	}
	re.length = len(re.body)
	return re, err
}

// knownLength returns what is left in one of the standard readers of memory.
// The Len of another type may mean something else.
func knownLength(reader any) int {
	switch reader.(type) {
	case *bytes.Buffer, *bytes.Reader, *strings.Reader:
		return reader.(interface{ Len() int }).Len()
	}
	return 0
}

// rawBody returns the body of resp if it is to be sent as it is.
func (c *Config) rawBody(resp Response) ([]byte, bool) {
	if t := mediaType(resp.Header); t == "" || strings.HasSuffix(t, "/json") || strings.HasSuffix(t, "+json") {
		return nil, false
	}
	switch v := reflect.ValueOf(resp.Body); {
	case c.Encode != nil && v.Type().PkgPath() != "": // a named type may mean something to the encoder
	case v.Kind() == reflect.String:
		return []byte(v.String()), true
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return v.Bytes(), true
	}
	return nil, false
}

// mediaType returns the Content-Type of h in lower case, without parameters.
// The names in a header literal need not be canonical.
func mediaType(h http.Header) string {
	for name, values := range h {
		if strings.EqualFold(name, "Content-Type") && len(values) > 0 {
			t, _, _ := strings.Cut(values[0], ";")
			return strings.ToLower(strings.TrimSpace(t))
		}
	}
	return ""
}

func (re *reply) writeHeader(w http.ResponseWriter) {
	h := w.Header()
	own := &[2]string{re.contentType} // one allocation for both headers
	if re.reader && len(h["Content-Type"]) == 0 {
		own[0] = "application/octet-stream" // net/http would guess, and might take an upload for HTML
	}
	if own[0] != "" {
		h["Content-Type"] = own[:1:1]
	}
	mergeHeader(h, re.header)
	if re.length > 0 {
		own[1] = strconv.Itoa(re.length)
		h["Content-Length"] = own[1:]
	}
	w.WriteHeader(re.status)
}

func mergeHeader(dst, src http.Header) {
	for name := range src {
		if name = http.CanonicalHeaderKey(name); name != "Set-Cookie" && name != "Vary" {
			delete(dst, name)
		}
	}
	for name, values := range src {
		// Middleware may have put one slice in every response.
		if name = http.CanonicalHeaderKey(name); len(values) > 0 {
			dst[name] = append(slices.Clip(dst[name]), values...)
		}
	}
}
