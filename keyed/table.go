package keyed

import "weak"

const (
	firstBuckets = 16
	// slack is how many keys may come and go without a resize or an allocation.
	slack = 4096
	// keptBuckets is the size below which a table does not shrink. It has room for
	// more than slack: a full executor also has the keys of blocked submitters.
	keptBuckets = 4 * slack
)

// A table finds lanes by key. It is a chained hash table rather than a map,
// because a map never gives back the memory of deleted keys, and would hash a
// new key three times under the lock: to miss, to insert and to delete it.
//
// An empty table lets go of its storage, and takes it back unless a garbage
// collection came first.
type table[K comparable] struct {
	*storage[K] // nil while empty
	last        weak.Pointer[storage[K]]
}

type storage[K comparable] struct {
	buckets []*lane[K] // a power of two, at most half full
	len     int
	spare   *lane[K] // removed lanes, chained for reuse
	spares  int
}

// find returns key's lane, or nil.
func (t *table[K]) find(key K, hash uint64) *lane[K] {
	if t.storage == nil {
		return nil
	}
	l := *t.bucket(hash)
	for l != nil && (l.hash != hash || l.key != key) {
		l = l.chain
	}
	return l
}

// findOrAdd returns key's lane, which is new and empty if it had none.
func (t *table[K]) findOrAdd(key K, hash uint64) *lane[K] {
	if l := t.find(key, hash); l != nil {
		return l
	}
	if t.storage == nil {
		if t.storage = t.last.Value(); t.storage == nil {
			t.storage = &storage[K]{buckets: make([]*lane[K], firstBuckets)}
			t.last = weak.Make(t.storage)
		}
	}
	if t.len++; t.len > len(t.buckets)/2 {
		t.resize(2 * len(t.buckets))
	}
	l := t.spare
	if l == nil {
		l = new(lane[K])
	} else {
		t.spare = l.chain
		t.spares--
	}
	l.key, l.hash = key, hash
	t.link(l)
	return l
}

// remove drops l, which must be empty and must not be used again.
func (t *table[K]) remove(l *lane[K]) {
	at := t.bucket(l.hash)
	for *at != l {
		at = &(*at).chain
	}
	*at = l.chain
	if t.spares < slack {
		var none K
		l.key, l.chain, t.spare = none, t.spare, l
		t.spares++
	}
	if t.len--; t.len == 0 {
		t.storage = nil
	} else if len(t.buckets) > keptBuckets && t.len < len(t.buckets)/8 {
		t.resize(len(t.buckets) / 2)
	}
}

func (s *storage[K]) bucket(hash uint64) **lane[K] {
	return &s.buckets[hash&uint64(len(s.buckets)-1)]
}

func (s *storage[K]) link(l *lane[K]) {
	at := s.bucket(l.hash)
	l.chain, *at = *at, l
}

func (s *storage[K]) resize(n int) {
	old := s.buckets
	s.buckets = make([]*lane[K], n)
	for _, l := range old {
		for l != nil {
			next := l.chain
			s.link(l)
			l = next
		}
	}
}
