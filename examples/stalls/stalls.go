package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"runtime"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future"
)

// A stall is a faulty task, and the profile that shows its fault if a dump
// of the goroutines does not.
type stall struct {
	task    func(*shop, context.Context)
	profile func(io.Writer) (stop func() error, err error)
}

var stalls = map[string]stall{
	"deadlock":   {task: (*shop).buyOrRefund},
	"contention": {task: (*shop).price, profile: profileMutexes},
	"exhausted":  {task: (*shop).ship},
	"timeout":    {task: (*shop).charge},
	"hotloop":    {task: (*shop).approve, profile: profileCPU},
}

// A shop is what the tasks share.
type shop struct {
	turn          atomic.Int64
	stock, ledger *bulkhead.Bulkhead
	prices        sync.Mutex
	bank          net.Listener // takes connections and never answers
	approval      *future.Future[bool]
}

func newShop() (*shop, error) {
	bank, err := net.Listen("tcp", "127.0.0.1:0")
	return &shop{
		stock:    bulkhead.New(bulkhead.Config{Name: "stock", Limit: 1}),
		ledger:   bulkhead.New(bulkhead.Config{Name: "ledger", Limit: 1}),
		bank:     bank,
		approval: future.NewPromise[bool]().Future(),
	}, err
}

// query stands in for a call to a healthy database.
func query(ctx context.Context, takes time.Duration) {
	select {
	case <-time.After(takes):
	case <-ctx.Done():
	}
}

// buyOrRefund deadlocks: the two take the same permits in opposite orders.
func (s *shop) buyOrRefund(ctx context.Context) {
	if s.turn.Add(1)%2 == 0 {
		holdBoth(ctx, s.stock, s.ledger)
	} else {
		holdBoth(ctx, s.ledger, s.stock)
	}
}

func holdBoth(ctx context.Context, first, second *bulkhead.Bulkhead) {
	for _, b := range []*bulkhead.Bulkhead{first, second} {
		permit, err := b.Acquire(ctx)
		if err != nil {
			return
		}
		defer permit.Release()
		query(ctx, 20*time.Millisecond)
	}
}

// price contends: it holds a lock during a query, so the workers take turns.
func (s *shop) price(ctx context.Context) {
	s.prices.Lock()
	defer s.prices.Unlock()
	query(ctx, 20*time.Millisecond)
}

// ship exhausts the pool: nothing is wrong with it, but 200 a second that take
// 50 ms each need 10 workers.
func (*shop) ship(ctx context.Context) {
	query(ctx, 50*time.Millisecond)
}

// charge lacks a timeout: a task's context has no deadline, whatever the
// submitter's had, and neither has the default client.
func (s *shop) charge(ctx context.Context) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+s.bank.Addr().String(), nil)
	if err != nil {
		return
	}
	if resp, err := http.DefaultClient.Do(req); err == nil {
		resp.Body.Close()
	}
}

// approve is a hot loop: it polls a future that it should await.
func (s *shop) approve(ctx context.Context) {
	for ctx.Err() == nil {
		if _, err := s.approval.Result(); err == nil {
			return
		}
	}
}

func profileMutexes(w io.Writer) (stop func() error, err error) {
	before := runtime.SetMutexProfileFraction(1)
	return func() error {
		defer runtime.SetMutexProfileFraction(before)
		return pprof.Lookup("mutex").WriteTo(w, 0)
	}, nil
}

func profileCPU(w io.Writer) (stop func() error, err error) {
	return func() error {
		pprof.StopCPUProfile()
		return nil
	}, pprof.StartCPUProfile(w)
}
