// Package load has the tutorial's scenarios: the price service, and the clients.
package load

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Patience is how long a client waits for its answer.
const Patience = 2 * time.Second

// A Scenario is some traffic, and the state of the price service during it.
type Scenario struct {
	Name string

	Rate int           // requests a second
	For  time.Duration // how long they keep coming

	Workers   int           // how many calls the price service works on at once
	Takes     time.Duration // how long it takes for each
	FailEvery int           // if positive, one call in so many gets a 503

	// Stop has the service sent SIGTERM once every request has reached the price service.
	Stop bool
}

// The scenarios. In Overload, two workers that take 20 ms can answer 100 calls a second.
var (
	Healthy = Scenario{Name: "All is well", Rate: 100, For: time.Second, Workers: 4, Takes: 20 * time.Millisecond}
	Hang    = Scenario{Name: "The price service hangs", Rate: 100, For: 4 * time.Second, Workers: 4, Takes: time.Hour}
	Flaky   = Scenario{
		Name: "The price service fails one call in 20", Rate: 100, For: 2 * time.Second,
		Workers: 4, Takes: 20 * time.Millisecond, FailEvery: 20,
	}
	Overload = Scenario{Name: "Three times too much traffic", Rate: 300, For: 8 * time.Second, Workers: 2, Takes: 20 * time.Millisecond}
	Deploy   = Scenario{
		Name: "SIGTERM with 20 requests in flight", Rate: 1000, For: 20 * time.Millisecond,
		Workers: 20, Takes: 500 * time.Millisecond, Stop: true,
	}
)

// Requests returns how many requests s sends.
func (s Scenario) Requests() int { return int(s.For * time.Duration(s.Rate) / time.Second) }

// Capacity returns how many calls the price service could answer during s.
func (s Scenario) Capacity() int { return s.Workers * int(s.For/s.Takes) }

// NoAnswer is the status of a request whose client gave up or lost its connection.
const NoAnswer = 0

// A Result holds the time that each request took, by the status that it got.
type Result map[int][]time.Duration

// Median returns the median time of the requests that got status, or 0 if none did.
func (r Result) Median(status int) time.Duration {
	times := slices.Sorted(slices.Values(r[status]))
	if len(times) == 0 {
		return 0
	}
	return times[len(times)/2]
}

// Offer sends the requests of s to url, and waits for them all. Like real users,
// they come at their own pace, however slowly the earlier ones are answered.
func Offer(s Scenario, transport http.RoundTripper, url string) Result {
	client := &http.Client{Transport: transport, Timeout: Patience}
	defer client.CloseIdleConnections()
	var (
		mu       sync.Mutex
		result   = Result{}
		requests sync.WaitGroup
	)
	start := time.Now()
	for i := range s.Requests() {
		time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / time.Duration(s.Rate))))
		requests.Go(func() {
			sent := time.Now()
			status := get(client, url)
			took := time.Since(sent)
			mu.Lock()
			defer mu.Unlock()
			result[status] = append(result[status], took)
		})
	}
	requests.Wait()
	return result
}

func get(client *http.Client, url string) (status int) {
	resp, err := client.Get(url)
	if err != nil {
		return NoAnswer
	}
	defer resp.Body.Close()
	if _, err := io.Copy(io.Discard, resp.Body); err != nil {
		return NoAnswer
	}
	return resp.StatusCode
}
