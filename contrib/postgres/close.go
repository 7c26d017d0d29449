package postgres

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/fault"
)

// A process may exit the moment that Close's deadline passes. So Close keeps back
// one part in handOverShare of its time, at most handOverTime, for queueing the
// running jobs again.
const (
	handOverShare = 4
	handOverTime  = time.Second
)

// Close refuses new jobs with [job.ErrClosed] and waits for the ones that this
// process is running. Queued jobs stay for other processes. The pool stays open.
//
// It gives up when ctx is cancelled, or ahead of ctx's deadline by a quarter of
// the time or a second, whichever is less. The error then matches ctx's, and counts
// the running jobs. The last waiting call to give up ends their contexts, and has
// queued them again when it returns. That uses up no attempt. A later call waits
// for functions that are still going.
func (b *Jobs) Close(ctx context.Context) error {
	b.mu.Lock()
	b.closed = true
	b.closers++
	b.mu.Unlock()
	b.stop()

	patience := ctx
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		patience, cancel = context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/handOverShare, handOverTime)))
		defer cancel()
	}
	b.awaitIdle(patience)
	b.mu.Lock()
	b.closers--
	last, runs := b.closers == 0, slices.Collect(maps.Keys(b.runs))
	b.mu.Unlock()

	var failure error
	abandoned := last && len(runs) > 0
	if abandoned {
		b.abandon(fault.Canceled("postgres: the backend was closed"))
		failure = b.handOver(context.WithoutCancel(ctx), runs)
	}
	if b.awaitIdle(ctx) {
		// Every outcome is stored, so nothing is lost if ctx cuts this short.
		select {
		case <-b.stopped:
		case <-ctx.Done():
		}
		if !abandoned {
			return nil
		}
	}
	err := fault.ContextErr(patience)
	if !errors.Is(err, patience.Err()) {
		err = fmt.Errorf("%w: %w", patience.Err(), err)
	}
	return errors.Join(fmt.Errorf("postgres: close gave up with %d unfinished: %w", len(runs), err), failure)
}

// awaitIdle waits until no job runs or ctx ends, and reports whether no job runs.
// The backend is closed, so none starts.
func (b *Jobs) awaitIdle(ctx context.Context) bool {
	b.mu.Lock()
	if len(b.runs) > 0 && b.idle == nil {
		b.idle = make(chan struct{})
	}
	idle := b.idle
	b.mu.Unlock()
	if idle == nil {
		return true
	}
	select {
	case <-idle:
		return true
	case <-ctx.Done():
		return false
	}
}

// handOver queues the jobs of runs again, without waiting for their functions.
func (b *Jobs) handOver(ctx context.Context, runs []*run) error {
	return b.request(ctx, func(ctx context.Context, pool *pgxpool.Pool) error {
		for chunk := range slices.Chunk(runs, requeueBatch) {
			var ids []string
			var riverIDs []int64
			for _, r := range chunk {
				ids, riverIDs = append(ids, r.id), append(riverIDs, r.riverID)
			}
			// A job that has just been put off for a retry keeps its wait.
			if _, err := b.requeue(ctx, pool, false,
				unfinished+` AND coalesce(due_at <= now(), true) AND id = ANY ($1) AND river_id = ANY ($2) FOR UPDATE`, ids, riverIDs); err != nil {
				return fmt.Errorf("postgres: queueing them again failed, so they wait for a rescue: %w", err)
			}
		}
		return nil
	})
}
