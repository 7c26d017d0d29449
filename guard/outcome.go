package guard

import "strconv"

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

// String returns the outcome in lower case, such as "timed out".
func (o Outcome) String() string {
	names := [...]string{"pending", "succeeded", "failed", "timed out", "canceled"}
	if o < 0 || int(o) >= len(names) {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return names[o]
}
