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

// String returns pending, success, error, timeout or cancelled.
func (o Outcome) String() string {
	names := [...]string{"pending", "success", "error", "timeout", "cancelled"}
	if o < 0 || int(o) >= len(names) {
		return "Outcome(" + strconv.Itoa(int(o)) + ")"
	}
	return names[o]
}
