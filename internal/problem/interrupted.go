package problem

import "net/http"

// Interrupted returns the problem of an accepted job that the server gave up.
func Interrupted() *Problem {
	p := Problem{Status: http.StatusServiceUnavailable, Code: "interrupted", Detail: "The server stopped before the job finished."}
	return p.filled()
}
