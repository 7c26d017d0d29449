package job

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIdempotencyKey(t *testing.T) {
	longest := strings.Repeat("x", 255)
	for values, want := range map[string]string{
		`k`: `k`, `"k"`: `k`, " \"k\"\t": `k`, "k\n\"k\"": `k`, `K`: `K`, `" a b"`: ` a b`,
		`"a\"\\b"`: `a"\b`, `a"\b`: `a"\b`, `é`: `é`, `"` + longest + `"`: longest,
		``: ``, `""`: ``, `"`: ``, `"k`: ``, `"k"x`: ``, `"k\`: ``, `"\k"`: ``, "k\nl": ``, longest + "x": ``,
	} {
		key, err := idempotencyKey(http.Header{"Idempotency-Key": strings.Split(values, "\n")}, false)
		assert.Equal(t, want, key, values)
		if want == "" {
			assert.ErrorContains(t, err, "400", values)
		}
	}
	_, err := idempotencyKey(nil, true)
	assert.ErrorContains(t, err, "400 Bad Request: This request needs an Idempotency-Key")
}

func TestFingerprint(t *testing.T) {
	// The payloads of a group are the same, and differ from every other group's.
	groups := [][]string{
		{`{"a":1,"b":{"c":[],"d":"é"}}`, "{ \"b\": {\"d\":\"\\u00e9\", \"c\":[ ]},\n\"a\": 1 }"},
		{`1500`, `1500.00`, `1.5e3`, `0.15E+4`, `15000e-1`}, {`-1500`}, {`150`}, {`"1500"`}, {`"15e2"`},
		{`0`, `-0`, `0.0e9`}, {`9007199254740992`}, {`9007199254740993`}, {`1e99999999999999999999`}, {`1e99999999999999999998`},
		{`[1,2]`}, {`[2,1]`}, {`[[1],2]`}, {`[[1,2]]`}, {`["a","b"]`}, {`["ab"]`}, {`{"a":"b"}`}, {`{"a":{"b":1}}`}, {`{"a":{},"b":1}`},
		{`{}`}, {`[]`}, {`null`}, {`"null"`}, {`true`}, {`false`}, {`""`},
	}
	seen := map[string]string{}
	for _, group := range groups {
		want := sumOf(nil, []byte(group[0]))
		assert.Empty(t, seen[want], "has the fingerprint of %s", group[0])
		seen[want] = group[0]
		for _, same := range group {
			assert.Equal(t, want, sumOf(map[string]string{}, []byte(same)), same)
		}
	}
	assert.NotEqual(t, sumOf(map[string]string{"ab": "c"}, []byte(`1`)), sumOf(map[string]string{"a": "bc"}, []byte(`1`)))
	assert.NotEqual(t, keyDigest("k", "ab", "c"), keyDigest("k", "a", "bc"))
}

// Databases hold digests of exactly these texts.
func TestDigestsNeverChange(t *testing.T) {
	assert.Equal(t, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad", digest([]byte("abc")))
	assert.Equal(t, digest([]byte(`6:report3:ann2:k1`)), keyDigest("report", "ann", "k1"))
	assert.Equal(t, digest([]byte(`1:p1:11:q0:|{1:a[#6:-15e-1#1:0truefalsenull]1:b2:é}`)),
		sumOf(map[string]string{"q": "", "p": "1"}, []byte(`{"b":"é","a":[-1.50,0,true,false,null]}`)))
}

func FuzzUnquote(f *testing.F) {
	f.Add(`a"\b`)
	f.Add(`"a\"b"`)
	escape := strings.NewReplacer(`"`, `\"`, `\`, `\\`).Replace
	f.Fuzz(func(t *testing.T, s string) {
		got, ok := unquote(`"` + escape(s) + `"`)
		require.True(t, ok)
		require.Equal(t, s, got)
		if got, ok = unquote(s); ok && got != s {
			require.Equal(t, s, `"`+escape(got)+`"`)
		}
	})
}

func FuzzNormalNumber(f *testing.F) {
	f.Add("-0.01200E+3")
	f.Add("100")
	number := regexp.MustCompile(`^-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?$`)
	f.Fuzz(func(t *testing.T, s string) {
		if !number.MatchString(s) {
			return
		}
		normal := string(appendNormalNumber(nil, []byte(s)))
		require.Regexp(t, `^(0|-?[1-9](\d*[1-9])?e-?\d+)$`, normal) // one spelling for each value
		want, _ := new(big.Rat).SetString(s)
		got, _ := new(big.Rat).SetString(normal)
		require.Zero(t, want.Cmp(got))
	})
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(`{"a":[1e5,"é"]} `))
	f.Add([]byte("{\n\xff"))
	f.Add([]byte(`{"b":{"x":[{"y":"]\\"}]},"a":1,"\u0061":[],"A":{"":-0.10e+2,"":null}}`))
	f.Add([]byte(`["\ud83d\ude00\ud83d\u0041\ude00\ud83d","\"\\\/\b\f\n\r\t",0e99999999999,1E400,true,false]`))
	f.Fuzz(func(t *testing.T, body []byte) {
		var v any
		stored, err := decode(body, &v)
		if err != nil {
			require.Regexp(t, `^400 .*line \d+, column \d+`, err.Error())
			return
		}
		require.True(t, json.Valid(stored))
		rewritten, err := json.MarshalIndent(v, "", " ")
		require.NoError(t, err)
		require.Equal(t, sumOf(nil, stored), sumOf(nil, rewritten))
		require.Equal(t, digest(appendTree([]byte("|"), v)), sumOf(nil, stored))
		require.False(t, orderMatters[any](stored))
	})
}

func sumOf(params map[string]string, body []byte) string {
	sum, _ := fingerprint(params, body)
	return sum
}

// appendTree is the canonical text as version 1 made it, from encoding/json's tree.
func appendTree(b []byte, v any) []byte {
	switch v := v.(type) {
	case map[string]any:
		b = append(b, '{')
		for _, name := range slices.Sorted(maps.Keys(v)) {
			b = appendTree(appendText(b, name), v[name])
		}
		return append(b, '}')
	case []any:
		b = append(b, '[')
		for _, element := range v {
			b = appendTree(b, element)
		}
		return append(b, ']')
	case string:
		return appendText(b, v)
	case json.Number:
		return appendText(append(b, '#'), appendNormalNumber(nil, []byte(v)))
	case bool:
		return strconv.AppendBool(b, v)
	}
	return append(b, "null"...)
}

func TestAFingerprintTakesLittleMemory(t *testing.T) {
	const size, depth = 1 << 20, 9000
	fill := func(open, item, end string) string {
		return open + strings.Repeat(item+",", size/(len(item)+1)) + item + end
	}
	var names []string
	for i := range size / 12 {
		names = append(names, fmt.Sprintf(`"K%d":1`, i))
	}
	for name, body := range map[string]string{
		"numbers": fill("[", "1", "]"), "objects": fill("[", `{"":[]}`, "]"), "escapes": fill("[", `"\n"`, "]"),
		"members": "{" + strings.Join(names, ",") + "}",
		"nested":  fill(strings.Repeat(`{"b":`, depth)+"[", "1", "]"+strings.Repeat(`,"a":1}`, depth)),
	} {
		text := []byte(body)
		require.True(t, json.Valid(text), name)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		sumOf(nil, text)
		runtime.ReadMemStats(&after)
		assert.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(16*size), name) // half of that without the race detector
	}
}
