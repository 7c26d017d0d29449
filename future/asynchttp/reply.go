package asynchttp

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
)

// A Response is a result that chooses its status and headers, such as 201 with
// a Location. A pointer to one works too.
type Response struct {
	Status int         // 200 to 599; zero means 200
	Header http.Header // replaces the response's headers of the same names
	Body   any         // encoded like any value; nil, or status 204 or 304, means no body
}

// A reply is a value made ready to send. Nothing is written until all of it is.
type reply struct {
	status      int
	header      http.Header
	contentType string
	body        []byte
}

func encodeJSON(v any) (string, []byte, error) {
	var buf bytes.Buffer
	err := json.NewEncoder(&buf).Encode(v)
	return "application/json", buf.Bytes(), err
}

func (c *Config) reply(ctx context.Context, r *http.Request, v any) (re reply, err error) {
	if p, ok := v.(*Response); ok && p != nil {
		v = *p
	}
	re.status = http.StatusOK
	if resp, ok := v.(Response); ok {
		v, re.status, re.header = resp.Body, cmp.Or(resp.Status, re.status), resp.Header
		if re.status < 200 || re.status > 599 {
			return reply{}, fmt.Errorf("Response.Status must be from 200 to 599, got %d", re.status)
		}
		if v == nil || re.status == http.StatusNoContent || re.status == http.StatusNotModified {
			return re, nil
		}
	}
	if c.Encode == nil {
		re.contentType, re.body, err = encodeJSON(v)
	} else {
		re.contentType, re.body, err = c.Encode(r.WithContext(ctx), v)
	}
	return re, err
}

func (re *reply) write(w http.ResponseWriter) {
	h := w.Header()
	if re.contentType != "" {
		h["Content-Type"] = []string{re.contentType}
	}
	for name := range re.header {
		h.Del(name)
	}
	for name, values := range re.header {
		for _, v := range values {
			h.Add(name, v)
		}
	}
	if len(re.body) > 0 {
		h["Content-Length"] = []string{strconv.Itoa(len(re.body))}
	}
	w.WriteHeader(re.status)
	if len(re.body) > 0 {
		_, _ = w.Write(re.body) // fails only if the client has gone
	}
}
