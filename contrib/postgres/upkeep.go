package postgres

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"runtime/pprof"
	"slices"
	"sync"
	"time"
)

// keepUp does the periodic work until ctx ends, then shuts the backend down.
// Every process does it, for its own kinds, and needs no leader for it.
func (b *Jobs) keepUp(ctx context.Context) {
	pprof.SetGoroutineLabels(b.labels())
	defer close(b.stopped)

	// Side by side, so that deleting a day's jobs delays no rescue.
	var loops sync.WaitGroup
	serving := map[*kind]bool{}
	loops.Go(func() {
		b.repeat(ctx, b.registered, func(ctx context.Context, k *kind) (err error) {
			if !serving[k] {
				err = b.serve(ctx, k.name)
				serving[k] = err == nil
			}
			return errors.Join(err, b.refresh(ctx, k))
		})
	})
	loops.Go(func() { b.repeat(ctx, nil, b.deleteExpired) })
	loops.Go(func() { b.repeat(ctx, nil, (&rescuer{b: b}).rescue) })
	loops.Wait()

	_ = b.river.Stop(context.Background()) // waits for the runs, and fails only if its context ends
	b.mu.Lock()
	b.retiring = true
	b.mu.Unlock()
	b.borrowers.Wait()
	_ = b.inserts.Close(context.Background())
	_ = b.writer.batches.Close(context.Background())

	// If this fails, another process becomes the reporter a few seconds later.
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_, _ = execute(ctx, b.own, `UPDATE asynckit.job_count SET reporter = '', reporter_until = 'epoch' WHERE reporter = $1`, b.id)
	b.requests.Close()
	b.own.Close()
}

// repeat calls step for each kind, at every tick and every signal on wake, until ctx ends.
func (b *Jobs) repeat(ctx context.Context, wake <-chan struct{}, step func(context.Context, *kind) error) {
	ticker := time.NewTicker(b.tick)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-wake:
		case <-ticker.C:
		}
		b.mu.Lock()
		kinds := slices.Collect(maps.Values(b.kinds))
		b.mu.Unlock()
		var err error
		for _, k := range kinds {
			err = errors.Join(err, step(ctx, k))
		}
		if err != nil && ctx.Err() == nil {
			slog.Error("asynckit: job upkeep failed, and will be tried again", "name", b.cfg.Name, "error", err)
		}
	}
}

// refresh keeps k's figures current, unless a submission is doing so.
func (b *Jobs) refresh(ctx context.Context, k *kind) error {
	select {
	case k.counting <- struct{}{}:
		defer func() { <-k.counting }()
	default:
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	return b.recount(ctx, b.own, k)
}

func (b *Jobs) deleteExpired(ctx context.Context, k *kind) error {
	ctx, cancel := context.WithTimeout(ctx, queryLimit)
	defer cancel()
	_, err := deleteInBatches(ctx, b.own, "asynckit.job", "kind = $1 AND expires_at <= now()", k.name)
	return err
}
