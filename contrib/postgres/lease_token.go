package postgres

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
)

// A Token stands for one grant of a [Lease]'s slot.
type Token struct {
	// Number is higher than that of every earlier grant of the lease, though not
	// always by one. With one slot, another system can keep out a former holder
	// by refusing a number below the highest that it has seen.
	Number int64

	call *leaseCall
}

// Check returns [ErrLeaseLost] if the slot has been lost or released, and the
// caller must then roll tx back. After nil, nobody else gets the slot until tx
// ends, so whatever tx commits comes before the work of the next holder.
//
// So that a paused process cannot keep the slot, the server ends tx and its
// connection if tx is then idle for the lease's TTL.
//
// Begin tx inside the function that got the token. At the levels repeatable read
// and serializable, an older transaction cannot see the grant.
func (t Token) Check(ctx context.Context, tx pgx.Tx) error {
	if t.call == nil || !t.call.holds() {
		return ErrLeaseLost
	}
	// The row's expiry is not tested, because tx's snapshot may be too old to show
	// the renewals. While the row exists, the slot is nobody else's. An idle
	// timeout that is shorter already stays.
	cfg := t.call.lease.cfg
	tag, err := tx.Exec(ctx, `
		SELECT set_config('idle_in_transaction_session_timeout', least($3::bigint, nullif(
			1000 * extract(epoch FROM current_setting('idle_in_transaction_session_timeout')::interval), 0)::bigint)::text, true)
		FROM asynckit.lease_grant WHERE name = $1 AND number = $2 FOR KEY SHARE`,
		[]byte(cfg.Name), t.call.number, min(cfg.TTL.Milliseconds(), math.MaxInt32))
	switch {
	case !t.call.holds(), err == nil && tag.RowsAffected() == 0:
		return ErrLeaseLost
	case err != nil:
		return fmt.Errorf("postgres: checking lease %q: %w", cfg.Name, err)
	}
	return nil
}

// renewEvery returns the time between renewals. Several in a row may fail before
// the slot is lost.
func (l *Lease) renewEvery() time.Duration { return l.cfg.TTL / 5 }

// validFor returns how long a slot counts as held, from when the statement that
// renewed it was sent. The database counts the whole TTL, and from a later moment.
// The difference lets the function stop, and covers clocks that run at different rates.
func (l *Lease) validFor() time.Duration { return l.cfg.TTL - l.cfg.TTL/5 }

// grantLocked gives a waiting call its slot.
func (c *leaseCall) grantLocked(number int64, sent time.Time) {
	l := c.lease
	c.number, c.renewed = number, sent
	c.expiry = time.AfterFunc(l.validFor()-time.Since(sent), func() { c.holds() })
	l.running[number] = c
	l.stats.Granted++
	l.stats.WaitTime += time.Since(c.arrived)
	c.answerLocked(nil)
}

func (c *leaseCall) renewLocked(sent time.Time) {
	c.renewed = sent
	c.expiry.Reset(c.lease.validFor() - time.Since(sent))
}

func (c *leaseCall) holds() bool {
	c.lease.mu.Lock()
	defer c.lease.mu.Unlock()
	return c.holdsLocked()
}

// holdsLocked reports whether the call still has its slot, and cancels it if its
// time has run out. It reads the clock itself, because a process that wakes from
// a pause may get here before the timer fires.
func (c *leaseCall) holdsLocked() bool {
	if c.lease.running[c.number] != c {
		return false
	}
	if time.Since(c.renewed) >= c.lease.validFor() {
		c.loseLocked()
	}
	return !c.lost
}

func (c *leaseCall) loseLocked() {
	if !c.lost {
		c.lost = true
		c.lease.stats.Lost++
		c.cancel(ErrLeaseLost)
	}
}
