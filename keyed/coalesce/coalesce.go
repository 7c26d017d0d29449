// Package coalesce turns many concurrent requests into few calls.
//
// A [Flight] makes one call for all who want the same key at the same time.
// A [Loader] gathers lookups of different keys into batches.
//
// Each caller waits under its own context, and harms no other by leaving. The
// work is cancelled when the last of its callers has left. Neither type caches:
// a result goes only to those who were waiting for it.
//
// Callers of one key get the same value. So the key must hold everything that
// the answer depends on, such as the tenant, and a value that contains a pointer,
// slice or map must be treated as read-only.
//
// An idle Flight or Loader holds no goroutine, timer or channel.
package coalesce

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/asynckit/asynckit/fault"
)

// ErrNotFound reports that a [Loader]'s fetch succeeded and left the key out.
var ErrNotFound = errors.New("coalesce: not found")

// The reasons for a refusal. They arrive in a [*RefusedError]: use [errors.Is].
var (
	ErrFull   = errors.New("coalesce: full")
	ErrClosed = errors.New("coalesce: closed")
)

// A RefusedError reports that a caller was turned away, and nothing ran for it.
// It matches [ErrFull] or [ErrClosed], and is never a timeout.
type RefusedError = fault.RefusedError

// A PanicError reports that a function panicked or called [runtime.Goexit].
type PanicError = fault.PanicError

const defaultTimeout = 30 * time.Second

var errCloseGaveUp = fault.Canceled("coalesce: Close gave up waiting")

// describe names a flight or a loader in errors and logs.
func describe(kind, name string) string {
	if name == "" {
		return "coalesce " + kind
	}
	return fmt.Sprintf("coalesce %s %q", kind, name)
}

func setting(field string, n, fallback int) int {
	if n < 0 {
		panic(fmt.Sprintf("coalesce: LoaderConfig.%s must not be negative, got %d", field, n))
	}
	return cmp.Or(n, fallback)
}

// isNaN reports whether key differs from itself, so that a map could neither
// find nor delete it. It panics for a key that no map can hold, such as a slice
// in an interface, which is why it is called before any lock is taken.
func isNaN[K comparable](key K) bool { return key != key } //nolint:gocritic // true for a NaN

// A table is a map that gives back the memory of a burst, which Go's maps keep.
// The zero value is empty.
type table[K comparable, V any] struct {
	m    map[K]V
	peak int
}

// keptSize is the most entries for which an empty table keeps room. Without it,
// every batch of the default size would have to grow a new map.
const keptSize = 2048

// reserve makes an empty table ready for n entries.
func (t *table[K, V]) reserve(n int) {
	if len(t.m) == 0 && n > t.peak {
		t.m, t.peak = make(map[K]V, n), n
	}
}

func (t *table[K, V]) put(key K, v V) {
	t.reserve(1)
	t.m[key] = v
	t.peak = max(t.peak, len(t.m))
}

// remove deletes keys, which must be distinct and all in t.
func (t *table[K, V]) remove(keys ...K) {
	// Clearing costs little for each place in the map, and deleting much more
	// for each key. They break even when about one place in sixteen is used.
	const sparse = 16
	switch all := len(keys) == len(t.m); {
	case all && t.peak > keptSize:
		*t = table[K, V]{}
	case all && len(keys) > 1+t.peak/sparse:
		clear(t.m)
	default:
		for _, key := range keys {
			delete(t.m, key)
		}
	}
}
