package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/examples/overview/standin"
	"github.com/asynckit/asynckit/internal/testkit"
)

var soak = flag.Duration("soak", 0, "how long TestSoak runs; by default, one short cycle")

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

func TestAuditNoticesALostDeposit(t *testing.T) {
	d, err := start(standin.New(), time.Minute)
	require.NoError(t, err)
	require.Equal(t, http.StatusCreated, d.send(t.Context(), new(tally), http.MethodPost, "/accounts/1/deposits", `{"cents":1}`).status)
	require.NoError(t, d.stopper.Shutdown(t.Context()))
	assert.NoError(t, d.audit(0))

	d.deposits.Add(1)
	d.responses.Add(1)
	assert.EqualError(t, d.audit(0), "1 requests ended, and the client had 2 responses\n2 deposits were acknowledged, and the ledgers have 1")
}

// TestSoak alternates calm and overload, while dependencies panic, hang and fail
// and clients disconnect. Afterwards every count must add up.
func TestSoak(t *testing.T) {
	var mu sync.Mutex
	rng := testkit.Rand(t)
	roll := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return rng.IntN(n)
	}
	var faults atomic.Int64
	over := make(chan struct{})
	bank := standin.New()
	bank.Fault = func() error {
		n := roll(200)
		if n < 5 {
			faults.Add(1)
		}
		switch n {
		case 0:
			panic("injected")
		case 1:
			runtime.Goexit()
		case 2:
			select {
			case <-time.After(time.Duration(roll(2500)) * time.Millisecond):
			case <-over:
			}
		case 3, 4:
			return errors.New("injected")
		}
		return nil
	}
	d, err := start(bank, 2*time.Minute)
	require.NoError(t, err)

	var patient, hasty tally
	request := func(int) {
		ctx, counted := t.Context(), &patient
		if roll(10) == 0 {
			var cancel func()
			ctx, cancel = context.WithTimeout(ctx, time.Duration(roll(40_000))*time.Microsecond)
			defer cancel()
			counted = &hasty
		}
		account := fmt.Sprint("/accounts/", []any{1 + roll(20), "slow", "stuck", "none"}[max(0, roll(200)-196)])
		switch n := roll(100); {
		case n == 0:
			if job := d.send(ctx, counted, http.MethodPost, "/reports", `{"account":"1"}`); job.location != "" {
				d.send(ctx, counted, []string{http.MethodGet, http.MethodDelete}[roll(2)], job.location, "")
			}
		case n < 10:
			d.send(ctx, counted, http.MethodGet, account+"/balance", "")
		case n < 30:
			d.send(ctx, counted, http.MethodPost, account+"/deposits", `{"cents":1}`)
		default:
			d.send(ctx, counted, http.MethodGet, account+"/overview", "")
		}
	}

	length := min(3*time.Second, max(*soak, 300*time.Millisecond))
	var heaps []float64
	for began := time.Now(); len(heaps) == 0 || time.Since(began) < *soak; heaps = append(heaps, liveHeap()) {
		bank.SlowRewards.Store(roll(4) == 0)
		offer(t.Context(), 10*standin.Capacity, length, request)
		offer(t.Context(), standin.Capacity/2, length, request)
		d.client.CloseIdleConnections()
	}
	require.NoError(t, d.stopper.Shutdown(t.Context()))

	for name, c := range map[string]*tally{"patient": &patient, "hasty": &hasty} {
		t.Logf("%s clients: %d sent, %d answered, %d degraded, %d refused, %d failed, %d without a response", name,
			c.sent(), c.answered.Load(), c.degraded.Load(), c.refused.Load(), c.failed.Load(), c.lost.Load())
	}
	t.Logf("%d faults, %d late results, heap in MiB after each cycle: %.1f", faults.Load(), d.service.Stats().Late, heaps)
	assert.NoError(t, d.audit(hasty.lost.Load()))
	assert.Zero(t, patient.lost.Load())
	assert.Positive(t, patient.sent())
	if third := len(heaps) / 3; third >= 3 {
		assert.Less(t, slices.Min(heaps[2*third:]), slices.Min(heaps[third:2*third])+0.5, "the heap grows")
	}
	// An abandoned call holds nothing that the shutdown waits for, so let the hangs end.
	close(over)
}
