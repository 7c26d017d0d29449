package keyed_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/keyed"
)

func position(t *testing.T, o *keyed.Offsets) int64 {
	t.Helper()
	p, ok := o.Position()
	require.True(t, ok)
	return p
}

func TestOffsetsEdges(t *testing.T) {
	var o keyed.Offsets
	o.Finish(0)
	_, ok := o.Position()
	assert.False(t, ok)

	require.NoError(t, o.Start(0))
	assert.EqualError(t, o.Start(0), "keyed: offsets must rise, got 0 after 0")
	assert.Error(t, o.Start(math.MaxInt64))
	require.NoError(t, o.Start(math.MaxInt64-1))
	for _, unknown := range []int64{math.MinInt64, -1, 1, math.MaxInt64 - 2, math.MaxInt64} {
		o.Finish(unknown)
	}
	assert.Equal(t, 2, o.Len())
	o.Finish(math.MaxInt64 - 1)
	assert.Zero(t, position(t, &o))
	o.Finish(0)
	assert.EqualValues(t, int64(math.MaxInt64), position(t, &o))
	assert.Error(t, o.Start(5), "finished offsets count too")
}

func TestOffsetsModel(t *testing.T) {
	rng := testkit.Rand(t)
	for _, gap := range []int64{1, 2, 1 << 40} {
		var o keyed.Offsets
		var unfinished []int64
		last := int64(-1)
		for step := range 10_000 {
			growing := step/1500%2 == 0
			switch op := rng.IntN(10); {
			case step == 0 || op < 2 || op < 7 && growing:
				last += 1 + rng.Int64N(gap)
				require.NoError(t, o.Start(last))
				unfinished = append(unfinished, last)
			default:
				offset := last + 2 - rng.Int64N(20) // maybe unknown, or finished already
				if op < 9 && len(unfinished) > 0 {
					offset = unfinished[rng.IntN(len(unfinished))]
				}
				o.Finish(offset)
				if i, ok := slices.BinarySearch(unfinished, offset); ok {
					unfinished = slices.Delete(unfinished, i, i+1)
				}
			}
			want := last + 1
			if len(unfinished) > 0 {
				want = unfinished[0]
			}
			require.Equal(t, want, position(t, &o))
			require.Equal(t, len(unfinished), o.Len())
		}
	}
}

func TestOffsetsRace(t *testing.T) {
	for range testkit.Rounds {
		var o keyed.Offsets
		require.NoError(t, o.Start(1))
		require.NoError(t, o.Start(2))
		testkit.Race(func() { o.Finish(1) }, func() { o.Finish(1) }, func() { assert.NoError(t, o.Start(3)) })
		require.Equal(t, 2, o.Len())
		require.EqualValues(t, 2, position(t, &o))
	}
}

func TestOffsetsMemoryFollowsLen(t *testing.T) {
	const n = 100_000
	var o keyed.Offsets
	before := testkit.Heap()
	for offset := range int64(n) {
		_ = o.Start(offset)
	}
	require.Equal(t, n, o.Len())
	for offset := range int64(n - 1) {
		o.Finish(offset + 1)
	}
	assert.Less(t, testkit.Heap()-before, int64(128<<10))
	assert.Zero(t, position(t, &o))
}

func TestOffsetsAllocations(t *testing.T) {
	var o keyed.Offsets
	var next int64
	testkit.Allocs(t, 0, func() {
		_ = o.Start(next)
		o.Finish(next - 100)
		next++
	})
}

func BenchmarkOffsets(b *testing.B) {
	var o keyed.Offsets
	for i := range int64(b.N) {
		_ = o.Start(i)
		o.Finish(i - 1000)
	}
}
