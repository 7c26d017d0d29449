// Package standin plays the service's dependencies, in memory, with faults on demand.
package standin

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/examples/overview/service"
)

const (
	connections = 4
	queryTime   = 20 * time.Millisecond
	accounts    = 1000

	// Capacity is how many queries a second the database can answer.
	Capacity = connections * int(time.Second/queryTime)
)

// A Bank has the accounts "1" to "1000", and two whose profiles are slow to
// load: "slow" takes half a second, and "stuck" ten seconds.
type Bank struct {
	// Fault, if set, runs at the start of every call, and its error fails the call.
	Fault func() error
	// SlowRewards makes each call of Rewards take a second, whatever its context says.
	SlowRewards atomic.Bool

	db chan struct{}

	mu          sync.Mutex
	ledgers     map[string][]service.Entry // the latest few entries of each account
	appended    int64
	rewards     int // calls in progress
	peakRewards int
}

// New returns a Bank whose ledgers are empty.
func New() *Bank {
	return &Bank{db: make(chan struct{}, connections), ledgers: map[string][]service.Entry{}}
}

// call takes d, and fails for an account that does not exist.
func (b *Bank) call(ctx context.Context, account string, d time.Duration) error {
	if b.Fault != nil {
		if err := b.Fault(); err != nil {
			return err
		}
	}
	// In a synctest bubble, Go 1.26's race detector can crash when several goroutines
	// receive from timers that have already expired.
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if n, _ := strconv.Atoi(account); (n < 1 || n > accounts) && account != "slow" && account != "stuck" {
		return service.ErrNoAccount
	}
	return nil
}

// query waits for one of the database's connections, and holds it for queryTime.
func (b *Bank) query(ctx context.Context, account string) error {
	if err := b.call(ctx, account, 0); err != nil {
		return err
	}
	select {
	case b.db <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	time.Sleep(queryTime)
	<-b.db
	return nil
}

// Profile implements [service.Bank].
func (b *Bank) Profile(ctx context.Context, account string) (service.Profile, error) {
	d := 10 * time.Millisecond
	switch account {
	case "slow":
		d = 500 * time.Millisecond
	case "stuck":
		d = 10 * time.Second
	}
	return service.Profile{Account: account, Currency: "EUR"}, b.call(ctx, account, d)
}

// Transactions implements [service.Bank].
func (b *Bank) Transactions(ctx context.Context, account string) ([]service.Entry, error) {
	err := b.query(ctx, account)
	return b.ledger(account), err
}

func (b *Bank) ledger(account string) []service.Entry {
	b.mu.Lock()
	defer b.mu.Unlock()
	return append([]service.Entry{}, b.ledgers[account]...)
}

// Rewards implements [service.Bank].
func (b *Bank) Rewards(ctx context.Context, account string) (int, error) {
	b.countRewards(1)
	defer b.countRewards(-1)
	if b.SlowRewards.Load() {
		time.Sleep(time.Second)
	}
	return 120, b.call(ctx, account, 5*time.Millisecond)
}

func (b *Bank) countRewards(delta int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.rewards += delta
	b.peakRewards = max(b.peakRewards, b.rewards)
}

// Append implements [service.Bank]. Calls that overlap on one account lose an entry.
func (b *Bank) Append(ctx context.Context, account string, cents int64) (service.Entry, error) {
	ledger := b.ledger(account)
	if err := b.query(ctx, account); err != nil {
		return service.Entry{}, err
	}
	var last service.Entry
	if len(ledger) > 0 {
		last = ledger[len(ledger)-1]
	}
	next := service.Entry{Number: last.Number + 1, Cents: cents, Balance: last.Balance + cents}

	b.mu.Lock()
	defer b.mu.Unlock()
	b.ledgers[account] = append(slices.Delete(ledger, 0, max(0, len(ledger)-2)), next)
	b.appended++
	return next, nil
}

// ArchivePage implements [service.Bank].
func (b *Bank) ArchivePage(ctx context.Context, account string, page int) (int64, error) {
	return int64(page+1) * 100, b.call(ctx, account, 100*time.Millisecond)
}

// Audit returns how many calls of Append succeeded, how many entries the ledgers
// show for them, and the most calls of Rewards that were ever in progress at once.
func (b *Bank) Audit() (appended, entries int64, peakRewards int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, ledger := range b.ledgers {
		entries += ledger[len(ledger)-1].Number
	}
	return b.appended, entries, b.peakRewards
}
