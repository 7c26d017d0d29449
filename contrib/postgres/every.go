package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/fault"
)

// everyPrefix keeps a task's lease apart from a [Lease] of the same name.
const everyPrefix = "every:"

// Every returns a function that runs fn once an interval, on one of the processes
// that use the same name and database. Give it to a shutdown coordinator's Go
// method. It returns nil once its context has ended and fn has returned, or an
// error if [Migrate] has not run. It waits through an outage of the database.
//
// The first run ever starts at once. The schedule is stored, so a restart neither
// adds a run nor puts one off. Runs that were missed, because no process was up or
// the last run took too long, become one.
//
// A run counts from when it starts. One that fails or panics is logged, and is
// not repeated before the next is due. Nor is one whose process stops.
//
// Each run holds a [Lease] with the default TTL, so runs do not overlap unless a
// process is paused for that long. If the lease is lost, fn's context ends with
// the cause [ErrLeaseLost].
//
// Every panics if pool or fn is nil, name is empty or over 1000 bytes, or interval
// is under a millisecond.
func Every(pool *pgxpool.Pool, name string, interval time.Duration, fn func(context.Context) error) func(context.Context) error {
	const maxName = 1000 // leaves room for everyPrefix
	switch {
	case pool == nil:
		panic("postgres: Every: pool is nil")
	case fn == nil:
		panic("postgres: Every: fn is nil")
	case name == "" || len(name) > maxName:
		panic(fmt.Sprintf("postgres: Every: name must have 1 to %d bytes, got %d", maxName, len(name)))
	case interval < time.Millisecond:
		panic(fmt.Sprintf("postgres: Every: interval must be at least 1ms, got %v", interval))
	}
	return periodicTask{pool: pool, name: name, interval: interval, fn: fn}.serve
}

// A periodicTask holds its lease only to look at the schedule and to run. Were one
// process to lead all the time, its death between runs would delay the next.
type periodicTask struct {
	pool     *pgxpool.Pool
	name     string
	interval time.Duration
	fn       func(context.Context) error
	ttl      time.Duration // zero but in tests
}

func (t periodicTask) serve(ctx context.Context) error {
	lease := NewLease(t.pool, LeaseConfig{Name: everyPrefix + t.name, TTL: t.ttl})
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseWait)
		defer cancel()
		_ = lease.Close(ctx) // it fails only if a call still runs
	}()
	for ctx.Err() == nil {
		var next time.Time
		err := lease.Do(ctx, func(held context.Context, token Token) (err error) {
			var claimed bool
			if claimed, next, err = t.claim(held, lease, token); claimed {
				t.run(held)
			}
			return err
		})
		if errors.Is(err, errLeaseSetup) {
			return fmt.Errorf("postgres: Every %q: %w", t.name, err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Until(next)):
		}
	}
	return nil
}

// claim records the start of a run if one is due, and returns when the next will be.
// It keeps trying while the lease holds: after a lost reply, the run may be this
// process's, and nobody else would make it.
func (t periodicTask) claim(ctx context.Context, lease *Lease, token Token) (claimed bool, next time.Time, err error) {
	conns := shareLeaseConns(t.pool)
	defer conns.release()
	args := func() []any { return []any{[]byte(t.name), token.Number, t.interval} }
	for logged := false; ctx.Err() == nil; logged = true {
		var seconds float64
		// The statement is not cancelled with ctx, which would leave its outcome unknown.
		err = conns.call(context.WithoutCancel(ctx), lease.timeout(), `CALL asynckit.lease_claim($1, $2, $3)`, args, &claimed, &seconds)
		if err == nil || errors.Is(err, errLeaseSetup) {
			// No longer than an interval, so that a wrong clock or row is not slept on once it is mended.
			wait := time.Duration(min(seconds, t.interval.Seconds()) * float64(time.Second))
			return claimed, time.Now().Add(wait), err
		}
		if !logged {
			slog.ErrorContext(ctx, "asynckit: a periodic task cannot read its schedule, and will try again", "name", t.name, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(maxLeaseBackoff):
		}
	}
	return false, time.Time{}, ctx.Err()
}

// run calls the function on a goroutine of its own, so that a Goexit does not end the schedule.
func (t periodicTask) run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() {
		fault.Contain(ctx, "periodic task "+t.name, func() {
			err := t.fn(ctx)
			if errors.Is(context.Cause(ctx), ErrLeaseLost) {
				err = errors.Join(ErrLeaseLost, err)
			} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
				return // it was told to stop
			}
			if err != nil {
				slog.ErrorContext(ctx, "asynckit: a periodic task failed", "name", t.name, "error", err)
			}
		})
	})
	wg.Wait()
}
