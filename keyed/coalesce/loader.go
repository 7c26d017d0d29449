package coalesce

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/internal/syncutil"
)

// LoaderConfig sets up a [Loader]. The zero value is usable.
type LoaderConfig struct {
	// Name appears in errors, logs, Stats and the fetches' pprof labels.
	Name string
	// MaxBatch is the most keys in one fetch. Zero means 500.
	MaxBatch int
	// InFlight is how many fetches may run at once. Zero means 2.
	InFlight int
	// MaxKeys is how many distinct keys may wait to be sent. Zero means 65,536.
	MaxKeys int
	// Linger is how long a batch that is not full waits for more keys, from its
	// first. Zero or less means no wait: keys gather only while InFlight fetches run.
	Linger time.Duration
	// Timeout limits a fetch, and separately a batch's wait for its turn. Zero
	// means 30 seconds, and a negative one no limit.
	Timeout time.Duration
}

// LoaderStats is a snapshot of a [Loader].
type LoaderStats struct {
	Name        string
	InFlight    int // fetches that have not returned, even those that nobody waits for
	MaxInFlight int // the configured InFlight
	Waiting     int // keys not yet sent
	MaxKeys     int

	// The rest are totals since NewLoader.
	Batches   uint64 // fetches started
	Keys      uint64 // keys sent; divide by Batches for the mean size of a batch
	Shared    uint64 // lookups of a key that was already waiting
	Failed    uint64 // fetches that gave their callers an error or a panic
	TimedOut  uint64 // batches that reached Timeout, running or waiting
	Abandoned uint64 // fetches cancelled because all their callers left
	Rejected  uint64 // calls of Load and LoadMany refused with ErrFull or ErrClosed
}

// A Loader gathers lookups into batches, and fetches each batch with one call.
// It is made by [NewLoader], and is safe for concurrent use.
//
// A lookup joins only a batch whose fetch has not started, so a Load that follows
// a write never gets the result of a read from before that write.
type Loader[K comparable, V any] struct {
	cfg                                     LoaderConfig // with the defaults applied
	fetch                                   func(context.Context, []K) (map[K]V, error)
	what                                    string
	labels                                  context.Context
	errTimeout, errWait, errFull, errClosed error

	mu       syncutil.SpinMutex
	waiting  table[K, place[K, V]]       // every key in queue
	queue    syncutil.List[*batch[K, V]] // batches not yet sent, oldest first
	running  syncutil.List[*batch[K, V]] // also those abandoned or timed out
	starting bool                        // a goroutine is on its way to send the oldest batch
	crowded  bool                        // since the last one started, a caller has found others here
	closed   bool
	closers  syncutil.Closers
	stats    LoaderStats
}

// NewLoader returns an idle loader. It panics if fetch is nil, or cfg.MaxBatch,
// cfg.InFlight or cfg.MaxKeys is negative.
//
// fetch gets distinct keys, in a slice that is its own, and returns the values
// that exist. The callers read the map, so fetch must not change it afterwards.
// Its error, or its panic as a [*PanicError], goes to every caller of the batch.
// Its context has Timeout as its deadline, and none of the callers' values.
func NewLoader[K comparable, V any](cfg LoaderConfig, fetch func(context.Context, []K) (map[K]V, error)) *Loader[K, V] {
	if fetch == nil {
		panic("coalesce: NewLoader: fetch is nil")
	}
	cfg.MaxBatch = setting("MaxBatch", cfg.MaxBatch, 500)
	cfg.InFlight = setting("InFlight", cfg.InFlight, 2)
	cfg.MaxKeys = setting("MaxKeys", cfg.MaxKeys, 65536)
	cfg.Timeout = cmp.Or(cfg.Timeout, defaultTimeout)
	what := describe("loader", cfg.Name)
	return &Loader[K, V]{
		cfg:        cfg,
		fetch:      fetch,
		what:       what,
		labels:     syncutil.Labels("loader", cfg.Name),
		errTimeout: fault.Timeout(fmt.Sprintf("%s: no result after %v", what, cfg.Timeout)),
		errWait:    fault.Timeout(fmt.Sprintf("%s: waited %v for earlier fetches to return", what, cfg.Timeout)),
		errFull:    &RefusedError{Name: cfg.Name, Reason: ErrFull},
		errClosed:  &RefusedError{Name: cfg.Name, Reason: ErrClosed},
		stats:      LoaderStats{Name: cfg.Name, MaxInFlight: cfg.InFlight, MaxKeys: cfg.MaxKeys},
	}
}

// Load returns the value of key, or [ErrNotFound] if the fetch left it out. It
// refuses with [ErrFull] if the key would be one more than MaxKeys.
//
// When ctx ends, Load returns its error at once. If nobody else wants the key and
// it has not been sent, it never is. A fetch is cancelled when all its callers have left.
func (l *Loader[K, V]) Load(ctx context.Context, key K) (v V, err error) {
	if ctx.Err() != nil {
		return v, fault.ContextErr(ctx)
	}
	if isNaN(key) {
		return v, ErrNotFound
	}
	shares, err := l.join([]K{key}, make([]share[K, V], 0, 1))
	if err != nil {
		return v, err
	}
	values, err := l.await(ctx, shares)
	if err != nil {
		return v, err
	}
	v, found := values[key]
	if !found {
		return v, ErrNotFound
	}
	return v, nil
}

// LoadMany is [Loader.Load] for several keys, which may be spread over several
// batches. The map is the caller's own, and lacks the keys that were not found.
// If any of the batches fails the map is nil. A refusal is for all of the keys.
func (l *Loader[K, V]) LoadMany(ctx context.Context, keys []K) (map[K]V, error) {
	if ctx.Err() != nil {
		return nil, fault.ContextErr(ctx)
	}
	if slices.ContainsFunc(keys, isNaN) {
		keys = slices.DeleteFunc(slices.Clone(keys), isNaN)
	}
	shares, err := l.join(keys, nil)
	if err != nil {
		return nil, err
	}
	found := make(map[K]V, min(len(keys), l.cfg.MaxKeys))
	for ; len(shares) > 0; shares = shares[1:] {
		values, err := l.await(ctx, shares)
		if err != nil {
			return nil, err
		}
		for _, key := range shares[0].keys {
			if v, ok := values[key]; ok {
				found[key] = v
			}
		}
	}
	return found, nil
}

// A share is a run of one caller's keys that are in the same batch.
type share[K comparable, V any] struct {
	batch *batch[K, V]
	keys  []K
}

// join puts all of keys in batches or none of them, and appends where they went to shares.
func (l *Loader[K, V]) join(keys []K, shares []share[K, V]) ([]share[K, V], error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		l.stats.Rejected++
		return nil, l.errClosed
	}
	if !l.fitsLocked(keys) {
		l.stats.Rejected++
		return nil, l.errFull
	}
	l.crowded = l.crowded || l.unfinishedLocked() > 0
	l.waiting.reserve(min(len(keys), l.cfg.MaxKeys))
	var last *batch[K, V]
	first := 0
	for i, key := range keys {
		if b := l.addLocked(key, len(keys)-i); b != last {
			shares = append(shares, share[K, V]{batch: b})
			last, first = b, i
		}
		shares[len(shares)-1].keys = keys[first : i+1]
	}
	l.dispatchLocked()
	return shares, nil
}

// fitsLocked reports whether MaxKeys has room for those of keys that are not yet waiting.
func (l *Loader[K, V]) fitsLocked(keys []K) bool {
	room := l.cfg.MaxKeys - len(l.waiting.m)
	if len(keys) <= room {
		return true
	}
	added := make(map[K]struct{})
	for _, key := range keys {
		if _, waiting := l.waiting.m[key]; !waiting {
			if added[key] = struct{}{}; len(added) > room {
				return false
			}
		}
	}
	return true
}

// await returns what was fetched for the first of shares. If there is an error
// instead, the caller has left all of them.
func (l *Loader[K, V]) await(ctx context.Context, shares []share[K, V]) (map[K]V, error) {
	b := shares[0].batch
	err := b.wait(ctx)
	if err == nil {
		if err = b.err; err == nil {
			return b.result, nil
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range shares {
		l.leaveLocked(s.batch, s.keys)
	}
	return nil, err
}

// Stats returns a snapshot of l.
func (l *Loader[K, V]) Stats() LoaderStats {
	l.mu.Lock()
	defer l.mu.Unlock()
	stats := l.stats
	stats.InFlight, stats.Waiting = l.running.Len(), len(l.waiting.m)
	return stats
}

// Close refuses new callers with [ErrClosed], and sends the waiting keys without
// lingering. It waits until every fetch has returned, even one that nobody waits
// for. If ctx ends first, the error matches ctx's. When the last waiting Close gives
// up, the fetches are cancelled, and all remaining callers get a cancellation.
func (l *Loader[K, V]) Close(ctx context.Context) error {
	l.mu.Lock()
	l.closed = true
	if newest := l.queue.Back(); newest != nil {
		l.readyLocked(newest.Value)
		l.dispatchLocked()
	}
	l.mu.Unlock()

	last, err := l.closers.Wait(ctx, &l.mu, l.what, l.unfinishedLocked)
	if last {
		l.mu.Lock()
		defer l.mu.Unlock()
		for l.queue.Len() > 0 {
			l.abortLocked(l.queue.Front().Value, errCloseGaveUp, context.Canceled)
		}
		for n := l.running.Front(); n != nil; n = n.Next() {
			if !n.Value.endedLocked() {
				l.abortLocked(n.Value, errCloseGaveUp, context.Canceled)
			}
		}
	}
	return err
}

func (l *Loader[K, V]) unfinishedLocked() int { return l.queue.Len() + l.running.Len() }
