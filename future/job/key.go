package job

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const maxKey = 255

// idempotencyKey returns the request's key without its quotes, or "" for none.
func idempotencyKey(h http.Header, required bool) (key string, err error) {
	values := h["Idempotency-Key"]
	if len(values) == 0 && required {
		return "", &Problem{Status: http.StatusBadRequest, Code: "idempotency_key_missing", Detail: "This request needs an Idempotency-Key header."}
	}
	for i, value := range values {
		k, ok := unquote(strings.Trim(value, " \t"))
		switch {
		case !ok:
			return "", badKey("is wrongly quoted")
		case k == "":
			return "", badKey("is empty")
		case len(k) > maxKey:
			return "", badKey("is over " + strconv.Itoa(maxKey) + " bytes")
		case i > 0 && k != key:
			return "", badKey("has more than one value")
		}
		key = k
	}
	return key, nil
}

func badKey(why string) error {
	return &Problem{Status: http.StatusBadRequest, Code: "idempotency_key_invalid", Detail: "The Idempotency-Key " + why + "."}
}

// unquote reads a string in double quotes, where a backslash escapes a quote or
// a backslash. Anything that does not start with a quote stands for itself.
func unquote(s string) (string, bool) {
	if !strings.HasPrefix(s, `"`) {
		return s, true
	}
	var text []byte
	for i := 1; i < len(s); i++ {
		switch s[i] {
		case '"':
			return string(text), i == len(s)-1
		case '\\':
			if i++; i == len(s) || s[i] != '"' && s[i] != '\\' {
				return "", false
			}
		}
		text = append(text, s[i])
	}
	return "", false
}

// Durable backends store the two digests below, so what goes into them must
// never change: a client's retry may reach a later release.

// keyDigest makes a key unique to its route and caller.
func keyDigest(kind, scope, key string) string {
	return digest(appendText(appendText(appendText(make([]byte, 0, 128), kind), scope), key))
}

// fingerprint is the same for two payloads that differ only in spacing, the
// order of members, escapes and the spelling of numbers. body is valid JSON.
//
// It is taken from the JSON and not from the decoded input, so that it survives
// a new field in the input's type.
func fingerprint(params map[string]string, body []byte) string {
	b := make([]byte, 0, 256)
	for _, name := range sortedNames(params) {
		b = appendText(appendText(b, name), params[name])
	}
	var v any
	_ = unmarshal(body, &v)
	return digest(appendValue(append(b, '|'), v))
}

func digest(b []byte) string {
	sum := sha256.Sum256(b)
	return hex.EncodeToString(sum[:])
}

// sortedNames allocates at most once, where sorting an iterator does several times.
func sortedNames[V any](members map[string]V) []string {
	names := make([]string, 0, len(members))
	for name := range members {
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

// appendText puts the length first, so that no text runs into its neighbour.
func appendText(b []byte, s string) []byte {
	return append(append(strconv.AppendInt(b, int64(len(s)), 10), ':'), s...)
}

func appendValue(b []byte, v any) []byte {
	switch v := v.(type) {
	case map[string]any:
		b = append(b, '{')
		for _, name := range sortedNames(v) {
			b = appendValue(appendText(b, name), v[name])
		}
		return append(b, '}')
	case []any:
		b = append(b, '[')
		for _, element := range v {
			b = appendValue(b, element)
		}
		return append(b, ']')
	case string:
		return appendText(b, v)
	case json.Number:
		return appendText(append(b, '#'), normalNumber(string(v)))
	case bool:
		return strconv.AppendBool(b, v)
	}
	return append(b, "null"...)
}

// normalNumber spells a JSON number as its significant digits and an exponent:
// 1500, 1500.0 and 1.5e3 are all 15e2. Nothing is rounded.
func normalNumber(n string) string {
	mantissa, exponent, scaled := strings.Cut(strings.ToLower(n), "e")
	var power int64
	if scaled {
		var err error
		if power, err = strconv.ParseInt(exponent, 10, 32); err != nil {
			return n
		}
	}
	sign := ""
	if mantissa[0] == '-' {
		sign, mantissa = "-", mantissa[1:]
	}
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimRight(whole+fraction, "0")
	if digits == "" {
		return "0"
	}
	power += int64(len(whole) - len(digits))
	return sign + strings.TrimLeft(digits, "0") + "e" + strconv.FormatInt(power, 10)
}
