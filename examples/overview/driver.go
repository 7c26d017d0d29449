package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/examples/overview/service"
	"github.com/asynckit/asynckit/examples/overview/standin"
	"github.com/asynckit/asynckit/shutdown"
)

// A driver runs the service on a loopback port, and is its only client.
type driver struct {
	bank    *standin.Bank
	service *service.Service
	stopper *shutdown.Coordinator
	url     string
	client  *http.Client

	responses atomic.Int64 // from the account routes
	deposits  atomic.Int64 // that were acknowledged
}

// maxInFlight bounds the driver's own connections.
const maxInFlight = 3000

func start(bank *standin.Bank, grace time.Duration) (*driver, error) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	d := &driver{
		bank:    bank,
		service: service.New(bank),
		stopper: shutdown.New(shutdown.Config{Grace: grace, Delay: -1, NoSignals: true}),
		url:     "http://" + ln.Addr().String(),
		client:  &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}},
	}
	d.service.Start(d.stopper, ln)
	return d, nil
}

// A tally counts how requests ended. Lost ones got no complete response.
type tally struct{ answered, degraded, refused, failed, lost atomic.Int64 }

func (t *tally) sent() int64 {
	return t.answered.Load() + t.degraded.Load() + t.refused.Load() + t.failed.Load() + t.lost.Load()
}

// A response is what a request got: nothing, if it was lost.
type response struct {
	status   int
	location string
	body     []byte
}

type tenantKey struct{}

// as makes the requests that are sent with the result come from another tenant than "acme".
func as(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func (d *driver) roundTrip(ctx context.Context, method, path, body string) (response, error) {
	r, err := http.NewRequestWithContext(ctx, method, d.url+path, strings.NewReader(body))
	if err != nil {
		return response{}, err
	}
	tenant, _ := ctx.Value(tenantKey{}).(string)
	r.SetBasicAuth(cmp.Or(tenant, "acme"), "")
	resp, err := d.client.Do(r)
	if err != nil {
		return response{}, err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return response{resp.StatusCode, resp.Header.Get("Location"), text}, err
}

// send makes one request, and counts it in t.
func (d *driver) send(ctx context.Context, t *tally, method, path, body string) response {
	resp, err := d.roundTrip(ctx, method, path, body)
	switch {
	case err != nil:
		t.lost.Add(1)
		return response{}
	case resp.status == http.StatusServiceUnavailable:
		t.refused.Add(1)
	case resp.status >= 400:
		t.failed.Add(1)
	case bytes.Contains(resp.body, []byte(`"missing"`)):
		t.degraded.Add(1)
	default:
		t.answered.Add(1)
	}
	if strings.HasPrefix(path, "/accounts/") {
		d.responses.Add(1)
	}
	if resp.status == http.StatusCreated {
		d.deposits.Add(1)
	}
	return resp
}

// offer starts requests at a steady rate, however slowly they are answered, and
// then waits for them.
func offer(ctx context.Context, perSecond int, length time.Duration, request func(i int)) {
	var wg sync.WaitGroup
	defer wg.Wait()
	room := make(chan struct{}, maxInFlight)
	began, gap := time.Now(), time.Second/time.Duration(perSecond)
	for i := 0; ctx.Err() == nil && time.Duration(i)*gap < length; i++ {
		time.Sleep(time.Duration(i)*gap - time.Since(began))
		room <- struct{}{}
		wg.Go(func() {
			request(i)
			<-room
		})
	}
}

// until polls ok, and reports whether it came to hold before ctx ended.
func until(ctx context.Context, every time.Duration, ok func() bool) bool {
	for !ok() {
		if ctx.Err() != nil {
			return false
		}
		time.Sleep(every)
	}
	return true
}

func liveHeap() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc) / (1 << 20)
}

// held counts the permits, tickets and places that the service has not got back.
func held(s service.Stats) int {
	return s.Admission.InFlight + s.Admission.Waiting + s.Rewards.Bulkhead.InUse + s.Rewards.Bulkhead.Waiting + s.Profiles.InFlight +
		s.Accounts.Running + s.Accounts.Queued + s.Reports.Running + s.Reports.Queued
}

// audit checks the books after a shutdown. The service may have answered the
// unseen requests, which the client gave up on.
func (d *driver) audit(unseen int64) error {
	var errs []error
	expect := func(ok bool, format string, args ...any) {
		if !ok {
			errs = append(errs, fmt.Errorf(format, args...))
		}
	}
	s, responses := d.service.Stats(), d.responses.Load()
	appended, entries, peak := d.bank.Audit()
	expect(s.Pending == 0, "%d requests never ended", s.Pending)
	expect(s.Ended >= responses && s.Ended <= responses+unseen, "%d requests ended, and the client had %d responses", s.Ended, responses)
	expect(held(s) == 0, "%d permits were not given back", held(s))
	expect(entries == appended, "%d deposits were written, and the ledgers have %d", appended, entries)
	expect(entries >= d.deposits.Load(), "%d deposits were acknowledged, and the ledgers have %d", d.deposits.Load(), entries)
	expect(peak <= s.Rewards.Bulkhead.Limit, "%d calls got past a bulkhead of %d", peak, s.Rewards.Bulkhead.Limit)
	return errors.Join(errs...)
}
