package kafka

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash/crc64"
	"math"
	"math/bits"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// This file is a stored format, described in docs/kafka.md. A change needs a new
// prefix, and the old one must still be read.
const (
	metadataPrefix = "ak1:"
	maxMetadata    = 4096 // the default of the broker's offset.metadata.max.bytes

	topicIDLen  = 16
	checksumLen = 8
	// fixedLen is the most bytes that a value needs apart from its epochs and
	// runs: the topic id, two counts, the shift, a partly filled byte and the checksum.
	fixedLen = topicIDLen + 2*binary.MaxVarintLen16 + 1 + 1 + checksumLen
	// epochLen is the most bytes that one leader epoch needs.
	epochLen = binary.MaxVarintLen64 + binary.MaxVarintLen32
	// maxShift keeps a run's length, and the sum of two, within an int64.
	maxShift = 61
)

var (
	base64URL = base64.RawURLEncoding.Strict()
	crcTable  = crc64.MakeTable(crc64.ECMA)
)

// A span is the offsets from one up to, but not including, another.
type span struct{ from, to int64 }

// A progress is what one commit says about a partition.
type progress struct {
	position int64  // everything below it is finished
	finished []span // so are these: rising, not empty, and not touching each other

	// These say in which log those records were. The epochs are where each
	// leader epoch begins, rising, and the first is at or below the position.
	topicID [topicIDLen]byte
	epochs  []kgo.EpochOffset
}

// end returns the offset after the highest finished one.
func (p *progress) end() int64 {
	if len(p.finished) == 0 {
		return p.position
	}
	return p.finished[len(p.finished)-1].to
}

// fits reports whether any progress can be stored that has at most so many spans
// and epochs within width offsets of its position.
func fits(spans, epochs int, width int64) bool {
	room := int64(base64URL.DecodedLen(maxMetadata-len(metadataPrefix))-fixedLen-epochs*epochLen) * 8
	if width < room {
		return true // a shift of 0 takes one bit an offset
	}
	_, size := bestShift(2*int64(spans), width)
	return size <= room
}

// bestShift returns the Rice parameter for n runs that cover width offsets, and
// the most bits that they take with it.
func bestShift(n, width int64) (shift int, size int64) {
	size = math.MaxInt64
	near := bits.Len64(uint64(width / max(n, 1)))
	for k := max(near-2, 0); k <= min(near, maxShift); k++ {
		if s := n*int64(k+1) + max(width+1-n, 0)>>k; s < size {
			shift, size = k, s
		}
	}
	return shift, size
}

// encode returns the commit's metadata. It is empty if the position says all.
func (p *progress) encode(group string, id topicPartition) string {
	if len(p.finished) == 0 {
		return ""
	}
	b := binary.AppendUvarint(p.topicID[:], uint64(len(p.epochs)))
	at := p.position
	for _, e := range p.epochs {
		from := max(e.Offset, at)
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(from-at)), uint64(e.Epoch))
		at = from
	}

	// Runs of unfinished and of finished offsets alternate. Each is written as its
	// length less one, but for the first, which alone may be empty.
	shift, _ := bestShift(2*int64(len(p.finished)), p.end()-p.position)
	w := bitWriter{bytes: append(binary.AppendUvarint(b, uint64(len(p.finished))), byte(shift))}
	at = p.position - 1
	for _, s := range p.finished {
		w.rice(s.from-at-1, shift)
		w.rice(s.to-s.from-1, shift)
		at = s.to
	}
	b = binary.BigEndian.AppendUint64(w.bytes, checksum(group, id, p.position, w.bytes))
	return metadataPrefix + base64URL.EncodeToString(b)
}

// checksum covers what a value belongs to as well as the value, so that a copy
// under another group, partition or offset does not match.
func checksum(group string, id topicPartition, position int64, body []byte) uint64 {
	owner := fmt.Appendf(nil, "%d:%s%d:%s%d@%d:", len(group), group, len(id.topic), id.topic, id.number, position)
	return crc64.Update(crc64.Checksum(owner, crcTable), crcTable, body)
}

// decode reads a commit. Unless encode wrote the metadata for this very commit,
// the result has only the position.
func decode(group string, id topicPartition, position int64, metadata string) progress {
	alone := progress{position: position}
	text, ours := strings.CutPrefix(metadata, metadataPrefix)
	if !ours || len(metadata) > maxMetadata || position < 0 {
		return alone
	}
	b, err := base64URL.DecodeString(text)
	if err != nil || len(b) < topicIDLen+checksumLen {
		return alone
	}
	body, sum := b[:len(b)-checksumLen], b[len(b)-checksumLen:]
	if binary.BigEndian.Uint64(sum) != checksum(group, id, position, body) {
		return alone
	}

	p := progress{position: position, topicID: [topicIDLen]byte(body)}
	r := bitReader{bytes: body[topicIDLen:]}
	at := position
	for n := r.uvarint(maxMetadata); n > 0 && !r.failed; n-- {
		at += r.uvarint(math.MaxInt64 - at)
		p.epochs = append(p.epochs, kgo.EpochOffset{Offset: at, Epoch: int32(r.uvarint(math.MaxInt32))})
	}
	n, shift := r.uvarint(8*maxMetadata), int(r.uvarint(maxShift))
	for at = position - 1; n > 0 && !r.failed; n-- {
		from := r.advance(at, shift)
		at = r.advance(from, shift)
		p.finished = append(p.finished, span{from, at})
	}
	if r.failed || len(p.finished) == 0 || len(p.epochs) == 0 || p.epochs[0].Offset != position {
		return alone
	}
	return p
}

// A bitWriter appends bits, from each byte's highest to its lowest.
type bitWriter struct {
	bytes []byte
	free  int // bits of the last byte
}

func (w *bitWriter) bit(b int64) {
	if w.free == 0 {
		w.bytes, w.free = append(w.bytes, 0), 8
	}
	w.free--
	w.bytes[len(w.bytes)-1] |= byte(b) << w.free
}

// rice writes n>>shift as so many zeros and a one, and then n's low shift bits.
func (w *bitWriter) rice(n int64, shift int) {
	for range n >> shift {
		w.bit(0)
	}
	w.bit(1)
	for i := shift - 1; i >= 0; i-- {
		w.bit(n >> i & 1)
	}
}

// A bitReader reads whole bytes and then bits. Once failed is set, what it
// returns means nothing.
type bitReader struct {
	bytes  []byte
	used   int // bits of the first byte
	failed bool
}

func (r *bitReader) uvarint(limit int64) int64 {
	v, n := binary.Uvarint(r.bytes)
	if n <= 0 || v > uint64(limit) {
		r.failed = true
		return 0
	}
	r.bytes = r.bytes[n:]
	return int64(v)
}

func (r *bitReader) bit() int64 {
	if len(r.bytes) == 0 {
		r.failed = true
		return 1
	}
	b := r.bytes[0] >> (7 - r.used) & 1
	if r.used++; r.used == 8 {
		r.bytes, r.used = r.bytes[1:], 0
	}
	return int64(b)
}

// advance reads a run that begins at an offset, and returns where it ends.
func (r *bitReader) advance(at int64, shift int) int64 {
	var n int64
	for r.bit() == 0 {
		n++
	}
	r.failed = r.failed || n > math.MaxInt64>>shift
	for range shift {
		n = n<<1 | r.bit()
	}
	r.failed = r.failed || at+n+1 <= at
	return at + n + 1
}
