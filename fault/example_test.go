package fault_test

import (
	"errors"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// Your own code can refuse a call as asynckit does. Retries then wait for the
// delay, breakers ignore the call, and HTTP handlers answer 503.
func ExampleRefusedError() {
	errQuota := errors.New("over quota")
	err := fmt.Errorf("sending: %w", &fault.RefusedError{Name: "mail", Reason: errQuota, Delay: time.Minute})

	if refused, ok := errors.AsType[*fault.RefusedError](err); ok {
		fmt.Println(refused.Name, "never ran the call; try again in", refused.RetryAfter())
	}
	// Output: mail never ran the call; try again in 1m0s
}
