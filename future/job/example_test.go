package job_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/job"
)

type ReportRequest struct {
	Year int `json:"year"`
}

type Report struct {
	Title string `json:"title"`
}

// userOf stands for the service's authentication.
func userOf(r *http.Request) string {
	user, _, _ := r.BasicAuth()
	return user
}

// send makes a request as a user, and returns the response.
func send(h http.Handler, user, method, path, key, body string) *httptest.ResponseRecorder {
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	r.SetBasicAuth(user, "")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	return w
}

func Example() {
	backend := job.NewMemory(job.MemoryConfig{})
	reports := job.New(job.Config[ReportRequest]{
		Backend: backend,
		Kind:    "report",
		Scope:   userOf, // nobody else can see, cancel or collide with a user's jobs
	}, func(ctx context.Context, j *job.Job[ReportRequest]) (Report, error) {
		j.SetProgress(0.5)
		return Report{Title: fmt.Sprint(j.Scope, " in ", j.Input.Year)}, nil
	})

	mux := http.NewServeMux()
	mux.Handle("/reports", reports)
	mux.Handle("/reports/{id}", reports)

	accepted := send(mux, "ann", "POST", "/reports", "k1", `{"year": 2026}`)
	location := accepted.Header().Get("Location")
	fmt.Println("submitted:", accepted.Code)

	again := send(mux, "ann", "POST", "/reports", "k1", `{"year":2026}`)
	fmt.Println("same job:", again.Header().Get("Location") == location)
	fmt.Println("other payload:", send(mux, "ann", "POST", "/reports", "k1", `{"year":1999}`).Code)
	fmt.Println("other user:", send(mux, "bob", "GET", location, "", "").Code)

	_ = backend.Close(context.Background()) // waits for the job; a client would poll

	var status job.Status[Report]
	_ = json.NewDecoder(send(mux, "ann", "GET", location, "", "").Body).Decode(&status)
	fmt.Printf("%s: %s\n", status.State, status.Result.Title)
	// Output:
	// submitted: 202
	// same job: true
	// other payload: 422
	// other user: 404
	// completed: ann in 2026
}

// A job takes a value from the path, and bad input is refused before the 202.
func ExampleConfig() {
	backend := job.NewMemory(job.MemoryConfig{})
	defer backend.Close(context.Background())

	statements := job.New(job.Config[ReportRequest]{
		Backend:    backend,
		Kind:       "statement",
		Scope:      userOf,
		RequireKey: true,
		Params: func(r *http.Request) map[string]string {
			return map[string]string{"account": r.PathValue("account")}
		},
		Validate: func(_ *http.Request, in ReportRequest) error {
			if in.Year < 2000 {
				return &job.Problem{Status: 400, Detail: "year must be 2000 or later"}
			}
			return nil
		},
	}, func(ctx context.Context, j *job.Job[ReportRequest]) (Report, error) {
		return Report{Title: j.Params["account"]}, nil
	})

	mux := http.NewServeMux()
	mux.Handle("/accounts/{account}/statements", statements)
	mux.Handle("/accounts/{account}/statements/{id}", statements)

	fmt.Print(send(mux, "ann", "POST", "/accounts/7/statements", "k1", `{"year": 1999}`).Body)
	fmt.Print(send(mux, "ann", "POST", "/accounts/7/statements", "k1", `{"year": 2026,}`).Body)
	fmt.Println(send(mux, "ann", "POST", "/accounts/7/statements", "k1", `{"year": 2026}`).Code)
	fmt.Println(send(mux, "ann", "POST", "/accounts/8/statements", "k1", `{"year": 2026}`).Code)
	// Output:
	// {"title":"Bad Request","status":400,"detail":"year must be 2000 or later"}
	// {"title":"Bad Request","status":400,"detail":"Malformed JSON at line 1, column 15: invalid character '}' looking for beginning of object key string.","code":"invalid_json"}
	// 202
	// 422
}

// Go code starts a job that fails at first, and waits for its result.
func ExampleResource_Submit() {
	ctx := context.Background()
	backend := job.NewMemory(job.MemoryConfig{})
	defer backend.Close(ctx)

	mail := job.New(job.Config[string]{Backend: backend, Kind: "mail", Retry: retry.Policy{Attempts: 3}},
		func(_ context.Context, j *job.Job[string]) (string, error) {
			if j.Attempt == 1 {
				return "", errors.New("connection refused")
			}
			return fmt.Sprint("sent to ", j.Input, " at attempt ", j.Attempt), nil
		})

	status, err := mail.Submit(ctx, job.Request[string]{Key: "welcome-7", Input: "ann@example.com"})
	if err == nil {
		status, err = mail.Wait(ctx, "", status.ID)
	}
	fmt.Println(status.Result, err)
	// Output: sent to ann@example.com at attempt 2 <nil>
}
