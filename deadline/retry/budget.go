package retry

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/internal/mono"
)

const (
	// token is the price of one retry. Whole numbers keep ten tenths equal to one.
	token = 1_000_000
	// quiet is how long a Budget must go unspent to be good for one retry.
	quiet = 10 * time.Second
)

// BudgetConfig configures a [Budget].
type BudgetConfig struct {
	// Name appears in Stats.
	Name string
	// Ratio is the retries that each call earns, at most 1. 0 means 0.1.
	Ratio float64
	// Burst is the most retries that can be saved up. 0 means 10.
	Burst int
}

// A Budget bounds the retries and hedges of all the calls that share it. Keep
// one for each dependency. The zero Budget has the default configuration.
//
// It starts with Burst retries, and each call earns Ratio of another, so an
// outage adds that share to the load and no more. A service with few calls
// would earn too slowly, so the balance is never less than one retry for each
// 10 s since the last. That is a floor and not an income: it adds nothing for
// a service that earns more by its calls.
type Budget struct {
	cfg BudgetConfig

	// debt is how far the balance is below Burst. It is zero while the
	// dependency is healthy, so that calls then write nothing.
	debt atomic.Int64

	mu                sync.Mutex // held to raise debt
	lastSpent         time.Duration
	retries, rejected uint64
}

// Stats is a snapshot of a [Budget].
type Stats struct {
	Name      string
	Available int    // retries that it would allow now
	Retries   uint64 // retries and hedges allowed so far
	Rejected  uint64 // and those denied
}

// NewBudget returns a full Budget. It panics on an impossible setting.
func NewBudget(cfg BudgetConfig) *Budget {
	if !(cfg.Ratio >= 0 && cfg.Ratio <= 1) {
		panic(fmt.Sprintf("retry: BudgetConfig.Ratio must be from 0 to 1, got %v", cfg.Ratio))
	}
	if cfg.Burst < 0 {
		panic(fmt.Sprintf("retry: BudgetConfig.Burst must not be negative, got %d", cfg.Burst))
	}
	return &Budget{cfg: cfg}
}

// Stats returns a snapshot.
func (b *Budget) Stats() Stats {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Stats{Name: b.cfg.Name, Available: b.availableLocked(mono.Now()), Retries: b.retries, Rejected: b.rejected}
}

// earn credits a call whose first attempt ended with err.
func (b *Budget) earn(err error) {
	if b != nil && b.debt.Load() > 0 {
		b.repay(err)
	}
}

func (b *Budget) repay(err error) {
	// A layer below that gave up has earned for this call. Earning again would
	// let each layer add its own share to an outage.
	if gaveUp(err) {
		return
	}
	credit := max(int64(cmp.Or(b.cfg.Ratio, 0.1)*token+0.5), 1)
	for {
		debt := b.debt.Load()
		if b.debt.CompareAndSwap(debt, max(debt-credit, 0)) {
			return
		}
	}
}

// spend reports whether a retry is allowed, and pays for it. A nil Budget allows all.
func (b *Budget) spend() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := mono.Now()
	if b.availableLocked(now) < 1 {
		b.rejected++
		return false
	}
	b.debt.Add(token)
	b.lastSpent = now
	b.retries++
	return true
}

// availableLocked raises the balance to its floor, and returns the whole retries in it.
func (b *Budget) availableLocked(now time.Duration) int {
	burst := int64(cmp.Or(b.cfg.Burst, 10))
	floor := min(max(int64((now-b.lastSpent)/quiet), 0), burst)
	for {
		debt := b.debt.Load()
		balance := burst - (debt+token-1)/token
		if balance >= floor || b.debt.CompareAndSwap(debt, (burst-floor)*token) {
			return int(max(balance, floor))
		}
	}
}
