package deadline_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/asynckit/asynckit/deadline"
)

func loadProfile(context.Context) (string, error) { return "Ada", nil }
func loadRewards(context.Context) (int, error)    { return 0, errors.New("rewards are down") }

func ExampleFanOut() {
	ctx := context.Background()

	f := deadline.NewFanOut(ctx, deadline.Budget{Total: 20 * time.Second, Reserve: time.Second})
	profile := deadline.Required(f, "profile", 0, loadProfile)
	rewards := deadline.Optional(f, "rewards", 5*time.Second, -1, loadRewards)
	warnings, err := f.Wait()
	if err != nil {
		fmt.Println("no answer:", err)
		return
	}
	fmt.Println(profile.Value(), rewards.Value(), warnings)
	// Output: Ada -1 [{rewards rewards are down}]
}

func ExampleCall() {
	ctx := context.Background()
	stuck := make(chan string)
	defer close(stuck)

	_, err := deadline.Call(ctx, "ledger", 10*time.Millisecond, func(context.Context) (string, error) {
		return <-stuck, nil // ignores its context
	})
	fmt.Println(err)
	fmt.Println(errors.Is(err, context.DeadlineExceeded))
	// Output:
	// deadline: "ledger" exceeded its limit of 10ms
	// true
}

func ExampleWithin() {
	ctx, cancel := deadline.Within(context.Background(), "search", time.Millisecond)
	defer cancel()
	<-ctx.Done()
	fmt.Println(context.Cause(ctx))
	// Output: deadline: "search" exceeded its limit of 1ms
}

func ExampleReserve() {
	request, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	work, cancel := deadline.Reserve(request, time.Second)
	defer cancel()

	answerBy, _ := request.Deadline()
	workUntil, _ := work.Deadline()
	fmt.Println(answerBy.Sub(workUntil))
	// Output: 1s
}

func ExampleMiddleware() {
	mux := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		at, _ := r.Context().Deadline()
		fmt.Println("minutes left:", time.Until(at).Round(time.Minute).Minutes())
	})

	handler := deadline.Middleware(10*time.Minute, mux)
	client := &http.Client{Transport: deadline.Transport(nil)}

	server := httptest.NewServer(handler)
	defer server.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if resp, err := client.Do(req); err == nil {
		resp.Body.Close()
	}
	// Output: minutes left: 2
}

// lines is a log that can be waited for.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func ExampleWatchdog() {
	ctx := context.Background()
	log := make(lines, 1)
	logger := slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == "time" || a.Key == "goroutines" {
				return slog.Attr{} // these differ from run to run
			}
			return a
		},
	}))

	dog := deadline.NewWatchdog(deadline.WatchdogConfig{Logger: logger})

	stop := dog.Watch(ctx, "settle batch", 10*time.Millisecond)
	defer stop()

	fmt.Print(<-log) // the work, which overruns
	// Output: level=WARN msg="deadline: watched work overran" name="settle batch" limit=10ms skipped=0
}
