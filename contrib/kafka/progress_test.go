package kafka

import (
	"encoding/binary"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/internal/testkit"
)

var (
	orders = topicPartition{"orders", 3}
	sample = progress{
		position: 100, finished: []span{{101, 150}, {152, 300_000}},
		topicID: [topicIDLen]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
		epochs:  []kgo.EpochOffset{{Offset: 100, Epoch: 4}, {Offset: 200, Epoch: 7}},
	}
)

// storedSample is in users' clusters. It must be read for ever.
const storedSample = "ak1:AQIDBAUGBwgJCgsMDQ4PEAIABGQHAhCAAMAMIAAhk0cULlg7nwel7Q"

func TestTheStoredFormat(t *testing.T) {
	assert.Equal(t, storedSample, sample.encode("billing", orders))
	assert.Equal(t, sample, decode("billing", orders, 100, storedSample))
	assert.Empty(t, (&progress{position: 7}).encode("billing", orders))
}

func TestMetadataBelongsToOneCommit(t *testing.T) {
	assert.Empty(t, decode("other", orders, 100, storedSample).finished)
	assert.Empty(t, decode("billing", topicPartition{"other", 3}, 100, storedSample).finished)
	assert.Empty(t, decode("billing", topicPartition{"orders", 4}, 100, storedSample).finished)
	assert.Empty(t, decode("billingo", topicPartition{"rders", 3}, 100, storedSample).finished)
	assert.Equal(t, progress{position: 99}, decode("billing", orders, 99, storedSample))
	for i := range storedSample {
		assert.Empty(t, decode("billing", orders, 100, storedSample[:i]).finished)
		assert.Empty(t, decode("billing", orders, 100, storedSample[:i]+"_"+storedSample[i:]).finished)
		changed := []byte(storedSample)
		changed[i] ^= 1
		assert.Empty(t, decode("billing", orders, 100, string(changed)).finished)
	}
}

// FuzzDecode signs what it is given, since no fuzzer would get past the checksum.
func FuzzDecode(f *testing.F) {
	signed, err := base64URL.DecodeString(strings.TrimPrefix(storedSample, metadataPrefix))
	require.NoError(f, err)
	body := signed[:len(signed)-checksumLen]
	for n := topicIDLen; n <= len(body); n++ {
		f.Add(int64(100), body[:n])
	}
	f.Add(int64(math.MaxInt64-1000), body)
	f.Fuzz(func(t *testing.T, position int64, body []byte) {
		require.Equal(t, position, decode("g", orders, position, string(body)).position)
		signed := binary.BigEndian.AppendUint64(slices.Clone(body), checksum("g", orders, position, body))
		p := decode("g", orders, position, metadataPrefix+base64URL.EncodeToString(signed))
		require.Equal(t, position, p.position)
		at := position - 1
		for _, s := range p.finished {
			require.True(t, at < s.from && s.from < s.to, "%v", p.finished)
			at = s.to
		}
		if again := p.encode("g", orders); len(again) <= maxMetadata {
			require.Equal(t, p, decode("g", orders, position, again))
		}
	})
}

// A log is a partition's records, and which of them have been finished.
type log struct {
	records  []kgo.Record
	finished map[int64]bool
}

var someTopic = [topicIDLen]byte{1}

// fetch adds the records from the window's next offset on, and returns those to handle.
func (l *log) fetch(w *window, n int) (items []*item) {
	w.identify(someTopic, math.MaxInt64)
	i, _ := slices.BinarySearchFunc(l.records, w.next, func(r kgo.Record, offset int64) int { return int(r.Offset - offset) })
	for _, r := range l.records[i:min(i+n, len(l.records))] {
		if it := (&item{record: r, offset: r.Offset}); w.add(it) {
			items = append(items, it)
		}
	}
	return items
}

// reopen returns the window that the next owner gets through a commit.
func reopen(t *testing.T, w *window) *window {
	p, _ := w.progress()
	metadata := p.encode("g", orders)
	require.LessOrEqual(t, len(metadata), maxMetadata)
	next := new(window)
	next.inherit(decode("g", orders, p.position, metadata))
	require.Equal(t, p.finished, next.inherited.finished)
	return next
}

// Owners follow each other, and each finishes a random part of what it may start.
// Every commit must fit, and the next owner must get exactly the unfinished records.
func TestWindowModel(t *testing.T) {
	random, full := testkit.Rand(t), 0
	for _, spread := range []int64{1, 3, 1000, 1 << 30} {
		l := &log{finished: map[int64]bool{}}
		var r kgo.Record
		for range 15_000 {
			if r.Offset += 1 + random.Int64N(spread); random.IntN(1000) == 0 {
				r.LeaderEpoch += 1 + random.Int32N(1<<20)
			}
			l.records = append(l.records, r)
		}
		w := &window{}
		for owners := 0; len(l.finished) < len(l.records); owners++ {
			require.Less(t, owners, 1000, "no progress")
			odds, from := []float64{0.5, 0.5, 0.9, 0.99, 1}[random.IntN(5)], w.next
			items := l.fetch(w, 1+random.IntN(len(l.records)))
			var got, want []int64
			for _, r := range l.records {
				if from <= r.Offset && r.Offset < w.next && !l.finished[r.Offset] {
					want = append(want, r.Offset)
				}
				require.True(t, r.Offset >= from || l.finished[r.Offset], "the position passed an unfinished record")
			}
			var running []*item
			settle := func() {
				for _, it := range running {
					done := random.Float64() < odds
					if w.stop(it, done); done {
						l.finished[it.offset] = true
					}
				}
				running = nil
			}
			for _, it := range items {
				if got = append(got, it.offset); !w.mayStart(it) {
					full++
					continue
				}
				w.start(it)
				if running = append(running, it); random.IntN(200) == 0 {
					settle()
				}
			}
			settle()
			require.True(t, slices.Equal(want, got), "the records to handle are not the unfinished ones")
			w = reopen(t, w)
		}
	}
	assert.Positive(t, full, "the metadata was never full")
}

func TestAnyNumberMayFinishAboveAStuckRecord(t *testing.T) {
	w := &window{topicID: someTopic}
	for offset := range int64(300_000) {
		it := &item{offset: offset}
		if w.add(it); !w.mayStart(it) {
			t.Fatalf("offset %d may not start", offset)
		}
		w.start(it)
		w.stop(it, offset > 0)
	}
	assert.Equal(t, []span{{1, 300_000}}, reopen(t, w).inherited.finished)
}

func TestALogThatWasCutIsNotSkipped(t *testing.T) {
	// Offset 0 is unfinished, and 1 to 5 are finished, under epochs 1 and 3.
	inherited := func() *window {
		w := new(window)
		w.inherit(progress{finished: []span{{1, 6}}, topicID: someTopic, epochs: []kgo.EpochOffset{{Epoch: 1}, {Epoch: 3, Offset: 3}}})
		return w
	}
	for name, test := range map[string]struct {
		epochs []int32
		want   []int64
	}{
		"not cut":                {[]int32{1, 1, 1, 3, 3, 3, 3}, []int64{0, 6}},
		"written again":          {[]int32{1, 1, 1, 3, 4, 4, 4}, []int64{0, 4, 5, 6}},
		"back to an older log":   {[]int32{1, 1, 1, 1, 1, 4, 4}, []int64{0, 3, 4, 5, 6}},
		"different in the midst": {[]int32{1, 1, 2, 3, 3, 3, 3}, []int64{0, 2, 3, 4, 5, 6}},
	} {
		l := new(log)
		for offset, epoch := range test.epochs {
			l.records = append(l.records, kgo.Record{Offset: int64(offset), LeaderEpoch: epoch})
		}
		// An owner in between, which fetched only a part, must not make the rest believable.
		for part := range len(l.records) {
			w := inherited()
			l.fetch(w, part)
			var got []int64
			for _, it := range l.fetch(reopen(t, w), len(l.records)) {
				got = append(got, it.offset)
			}
			assert.Equal(t, test.want, got, "%s, after %d", name, part)
		}
	}

	shorter := inherited()
	shorter.identify(someTopic, 5)
	assert.Empty(t, shorter.inherited.finished)
}
