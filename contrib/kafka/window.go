package kafka

import (
	"slices"
	"sort"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A window knows which of a partition's offsets are finished. It lists only the
// unfinished records, so any number may finish above a stuck one at no cost.
//
// It also decides which records may start: only so many that whichever of them
// finish, the commit's metadata can say so.
type window struct {
	first, last *item
	next        int64 // the offset after the last one fetched; -1 until it is known
	end         int64 // the offset after the highest one that is started or finished
	running     int   // the listed items that a worker has

	// An offset that holds no record, or a transaction's marker, does not part
	// two unfinished records. Only a finished record does.
	gaps    int  // the listed items that follow a finished record
	tailGap bool // a finished record follows the last item

	topicID [topicIDLen]byte
	epochs  []kgo.EpochOffset // where each leader epoch begins, up to next

	// inherited is what the last owner finished and this one has not fetched yet.
	inherited progress
}

// position returns the first unfinished offset, or -1 if that is not known.
func (w *window) position() int64 {
	if w.first != nil {
		return w.first.offset
	}
	return w.next
}

// inherit starts from the group's commit.
func (w *window) inherit(p progress) {
	w.next, w.end, w.topicID, w.inherited = p.position, p.end(), p.topicID, p
}

// identify notes which log a fetch came from. What was finished in another
// topic of the same name, or in a longer log, says nothing about this one.
func (w *window) identify(topicID [topicIDLen]byte, highWatermark int64) {
	w.topicID = topicID
	if topicID != w.inherited.topicID || highWatermark < w.inherited.end() {
		w.disinherit()
	}
}

func (w *window) disinherit() {
	w.inherited, w.end = progress{}, min(w.end, w.next)
}

// portable reports whether the log can be told from any other. Old brokers
// give no topic id, and old message formats have no leader epoch.
func (w *window) portable() bool {
	return w.topicID != [topicIDLen]byte{} && !slices.ContainsFunc(w.epochs, func(e kgo.EpochOffset) bool { return e.Epoch < 0 })
}

// add takes the next record of the log, and reports whether it must be handled.
func (w *window) add(it *item) bool {
	epoch := it.record.LeaderEpoch
	if n := len(w.epochs); n == 0 || w.epochs[n-1].Epoch != epoch {
		w.epochs = append(w.epochs, kgo.EpochOffset{Epoch: epoch, Offset: it.offset})
	}
	finished := len(w.inherited.finished) > 0 && w.wasFinished(it.offset, epoch)
	w.next = it.offset + 1
	if it.record.Attrs.IsControl() {
		return false
	}
	if finished {
		w.tailGap = true
		return false
	}
	if w.tailGap {
		it.afterGap, w.tailGap = true, false
		w.gaps++
	}
	if it.prev = w.last; w.last == nil {
		w.first = it
	} else {
		w.last.next = it
	}
	w.last = it
	return true
}

// wasFinished reports whether the last owner finished the record. An offset and
// a leader epoch name one record for ever: if the log was cut and written again,
// the epoch differs, and nothing from there on is believed.
func (w *window) wasFinished(offset int64, epoch int32) bool {
	old := &w.inherited
	for len(old.finished) > 0 && old.finished[0].to <= offset {
		old.finished = old.finished[1:]
	}
	if len(old.finished) == 0 {
		old.epochs = nil
	}
	if len(old.finished) == 0 || offset < old.finished[0].from {
		return false
	}
	if old.epochs = epochsFrom(old.epochs, offset); old.epochs[0].Epoch != epoch {
		w.disinherit()
		return false
	}
	return true
}

// epochsFrom drops the epochs that ended at or below offset.
func epochsFrom(epochs []kgo.EpochOffset, offset int64) []kgo.EpochOffset {
	for len(epochs) > 1 && epochs[1].Offset <= offset {
		epochs = epochs[1:]
	}
	return epochs
}

// epochsBelow drops the epochs that begin at or above offset.
func epochsBelow(epochs []kgo.EpochOffset, offset int64) []kgo.EpochOffset {
	return epochs[:sort.Search(len(epochs), func(i int) bool { return epochs[i].Offset >= offset })]
}

// mayStart reports whether the metadata has room for the item's finishing.
func (w *window) mayStart(it *item) bool {
	// These two only lengthen what is finished before them. So the first
	// unfinished record always starts, and a full window always empties.
	if it == w.first || it.afterGap && it.offset < w.end || it.unlisted {
		return true
	}
	// Each running record may make one more span, and so may this one and the tail.
	spans := w.gaps + len(w.inherited.finished) + w.running + 2
	end := max(w.end, it.offset+1)
	epochs := len(w.epochs)
	if epochs > 1 {
		epochs = len(epochsBelow(epochsFrom(w.epochs, w.first.offset), end))
	}
	return fits(spans, epochs+len(w.inherited.epochs), end-w.first.offset)
}

func (w *window) start(it *item) {
	if !it.unlisted {
		w.running++
		w.end = max(w.end, it.offset+1)
	}
}

// stop notes that a started item has left its worker, finished or not.
func (w *window) stop(it *item, finished bool) {
	if it.unlisted {
		return
	}
	if w.running--; !finished {
		return
	}
	if it.next == nil {
		w.tailGap = true
	} else if !it.next.afterGap {
		it.next.afterGap = true
		w.gaps++
	}
	w.unlist(it)
}

func (w *window) unlist(it *item) {
	if it.afterGap {
		w.gaps--
	}
	if it.prev == nil {
		w.first = it.next
	} else {
		it.prev.next = it.next
	}
	if it.next == nil {
		w.last = it.prev
	} else {
		it.next.prev = it.prev
	}
	it.prev, it.next, it.unlisted = nil, nil, true
}

// rewind forgets all from offset on, because the log goes on from there again.
// No commit will speak for the items that it drops.
func (w *window) rewind(offset int64) {
	for w.last != nil && w.last.offset >= offset {
		if w.last.worker != nil {
			w.running--
		}
		w.tailGap = w.last.afterGap
		w.unlist(w.last)
	}
	w.next, w.epochs = offset, epochsBelow(w.epochs, offset)
	w.disinherit()
}

// expire moves on to the log's start, and returns how many offsets that were
// neither fetched nor finished lie below it.
func (w *window) expire(logStart int64) int64 {
	if w.next < 0 || logStart <= w.next {
		return 0
	}
	n := logStart - w.next
	for _, s := range w.inherited.finished {
		n -= max(min(s.to, logStart)-max(s.from, w.next), 0)
	}
	w.next = logStart
	return n
}

// progress returns what a commit should say now, and the position's leader
// epoch, by which the next owner notices that the log was cut below it.
func (w *window) progress() (p progress, epoch int32) {
	p, epoch = progress{position: w.position(), topicID: w.topicID}, -1
	if w.epochs = epochsFrom(w.epochs, p.position); len(w.epochs) > 0 {
		epoch = w.epochs[0].Epoch
	}
	add := func(from, to int64) {
		switch n := len(p.finished); {
		case from >= to:
		case n > 0 && p.finished[n-1].to == from:
			p.finished[n-1].to = to
		default:
			p.finished = append(p.finished, span{from, to})
		}
	}
	for it := w.first; it != nil && it.offset < w.end; it = it.next {
		if it.next != nil && it.next.afterGap {
			add(it.offset+1, min(it.next.offset, w.end))
		} else if it.next == nil && w.tailGap {
			add(it.offset+1, min(w.next, w.end))
		}
	}
	p.epochs = slices.Clone(w.epochs)

	// What is inherited keeps the epochs under which it was finished.
	for _, s := range w.inherited.finished {
		add(max(s.from, w.next), s.to)
	}
	for _, e := range epochsFrom(w.inherited.epochs, w.next) {
		if n := len(p.epochs); n == 0 || p.epochs[n-1].Epoch != e.Epoch {
			p.epochs = append(p.epochs, kgo.EpochOffset{Epoch: e.Epoch, Offset: max(e.Offset, w.next)})
		}
	}
	p.epochs = epochsBelow(epochsFrom(p.epochs, p.position), p.end())
	return p, epoch
}
