package retry

import (
	"cmp"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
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
	available := int(b.balanceLocked(b.debt.Load(), syncutil.Now()) / token)
	return Stats{Name: b.cfg.Name, Available: available, Retries: b.retries, Rejected: b.rejected}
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

// Spend reports whether one more attempt is allowed, and if so pays for it. [Do]
// and [Hedge] call it; call it yourself only for an extra attempt that you start
// in another way. A nil Budget allows all.
func (b *Budget) Spend() bool {
	if b == nil {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	now := syncutil.Now()
	for {
		debt := b.debt.Load()
		balance := b.balanceLocked(debt, now)
		if balance < token {
			b.rejected++
			return false
		}
		if b.debt.CompareAndSwap(debt, b.full()-balance+token) {
			b.lastSpent = now
			b.retries++
			return true
		}
	}
}

// balanceLocked returns the balance that goes with debt, or the floor if that is more.
func (b *Budget) balanceLocked(debt int64, now time.Duration) int64 {
	floor := int64((now-b.lastSpent)/quiet) * token
	return max(b.full()-debt, min(floor, b.full()))
}

// full returns the highest balance. The cap on Burst keeps it from overflowing.
func (b *Budget) full() int64 { return int64(min(cmp.Or(b.cfg.Burst, 10), math.MaxInt32)) * token }
