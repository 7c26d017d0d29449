package cases

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	fsbulkhead "github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/asynckit/asynckit/bulkhead/dependency"
)

func init() {
	query := retryJob{ctx: background, callers: 1}.query("dependency/query")
	query.Target = 3
	add(query)
	for name, job := range map[string]retryJob{
		"cancellable": {ctx: cancellable, callers: 1},
		"deadline":    {ctx: withinSeconds, callers: 1},
		"deep":        {ctx: deep, callers: 1},
		"task=1µs":    {ctx: background, callers: 1, task: time.Microsecond},
		"callers=64":  {ctx: background, callers: 64},
	} {
		c := job.query("dependency/query/" + name)
		c.Varied = true
		add(c)
	}

	plain := stubJob{ctx: background, callers: 1, size: 16}
	add(Case{
		Name: "dependency/transport", What: "One GET over a stub, through a retry, a breaker, a timeout and a bulkhead.", Target: 2,
		Ours: plain.roundTrips(dependencyTransport), Peers: []Peer{{"failsafehttp", plain.roundTrips(failsafeTransport)}},
	}, Case{
		Name: "dependency/transport-retry", What: "One GET over a stub. The peer only retries.", Target: 1,
		Ours: plain.roundTrips(dependencyTransport), Peers: []Peer{{"retryablehttp", plain.roundTrips(retryableTransport)}},
	}, Case{
		Name: "dependency/transport-retry/client", What: "One GET over a stub, through each library's client. The peer only retries.", Varied: true,
		Ours: func(b *testing.B) {
			client := &http.Client{Transport: dependencyTransport(plain)}
			plain.run(b, client.Do)
		},
		Peers: []Peer{{"retryablehttp", func(b *testing.B) {
			client := retryableClient(plain)
			plain.run(b, func(r *http.Request) (*http.Response, error) { return client.Do(&retryablehttp.Request{Request: r}) })
		}}},
	})
	for name, job := range map[string]stubJob{
		"cancellable":    {ctx: cancellable, callers: 1, size: 16},
		"callers=64":     {ctx: background, callers: 64, size: 16},
		"download=256KB": {ctx: background, callers: 1, size: 256 << 10},
		"upload=256KB":   {ctx: background, callers: 1, size: 16, upload: 256 << 10},
	} {
		add(Case{
			Name: "dependency/transport/" + name, What: "One request over a stub: " + name + ".", Varied: true,
			Ours:  job.roundTrips(dependencyTransport),
			Peers: []Peer{{"failsafehttp", job.roundTrips(failsafeTransport)}, {"retryablehttp", job.roundTrips(retryableTransport)}},
		})
	}
}

// withinSeconds is a request's context whose deadline is sooner than the default Timeout.
func withinSeconds(b *testing.B) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 9*time.Second)
	b.Cleanup(cancel)
	return ctx
}

// fourPolicies is what a zero dependency.Config does, as far as failsafe-go has it.
func fourPolicies[T any](retries retrypolicy.RetryPolicy[T]) []failsafe.Policy[T] {
	return []failsafe.Policy[T]{
		retries,
		fsbulkhead.NewBuilder[T](1024).WithMaxWaitTime(time.Second).Build(),
		circuitbreaker.NewBuilder[T]().WithFailureThresholdRatio(50, 100).Build(),
		timeout.New[T](10 * time.Second),
	}
}

func (j retryJob) query(name string) Case {
	return Case{
		Name: name, What: "One successful call through a retry, a bulkhead, a breaker and a timeout.",
		Ours: func(b *testing.B) {
			d := dependency.New(dependency.Config{})
			j.run(b, func(ctx context.Context, fn func(context.Context) (int, error)) func() (int, error) {
				return func() (int, error) { return dependency.Query(ctx, d, fn) }
			})
		},
		Peers: []Peer{j.failsafe(func() []failsafe.Policy[int] { return fourPolicies(retrypolicy.NewWithDefaults[int]()) })},
	}
}

// A stubJob is requests to a transport that answers at once. It is that transport, too.
type stubJob struct {
	ctx          func(*testing.B) context.Context
	callers      int
	size, upload int // bytes in the response and in the request
}

var stubBytes = strings.Repeat("x", 256<<10)

// A stubBody is a body that can only be read, as one from a socket is.
type stubBody struct{ text strings.Reader }

func (s *stubBody) Read(p []byte) (int, error) { return s.text.Read(p) }
func (s *stubBody) Close() error               { return nil }

func newStubBody(size int) io.ReadCloser { return &stubBody{*strings.NewReader(stubBytes[:size])} }

func (j stubJob) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Body != nil {
		consume(r.Body, j.upload)
	}
	return &http.Response{StatusCode: http.StatusOK, ContentLength: int64(j.size), Body: newStubBody(j.size), Request: r}, nil
}

// consume reads and closes a body, which must be of that size.
func consume(body io.ReadCloser, size int) {
	n, err := io.Copy(io.Discard, body)
	check(errors.Join(err, body.Close()))
	if n != int64(size) {
		panic("a body was cut short")
	}
}

func (j stubJob) run(b *testing.B, send func(*http.Request) (*http.Response, error)) {
	ctx := j.ctx(b)
	b.ResetTimer()
	spread(b, j.callers, func(_, ops int) {
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://ledger.test/", nil)
		check(err)
		for range ops {
			if j.upload > 0 {
				r.Method, r.Body, r.ContentLength = http.MethodPut, newStubBody(j.upload), int64(j.upload)
			}
			resp, err := send(r) //nolint:bodyclose // consume does
			check(err)
			consume(resp.Body, j.size)
		}
	})
}

func (j stubJob) roundTrips(wrap func(http.RoundTripper) http.RoundTripper) func(*testing.B) {
	return func(b *testing.B) { j.run(b, wrap(j).RoundTrip) }
}

func dependencyTransport(next http.RoundTripper) http.RoundTripper {
	return dependency.New(dependency.Config{}).Transport(next)
}

func failsafeTransport(next http.RoundTripper) http.RoundTripper {
	return failsafehttp.NewRoundTripper(next, fourPolicies(failsafehttp.NewRetryPolicyBuilder().Build())...) //nolint:bodyclose // not a response
}

func retryableTransport(next http.RoundTripper) http.RoundTripper {
	return &retryablehttp.RoundTripper{Client: retryableClient(next)}
}

// retryableClient makes three attempts, as the others do, and logs nothing.
func retryableClient(next http.RoundTripper) *retryablehttp.Client {
	client := retryablehttp.NewClient()
	client.HTTPClient, client.Logger, client.RetryMax = &http.Client{Transport: next}, nil, 2
	return client
}
