package breaker

import (
	"fmt"
	"strconv"
	"strings"
)

// State is what a [Breaker] does with a call.
type State int

// The states of a [Breaker].
const (
	Closed   State = iota // every call runs
	Open                  // every call is refused
	HalfOpen              // a few calls run, as probes
)

// String returns "closed", "open" or "half-open".
func (s State) String() string {
	switch s {
	case Closed:
		return "closed"
	case Open:
		return "open"
	case HalfOpen:
		return "half-open"
	}
	return "State(" + strconv.Itoa(int(s)) + ")"
}

// MarshalText returns the text of [State.String], which is how JSON shows a State.
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the text of [State.String], in either case.
func (s *State) UnmarshalText(text []byte) error {
	for _, state := range [...]State{Closed, Open, HalfOpen} {
		if strings.EqualFold(strings.TrimSpace(string(text)), state.String()) {
			*s = state
			return nil
		}
	}
	return fmt.Errorf("breaker: state %q is not closed, open or half-open", text)
}
