package job

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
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

// Durable backends store a key's digest and its fingerprint, so what goes into
// them must never change: a client's retry may reach a later release.

// keyDigest makes a key unique to its route and caller.
func keyDigest(kind, scope, key string) string {
	return digest(appendText(appendText(appendText(make([]byte, 0, 128), kind), scope), key))
}

func digest(b []byte) string {
	sum := sha256.Sum256(b)
	return string(hex.AppendEncode(make([]byte, 0, 2*sha256.Size), sum[:]))
}

// appendText puts the length first, so that no text runs into its neighbour.
func appendText[T string | []byte](b []byte, s T) []byte {
	return append(append(strconv.AppendInt(b, int64(len(s)), 10), ':'), s...)
}
