package job

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"hash"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"
)

const (
	hashChunk     = 4 << 10  // of canonical text, hashed at a time
	largestPooled = 64 << 10 // a body above it leaves buffers that are not worth keeping
)

// A hasher writes a payload's canonical text, which docs/postgres.md defines, into a hash.
type hasher struct {
	document
	hash         hash.Hash
	out, scratch []byte
	repeated     []byte
}

var hashers = sync.Pool{New: func() any { return &hasher{hash: sha256.New()} }}

// fingerprint is the same for two payloads that differ only in spacing, the
// order of members, escapes and the spelling of numbers. body is valid JSON.
// If an object has a name twice, perhaps in another case, repeated quotes it.
//
// It is taken from the JSON and not from the decoded input, so that it survives
// a new field in the input's type.
func fingerprint(params map[string]string, body []byte) (sum, repeated string) {
	h := hashers.Get().(*hasher)
	h.reset(body)
	h.hash.Reset()
	h.out = h.out[:0]
	if len(params) > 0 {
		for _, name := range slices.Sorted(maps.Keys(params)) {
			h.out = appendText(appendText(h.out, name), params[name])
		}
	}
	h.out = append(h.out, '|')
	h.value(h.next(0))
	h.hash.Write(h.out)
	h.scratch = h.hash.Sum(h.scratch[:0])
	sum = string(hex.AppendEncode(h.out[:0], h.scratch))
	if h.repeated != nil {
		repeated = fmt.Sprintf("%.100q", h.repeated)
	}
	if h.text, h.repeated = nil, nil; len(body) <= largestPooled {
		hashers.Put(h)
	}
	return sum, repeated
}

// value writes the value at start, and returns its end.
func (h *hasher) value(start int) int {
	if len(h.out) >= hashChunk {
		h.hash.Write(h.out)
		h.out = h.out[:0]
	}
	switch h.text[start] {
	case '{':
		h.out = append(h.out, '{')
		end, repeated := h.object(start, func(members []member) {
			for _, m := range members {
				h.out = appendText(h.out, m.name)
				h.value(m.value)
			}
		})
		if h.out = append(h.out, '}'); repeated != nil {
			h.repeated = repeated
		}
		return end
	case '[':
		h.out = append(h.out, '[')
		i := h.next(start + 1)
		for h.text[i] != ']' {
			i = h.next(h.value(i))
		}
		h.out = append(h.out, ']')
		return i + 1
	}
	scalar := h.text[start:h.end(start)]
	switch scalar[0] {
	case 't', 'f', 'n':
		h.out = append(h.out, scalar...)
	case '"':
		h.scratch = appendUnescaped(h.scratch[:0], scalar[1:len(scalar)-1])
		h.out = appendText(h.out, h.scratch)
	default:
		h.scratch = appendNormalNumber(h.scratch[:0], scalar)
		h.out = appendText(append(h.out, '#'), h.scratch)
	}
	return start + len(scalar)
}

// appendNormalNumber spells a JSON number as its significant digits and an
// exponent: 1500, 1500.0 and 1.5e3 are all 15e2. Nothing is rounded. b is empty.
func appendNormalNumber(b, n []byte) []byte {
	mantissa := n
	var power int64
	if e := bytes.IndexAny(n, "eE"); e >= 0 {
		var err error
		if power, err = strconv.ParseInt(string(n[e+1:]), 10, 32); err != nil {
			return append(b, n...)
		}
		mantissa = n[:e]
	}
	mantissa, negative := bytes.CutPrefix(mantissa, []byte("-"))
	whole, fraction, _ := bytes.Cut(mantissa, []byte("."))
	b = append(append(append(b, '-'), whole...), fraction...)
	digits := bytes.TrimRight(b[1:], "0")
	if len(digits) == 0 {
		return append(b[:0], '0')
	}
	power += int64(len(whole) - len(digits))
	if b = b[:0]; negative {
		b = b[:1]
	}
	b = append(b, bytes.TrimLeft(digits, "0")...)
	return strconv.AppendInt(append(b, 'e'), power, 10)
}

// orderMatters reports whether body means another In when its members are in
// another order, which its fingerprint would not show. That takes a repeated name:
// a struct reads "cents" and "Cents" into one field, though a map keeps both.
func orderMatters[In any](body []byte) bool {
	var d document
	d.reset(body)
	var sent In
	_ = unmarshal(body, &sent)
	for _, backward := range []bool{false, true} {
		var other In
		reordered, _ := d.appendSorted(make([]byte, 0, len(body)), d.next(0), backward)
		if unmarshal(reordered, &other) != nil || !reflect.DeepEqual(&sent, &other) && !sameJSON(&sent, &other) {
			return true
		}
	}
	return false
}

// sameJSON compares values that may hold JSON as it was written, as a RawMessage does.
func sameJSON[T any](a, b *T) bool {
	x, xErr := json.Marshal(a)
	y, yErr := json.Marshal(b)
	if xErr != nil || yErr != nil {
		return false
	}
	xSum, _ := fingerprint(nil, x)
	ySum, _ := fingerprint(nil, y)
	return xSum == ySum
}

// appendSorted appends the value at start as JSON with sorted members, and returns its end.
func (d *document) appendSorted(b []byte, start int, backward bool) (_ []byte, end int) {
	switch d.text[start] {
	case '{':
		b = append(b, '{')
		end, _ = d.object(start, func(members []member) {
			if backward {
				slices.Reverse(members)
			}
			for _, m := range members {
				name, _ := json.Marshal(string(m.name))
				b, _ = d.appendSorted(append(append(b, name...), ':'), m.value, backward)
				b = append(b, ',')
			}
		})
		return append(bytes.TrimSuffix(b, []byte(",")), '}'), end
	case '[':
		b = append(b, '[')
		for end = d.next(start + 1); d.text[end] != ']'; end = d.next(end) {
			b, end = d.appendSorted(b, end, backward)
			b = append(b, ',')
		}
		return append(bytes.TrimSuffix(b, []byte(",")), ']'), end + 1
	}
	end = d.end(start)
	return append(b, d.text[start:end]...), end
}
