package keyed

const (
	minBuckets = 64
	maxSpare   = 64
)

// A table finds lanes by key. It is a chained hash table rather than a map,
// because a map never gives back the memory of deleted keys, and would hash a
// new key three times under the lock: to miss, to insert and to delete it.
type table[K comparable] struct {
	buckets []*lane[K] // none, or a power of two
	len     int
	spare   *lane[K] // removed lanes, chained for reuse
	spares  int
}

func (t *table[K]) bucket(hash uint64) **lane[K] {
	return &t.buckets[hash&uint64(len(t.buckets)-1)]
}

// find returns key's lane, or nil.
func (t *table[K]) find(key K, hash uint64) *lane[K] {
	if t.len == 0 {
		return nil
	}
	l := *t.bucket(hash)
	for l != nil && (l.hash != hash || l.key != key) {
		l = l.chain
	}
	return l
}

// add returns a new lane for key, which must have none.
func (t *table[K]) add(key K, hash uint64) *lane[K] {
	if t.len == len(t.buckets) {
		t.resize(max(4*t.len, minBuckets))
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
	t.len++
	return l
}

// remove drops l, which must be empty and must not be used again.
func (t *table[K]) remove(l *lane[K]) {
	at := t.bucket(l.hash)
	for *at != l {
		at = &(*at).chain
	}
	*at = l.chain
	t.len--
	if t.spares < maxSpare {
		*l = lane[K]{chain: t.spare}
		t.spare = l
		t.spares++
	}
	if len(t.buckets) > minBuckets && t.len < len(t.buckets)/16 {
		t.resize(len(t.buckets) / 4)
	}
}

func (t *table[K]) link(l *lane[K]) {
	at := t.bucket(l.hash)
	l.chain, *at = *at, l
}

func (t *table[K]) resize(n int) {
	old := t.buckets
	t.buckets = make([]*lane[K], n)
	for _, l := range old {
		for l != nil {
			next := l.chain
			t.link(l)
			l = next
		}
	}
}
