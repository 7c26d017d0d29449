package deadline

import (
	"math"
	"strconv"
	"strings"
	"time"
)

// The header's value is a whole number of at most eight digits, then a unit.
const (
	timeoutHeader = "Grpc-Timeout"
	maxCount      = 99_999_999
)

// units are in rising order. Senders that change the case are understood,
// except that m is always milliseconds and M always minutes.
var units = [...]struct {
	letter, variant byte
	size            time.Duration
}{
	{'n', 'N', time.Nanosecond},
	{'u', 'U', time.Microsecond},
	{'m', 'm', time.Millisecond},
	{'S', 's', time.Second},
	{'M', 'M', time.Minute},
	{'H', 'h', time.Hour},
}

// parseTimeouts returns the shortest valid timeout on a header's lines.
// Proxies fold repeated lines into one, with commas.
func parseTimeouts(lines []string) (shortest time.Duration, found bool) {
	for _, line := range lines {
		for item := range strings.SplitSeq(line, ",") {
			if d, ok := parseTimeout(strings.Trim(strings.TrimSpace(item), `"`)); ok && (!found || d < shortest) {
				shortest, found = d, true
			}
		}
	}
	return shortest, found
}

// parseTimeout accepts any number of digits, and clamps what would overflow.
func parseTimeout(s string) (time.Duration, bool) {
	if len(s) < 2 {
		return 0, false
	}
	digits, letter := s[:len(s)-1], s[len(s)-1]
	if strings.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' }) {
		return 0, false
	}
	for _, unit := range units {
		if letter != unit.letter && letter != unit.variant {
			continue
		}
		count, err := strconv.ParseInt(digits, 10, 64)
		if err != nil || count > math.MaxInt64/int64(unit.size) {
			return math.MaxInt64, true
		}
		return time.Duration(count) * unit.size, true
	}
	return 0, false
}

// formatTimeout uses the finest unit that fits. It rounds up, so that the
// receiver never gives up while the sender still waits.
func formatTimeout(d time.Duration) string {
	if d <= 0 {
		return "0n"
	}
	i := 0
	for (d-1)/units[i].size >= maxCount {
		i++ // any duration fits in hours
	}
	text := strconv.AppendInt(make([]byte, 0, 16), int64((d-1)/units[i].size+1), 10)
	return string(append(text, units[i].letter))
}
