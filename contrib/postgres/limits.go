package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/job"
)

const (
	// At a limit, a scope that holds less than one part in lightShare of it is
	// still accepted, until the total is over it by one part in reserveShare.
	lightShare, reserveShare = 100, 10

	// countKeeps is how long a count is reused, for each row that it counted. That
	// is some hundred times what counting a row takes, so the database spends about
	// 1% of a core on it however many there are, and small counts are always fresh.
	countKeeps = 20 * time.Microsecond

	// smallCount is a number of rows that a process counts itself, and does not take
	// from another's count that may be a moment old. It keeps small limits close.
	smallCount = 1000

	// maxLooks is how often a small count is taken before a refusal, if inserts
	// overlap it. Counting one of them twice would refuse the last place.
	maxLooks = 4

	// After lookLimit a submission goes by what is known. Behind a pooler, its own
	// transaction may hold the connection that the count is waiting for.
	lookLimit = 2 * time.Second

	// largestScopes is how many scopes are told apart at a limit. Any other holds
	// about a thousandth of it at most.
	largestScopes = 1000

	// reporterTicks is how many rounds of upkeep a kind's reporter may miss.
	reporterTicks = 5
)

// A kind is a registered kind of job, with what this process knows of how many
// there are. No submission counts them or locks a counter. It goes by the last
// count and what this process has admitted since, and only at a limit asks again.
type kind struct {
	name     string
	runner   job.Runner
	counting chan struct{} // holds a token while the database is asked

	// The backend's lock guards the rest.
	stored, queued      gauge
	admitted            int  // submissions that the last count may have missed
	inserting           int  // those that are being inserted
	overlapped          bool // some were during the last count, and may be in it too
	countedAt           time.Time
	oldestWait          time.Duration
	reportsUntil        time.Time
	roomAt, lightRoomAt time.Time // when expiry will have made room under MaxJobs
}

// A gauge is one of a kind's limits, and how much of it is used.
type gauge struct {
	limit, counted int
	rows           string // the SQL condition for the rows that count

	// These are measured only at the limit.
	held       map[string]int // by scope
	measuredAt time.Time
}

func newKind(name string, runner job.Runner, cfg JobsConfig) *kind {
	return &kind{
		name: name, runner: runner, counting: make(chan struct{}, 1),
		stored: gauge{limit: cfg.MaxJobs, rows: unexpired},
		queued: gauge{limit: cfg.MaxQueue, rows: `state = 'queued'`},
	}
}

// excessLocked returns how many jobs must go before there is room, in general and
// for a light scope. There is room if that is not positive.
func (k *kind) excessLocked(g *gauge) (excess, forLight int) {
	excess = g.counted + k.admitted - g.limit + 1
	return excess, max(excess, 0) - g.limit/reserveShare
}

// admit refuses s or counts it in. done must be called once it has been inserted, or not.
func (b *Jobs) admit(ctx context.Context, s *job.Submission) (done func(), err error) {
	if err := fault.ContextErr(ctx); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	k := b.kinds[s.Kind]
	switch {
	case k == nil:
		return nil, fmt.Errorf("postgres: kind %q is not registered", s.Kind)
	case b.closed:
		return nil, &fault.RefusedError{Name: b.cfg.Name, Reason: job.ErrClosed}
	}
	for looks := 1; k.countedAt.IsZero() || k.atLimitLocked(&k.stored) || k.atLimitLocked(&k.queued); looks++ {
		b.mu.Unlock()
		if looks > 1 {
			time.Sleep(firstPause)
		}
		look, cancel := context.WithTimeout(ctx, lookLimit)
		err := b.lookAgain(look, k)
		tooSlow := look.Err() != nil && ctx.Err() == nil
		cancel()
		b.mu.Lock()
		if err != nil && !tooSlow {
			return nil, err
		}
		if err = b.takeShareLocked(k, s.Scope); err == nil {
			break
		}
		if tooSlow || !k.overlapped || k.queued.counted >= smallCount || k.stored.counted >= smallCount || looks == maxLooks {
			return nil, err
		}
	}
	k.admitted++
	k.inserting++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		k.inserting--
	}, nil
}

func (k *kind) atLimitLocked(g *gauge) bool {
	excess, _ := k.excessLocked(g)
	return excess > 0
}

// takeShareLocked refuses a scope that has had its share of a limit that is reached.
func (b *Jobs) takeShareLocked(k *kind, scope string) error {
	excess := func(g *gauge) (n int, light bool) {
		n, forLight := k.excessLocked(g)
		if n > 0 && g.held != nil && g.held[scope] <= (g.limit-1)/lightShare {
			return forLight, true
		}
		return n, false
	}
	refusal := &fault.RefusedError{Name: b.cfg.Name, Reason: job.ErrFull}
	if n, light := excess(&k.stored); n > 0 {
		roomAt := k.roomAt
		if light {
			roomAt = k.lightRoomAt
		}
		refusal.Delay = max(time.Until(roomAt), 0)
		return refusal
	}
	if n, _ := excess(&k.queued); n > 0 {
		// The queue moves by its whole length in the time that its oldest job has waited.
		refusal.Delay = k.oldestWait / time.Duration(max(k.queued.counted, n)) * time.Duration(n)
		return refusal
	}
	for _, g := range []*gauge{&k.stored, &k.queued} {
		if g.held != nil {
			g.held[scope]++
		}
	}
	return nil
}

// lookAgain brings up to date what a decision at one of k's limits depends on.
func (b *Jobs) lookAgain(ctx context.Context, k *kind) error {
	arrived := time.Now()
	select {
	case k.counting <- struct{}{}:
		defer func() { <-k.counting }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Only the holder of the token writes counts and their times, so it may read them.
	rows := k.queued.counted
	if k.stored.counted >= k.stored.limit {
		rows = k.stored.counted
	}
	if arrived.Sub(k.countedAt) > time.Duration(rows)*countKeeps {
		if err := b.recount(ctx, b.requests, k); err != nil {
			return err
		}
	}
	for _, g := range []*gauge{&k.stored, &k.queued} {
		b.mu.Lock()
		due := k.atLimitLocked(g) && (g.held == nil || arrived.Sub(g.measuredAt) > time.Duration(g.counted)*countKeeps)
		b.mu.Unlock()
		if due {
			if err := b.measure(ctx, k, g); err != nil {
				return err
			}
		}
	}
	return nil
}

// recount reads k's figures, and offers this process as their reporter. The count
// of stored jobs is shared through job_count. The caller holds k's token.
func (b *Jobs) recount(ctx context.Context, pool *pgxpool.Pool, k *kind) error {
	b.mu.Lock()
	began, seen := time.Now(), k.admitted-k.inserting // those have committed, or never will
	b.mu.Unlock()

	var stored, queued int
	var oldest time.Duration
	var reports bool
	term := reporterTicks * b.tick
	// Whoever holds the row is counting or deleting, and need not be waited for.
	const ifFree = `kind = (SELECT kind FROM asynckit.job_count WHERE kind = $1 AND %s FOR UPDATE SKIP LOCKED)`
	const countStored = `(SELECT count(*) FROM asynckit.job WHERE kind = $1 AND ` + unfinished + `) +
		(SELECT count(*) FROM asynckit.job WHERE kind = $1 AND expires_at > now())`
	const outOfDate = `counted_at + stored * $2::interval < now()`
	err := atomically(ctx, pool, func(batch *pgx.Batch) {
		batch.Queue(`
			INSERT INTO asynckit.job_count (kind, stored)
			SELECT $1::text, 0 WHERE NOT EXISTS (SELECT FROM asynckit.job_count WHERE kind = $1) ON CONFLICT DO NOTHING`, k.name)
		batch.Queue(`UPDATE asynckit.job_count SET counted_at = now(), stored = `+countStored+` WHERE `+fmt.Sprintf(ifFree, outOfDate),
			k.name, countKeeps)
		batch.Queue(`UPDATE asynckit.job_count SET reporter = $2, reporter_until = now() + $3::interval WHERE `+
			fmt.Sprintf(ifFree, `(reporter = $2 OR reporter_until < now())`), k.name, b.id, term)
		batch.Queue(`
			SELECT CASE WHEN stored < $3 THEN `+countStored+` ELSE stored END, reporter = $2, queue.*
			FROM asynckit.job_count, (
				SELECT count(*), coalesce(now() - min(coalesce(due_at, created_at)), '0') FROM asynckit.job WHERE kind = $1 AND state = 'queued'
			) AS queue
			WHERE kind = $1`, k.name, b.id, smallCount).QueryRow(into(&stored, &reports, &queued, &oldest))
	})
	if err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	k.stored.counted, k.queued.counted, k.oldestWait = stored, queued, max(oldest, 0)
	k.countedAt, k.admitted, k.reportsUntil = began, k.admitted-seen, time.Time{}
	if k.overlapped = k.admitted > 0; reports {
		k.reportsUntil = began.Add(term)
	}
	for _, g := range []*gauge{&k.stored, &k.queued} {
		if began.Sub(g.measuredAt) > time.Duration(g.counted)*countKeeps && !k.atLimitLocked(g) {
			g.held = nil
		}
	}
	return nil
}

// measure finds out who holds a limit that is reached, and when expiry makes room.
// The caller holds k's token.
func (b *Jobs) measure(ctx context.Context, k *kind, g *gauge) error {
	b.mu.Lock()
	began := time.Now()
	excess, forLight := k.excessLocked(g)
	b.mu.Unlock()

	held := map[string]int{}
	var roomIn, lightRoomIn time.Duration
	err := atomically(ctx, b.requests, func(batch *pgx.Batch) {
		batch.Queue(`SELECT scope, count(*) FROM asynckit.job WHERE kind = $1 AND `+g.rows+` GROUP BY scope ORDER BY 2 DESC LIMIT $2`,
			k.name, largestScopes).Query(func(rows pgx.Rows) error {
			var scope []byte
			var n int
			_, err := pgx.ForEachRow(rows, []any{&scope, &n}, func() error { held[string(scope)] = n; return nil })
			return err
		})
		if g == &k.stored {
			// A job that has not finished will be kept for at least the retention.
			const untilExpired = `SELECT coalesce((
				SELECT expires_at - now() FROM asynckit.job WHERE kind = $1 AND expires_at > now() ORDER BY expires_at OFFSET $2 LIMIT 1
			), $3::interval)`
			batch.Queue(untilExpired, k.name, max(excess-1, 0), b.cfg.Retention).QueryRow(into(&roomIn))
			batch.Queue(untilExpired, k.name, max(forLight-1, 0), b.cfg.Retention).QueryRow(into(&lightRoomIn))
		}
	})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if g.held, g.measuredAt = held, began; g == &k.stored {
		k.roomAt, k.lightRoomAt = began.Add(roomIn), began.Add(lightRoomIn)
	}
	return nil
}
