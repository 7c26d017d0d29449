package keyed

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
)

// Offsets tracks which records of a partition are unfinished, to tell what may
// be committed when they finish out of order. Use a new one for each assignment
// of a partition, so that a straggler from the last cannot move its position.
//
// The zero value is ready. It is safe for concurrent use, and must not be copied.
// Its memory follows [Offsets.Len], not the distance between offsets.
type Offsets struct {
	mu sync.Mutex
	// records rise by offset. Finished ones are marked, and swept out once they
	// are the majority. All before first are finished, and that one is not.
	records    []record
	first      int
	unfinished int
	next       int64 // the highest started offset + 1
	started    bool
}

type record struct {
	offset   int64
	finished bool
}

// sweepFrom is the number of records below which sweeping is not worth its cost.
const sweepFrom = 64

// Start records that work on offset is about to begin. Call it in the order of
// the partition, before submitting the task. Offsets may have gaps, but one that
// is not above the last is an error and changes nothing. So is [math.MaxInt64],
// which has no position after it.
func (o *Offsets) Start(offset int64) error {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.started && offset < o.next {
		return fmt.Errorf("keyed: offsets must rise, got %d after %d", offset, o.next-1)
	}
	if offset == math.MaxInt64 {
		return fmt.Errorf("keyed: offset %d has no position after it", offset)
	}
	o.records = append(o.records, record{offset: offset})
	o.unfinished++
	o.next, o.started = offset+1, true
	return nil
}

// Finish records that offset needs no more work: it succeeded, or went to a dead
// letter. Never defer it, or a failed record is committed and lost. An offset
// that was never started, or is already finished, is ignored.
func (o *Offsets) Finish(offset int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r := o.findLocked(offset)
	if r == nil || r.finished {
		return
	}
	r.finished = true
	o.unfinished--
	for o.first < len(o.records) && o.records[o.first].finished {
		o.first++
	}
	if len(o.records) >= sweepFrom && o.unfinished < len(o.records)/2 {
		o.records = slices.DeleteFunc(o.records, func(r record) bool { return r.finished })
		o.first = 0
		if cap(o.records) > 8*max(o.unfinished, sweepFrom) {
			o.records = append([]record(nil), o.records...)
		}
	}
}

func (o *Offsets) findLocked(offset int64) *record {
	live := o.records[o.first:]
	// With no gap behind it, a record's distance from the end gives its place.
	if back := o.next - offset; back > 0 && back <= int64(len(live)) {
		if r := &live[len(live)-int(back)]; r.offset == offset {
			return r
		}
	}
	i, ok := slices.BinarySearchFunc(live, offset, func(r record, offset int64) int { return cmp.Compare(r.offset, offset) })
	if !ok {
		return nil
	}
	return &live[i]
}

// Position returns the offset to commit, which is where to resume after a crash:
// the lowest unfinished offset or, if there is none, the highest started plus one.
// It never goes back. It reports false until the first Start.
func (o *Offsets) Position() (int64, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.unfinished > 0 {
		return o.records[o.first].offset, true
	}
	return o.next, o.started
}

// Len returns how many offsets are started and unfinished.
func (o *Offsets) Len() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.unfinished
}
