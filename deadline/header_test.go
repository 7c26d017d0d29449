package deadline

import (
	"math"
	"math/big"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzParseTimeout(f *testing.F) {
	for _, seed := range []string{"", "0n", "5m", "5M", "-1S", "2562047H", "2562048H", "99999999999999999999u", ` "1s", 2H`} {
		f.Add(seed)
	}
	grammar := regexp.MustCompile(`^([0-9]+)([nNuUmSsMHh])$`)
	sizes := map[string]int64{"n": 1, "N": 1, "u": 1e3, "U": 1e3, "m": 1e6, "S": 1e9, "s": 1e9, "M": 60e9, "H": 3600e9, "h": 3600e9}
	f.Fuzz(func(t *testing.T, s string) {
		got, ok := parseTimeout(s)
		match := grammar.FindStringSubmatch(s)
		require.Equal(t, match != nil, ok)
		if ok {
			want, _ := new(big.Int).SetString(match[1], 10)
			if want.Mul(want, big.NewInt(sizes[match[2]])); !want.IsInt64() {
				want.SetInt64(math.MaxInt64)
			}
			require.Equal(t, want.Int64(), int64(got))
		}

		// Whatever stands beside a value, it never lengthens it.
		got, ok = parseTimeouts([]string{s, s + ",1S," + s})
		require.True(t, ok && got >= 0 && got <= time.Second, got)
	})
}

func FuzzFormatTimeout(f *testing.F) {
	for _, seed := range []int64{1, maxCount, maxCount + 1, maxCount*1000 + 1, math.MaxInt64} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, n int64) {
		d := max(time.Duration(n), 0)
		text := formatTimeout(time.Duration(n))
		require.Regexp(t, `^[0-9]{1,8}[numSMH]$`, text)
		got, _ := parseTimeout(text)
		require.GreaterOrEqual(t, got, d)
		require.LessOrEqual(t, got-d, d/99_000)
	})
}
