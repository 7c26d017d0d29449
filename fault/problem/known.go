package problem

import (
	"fmt"
	"net/http"
)

// Interrupted returns the problem of an accepted job that the server gave up.
func Interrupted() *Problem {
	p := Problem{Status: http.StatusServiceUnavailable, Code: "interrupted", Detail: "The server stopped before the job finished."}
	return p.filled()
}

// TooLarge returns the problem of a request body that is over limit bytes.
func TooLarge(limit int64) *Problem {
	p := Problem{Status: http.StatusRequestEntityTooLarge, Code: "body_too_large", Detail: fmt.Sprintf("The body is over %d bytes.", limit)}
	return p.filled()
}
