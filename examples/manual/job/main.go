// This program is the opening example of docs/job.md.
package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/asynckit/asynckit/future/job"
)

type ReportRequest struct {
	Year int `json:"year"`
}

func main() {
	ctx := context.Background()
	backend := job.NewMemory(job.MemoryConfig{})
	defer backend.Close(ctx)

	reports := job.New(job.Config[ReportRequest]{
		Backend: backend,
		Kind:    "report",
		Scope:   func(*http.Request) string { return "ann" }, // the authenticated caller
	}, func(_ context.Context, j *job.Job[ReportRequest]) (string, error) {
		j.SetProgress(0.5)
		return fmt.Sprint(j.Scope, " in ", j.Input.Year), nil
	})

	// From Go.
	status, err := reports.Submit(ctx, job.Request[ReportRequest]{Scope: "ann", Key: "k1", Input: ReportRequest{Year: 2026}})
	if err == nil {
		status, err = reports.Wait(ctx, "ann", status.ID)
	}
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println(status.State, status.Result) // completed ann in 2026

	// Over HTTP. A service would give mux to its server.
	mux := http.NewServeMux()
	mux.Handle("/reports", reports)
	mux.Handle("/reports/{id}", reports)

	request := httptest.NewRequest(http.MethodPost, "/reports", strings.NewReader(`{"year": 2026}`))
	request.Header.Set("Idempotency-Key", "k1") // the same key, so the same job
	response := httptest.NewRecorder()
	mux.ServeHTTP(response, request)
	fmt.Println(response.Code, response.Header().Get("Location") == "/reports/"+status.ID) // 202 true
}
