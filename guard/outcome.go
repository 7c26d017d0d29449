package guard

import (
	"fmt"
	"strconv"
	"strings"
)

// An Outcome is how a guard finished.
type Outcome int8

// The outcomes of a guard.
const (
	Pending   Outcome = iota // not finished yet
	Succeeded                // by Resume, with a result or a fallback
	Failed                   // by Fail, a refusal or a panic
	TimedOut                 // by its timeout, or by a timeout of its context
	Canceled                 // by Cancel, or by any other end of its context
)

// String returns pending, success, error, timeout or cancelled.
func (o Outcome) String() string {
	names := [...]string{"pending", "success", "error", "timeout", "cancelled"}
	if o < 0 || int(o) >= len(names) {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return names[o]
}

// MarshalText returns the word that String does.
func (o Outcome) MarshalText() ([]byte, error) { return []byte(o.String()), nil }

// UnmarshalText reads a word that String returns, in any letter case.
func (o *Outcome) UnmarshalText(text []byte) error {
	for known := Pending; known <= Canceled; known++ {
		if strings.EqualFold(string(text), known.String()) {
			*o = known
			return nil
		}
	}
	return fmt.Errorf("guard: unknown outcome %q", text)
}
