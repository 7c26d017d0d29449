package kafka

import (
	"hash/maphash"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// An item is a record from its fetch until it is finished.
type item struct {
	record kgo.Record
	p      *partition

	// These are copies, since producing the record to another topic overwrites its fields.
	offset int64
	key    []byte
	size   int

	hash    uint64 // of the key
	fetched time.Time

	// Guarded by c.mu.
	prev, next *item // in the window
	afterGap   bool  // a finished record lies between prev and it
	unlisted   bool  // it is no longer in the window
	lane       *lane
	behind     *item    // in the lane
	worker     *worker  // nil unless it runs
	failure    *failure // nil unless a call with it has failed
}

// itemOverhead is about the memory that a record takes besides its contents.
const itemOverhead = 300

// newItem copies a record. The client's records point into the whole response to
// a fetch, so a few small ones that wait would keep all of it in memory.
func (c *Consumer) newItem(r *kgo.Record, now time.Time) *item {
	it := &item{record: *r, offset: r.Offset, fetched: now}
	n := len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += len(h.Value)
		it.size += len(h.Key)
	}
	it.size += n
	free := make([]byte, n)
	keep := func(b []byte) []byte {
		if b == nil {
			return nil
		}
		kept := free[:len(b):len(b)]
		free = free[copy(kept, b):]
		return kept
	}
	it.record.Key, it.record.Value = keep(r.Key), keep(r.Value)
	for i := range it.record.Headers {
		it.record.Headers[i].Value = keep(it.record.Headers[i].Value)
	}
	// Two keys whose hashes collided would only take turns.
	it.key, it.hash = it.record.Key, maphash.Bytes(c.seed, r.Key)
	return it
}
