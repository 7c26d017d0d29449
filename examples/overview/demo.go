package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/asynckit/asynckit/examples/overview/standin"
)

// A show is a run of the demo.
type show struct {
	*driver
	out     io.Writer
	names   []string
	tallies []*tally
}

// row starts a line of the final table.
func (s *show) row(name string) *tally {
	s.names, s.tallies = append(s.names, name), append(s.tallies, new(tally))
	return s.tallies[len(s.tallies)-1]
}

func (s *show) say(format string, args ...any) { fmt.Fprintf(s.out, format+"\n", args...) }

func overviewOf(i int) string { return fmt.Sprintf("/accounts/%d/overview", 1+i%1000) }

// demo runs the phases, which take about ten seconds and at most fifteen.
func demo(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), 14*time.Second)
	defer cancel()
	goroutines := runtime.NumGoroutine()
	d, err := start(standin.New(), 10*time.Second)
	if err != nil {
		return err
	}
	s := &show{driver: d, out: out}
	s.healthy(ctx)
	s.ordering(ctx)
	reportErr := s.report(ctx)
	s.overload(ctx)
	s.slowRewards(ctx)
	stopErr := s.shutdown(ctx)

	d.client.CloseIdleConnections()
	settle, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	until(settle, time.Millisecond, func() bool { return runtime.NumGoroutine() <= goroutines })
	left := max(0, runtime.NumGoroutine()-goroutines)

	lost := s.table()
	s.say("\npermits held: %d\ngoroutines left: %d", held(d.service.Stats()), left)
	err = errors.Join(reportErr, stopErr, d.audit(lost))
	if lost > 0 || left > 0 {
		err = errors.Join(err, fmt.Errorf("%d requests lost, %d goroutines left", lost, left))
	}
	return err
}

func (s *show) healthy(ctx context.Context) {
	s.say("1. Healthy: each overview fans out to three dependencies.")
	t := s.row("healthy")
	offer(ctx, standin.Capacity/2, 500*time.Millisecond, func(i int) { s.send(ctx, t, http.MethodGet, overviewOf(i), "") })
}

func (s *show) ordering(ctx context.Context) {
	s.say("2. Ordering: racing deposits to four accounts, whose ledgers have no lock.")
	t := s.row("ordering")
	offer(ctx, 10_000, 6*time.Millisecond, func(i int) {
		s.send(ctx, t, http.MethodPost, fmt.Sprintf("/accounts/%d/deposits", 1+i%4), `{"cents": 100}`)
	})
	_, entries, _ := s.bank.Audit()
	s.say("   %d acknowledged, %d in the ledgers", s.deposits.Load(), entries)
}

func (s *show) submitReport(ctx context.Context, t *tally) response {
	return s.send(ctx, t, http.MethodPost, "/reports", `{"account": "1"}`)
}

func (s *show) report(ctx context.Context) error {
	s.say("3. A job: a report is accepted, then polled.")
	t := s.row("report job")
	accepted := s.submitReport(ctx, t)
	if !until(ctx, 150*time.Millisecond, func() bool {
		return bytes.Contains(s.send(ctx, t, http.MethodGet, accepted.location, "").body, []byte(`"completed"`))
	}) {
		return errors.New("the report never completed")
	}
	s.say("   %d, and completed after %d polls", accepted.status, t.sent()-1)
	return nil
}

func (s *show) overload(ctx context.Context) {
	const rate, samples, every = 10 * standin.Capacity, 8, 500 * time.Millisecond
	s.say("4. Overload: %d requests a second at a database that can answer %d.", rate, standin.Capacity)
	s.say("   One in 20 is critical, and one in 50 comes from a quiet tenant.")
	noisy, quiet, critical := s.row("overload, noisy"), s.row("overload, quiet"), s.row("overload, critical")
	var pending, heap strings.Builder
	var wg sync.WaitGroup
	wg.Go(func() {
		tick := time.Tick(every)
		for i := 0; i < samples && ctx.Err() == nil; i++ {
			<-tick
			fmt.Fprintf(&pending, "%6d", s.service.Stats().Pending)
			fmt.Fprintf(&heap, "%6.0f", liveHeap())
		}
	})
	offer(ctx, rate, samples*every+every/5, func(i int) {
		switch {
		case i%20 == 0:
			s.send(ctx, critical, http.MethodGet, "/accounts/1/balance", "")
		case i%50 == 1:
			s.send(as(ctx, "quiet"), quiet, http.MethodGet, overviewOf(i), "")
		default:
			s.send(ctx, noisy, http.MethodGet, overviewOf(i), "")
		}
	})
	wg.Wait()
	s.say("   %d requests shared another's call for a profile", s.service.Stats().Profiles.Shared)
	s.say("   pending, every %v: %s\n   heap in MiB:          %s", every, &pending, &heap)
}

func (s *show) slowRewards(ctx context.Context) {
	s.say("5. A slow optional dependency: rewards takes a second and ignores its context.")
	t := s.row("slow rewards")
	s.bank.SlowRewards.Store(true)
	defer s.bank.SlowRewards.Store(false)
	offer(ctx, standin.Capacity/4, time.Second, func(i int) { s.send(ctx, t, http.MethodGet, overviewOf(i), "") })
	_, _, peak := s.bank.Audit()
	s.say("   at most %d calls were inside it; its bulkhead allows %d", peak, s.service.Stats().Rewards.Bulkhead.Limit)
}

func (s *show) shutdown(ctx context.Context) error {
	const requests = 8
	s.say("6. Shutdown, with %d slow requests and a report in flight.", requests)
	t, before := s.row("shutdown"), s.service.Stats()
	s.submitReport(ctx, t)
	var wg sync.WaitGroup
	defer wg.Wait()
	for range requests {
		wg.Go(func() { s.send(ctx, t, http.MethodGet, "/accounts/slow/balance", "") })
	}
	until(ctx, time.Millisecond, func() bool {
		now := s.service.Stats()
		return now.Pending+now.Ended >= before.Pending+before.Ended+requests
	})

	stop, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if err := s.stopper.Shutdown(stop); err != nil {
		return err
	}
	if s.service.Stats().Reports.Completed != before.Reports.Completed+1 {
		return errors.New("the shutdown lost the report")
	}
	return nil
}

// table prints the tallies, and returns how many requests were lost.
func (s *show) table() (lost int64) {
	w := tabwriter.NewWriter(s.out, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer w.Flush()
	fmt.Fprintf(w, "\n%-20s\tsent\tanswered\tdegraded\trefused\tfailed\tlost\t\n", "")
	for i, t := range s.tallies {
		fmt.Fprintf(w, "%-20s\t%d\t%d\t%d\t%d\t%d\t%d\t\n", s.names[i],
			t.sent(), t.answered.Load(), t.degraded.Load(), t.refused.Load(), t.failed.Load(), t.lost.Load())
		lost += t.lost.Load()
	}
	return lost
}
