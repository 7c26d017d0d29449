package syncutil_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestBesideASlice(t *testing.T) {
	rng := testkit.Rand(t)
	var l syncutil.List[int]
	var nodes [6]syncutil.Node[int]
	var model []*syncutil.Node[int]
	for range 2000 {
		n := &nodes[rng.IntN(len(nodes))]
		i := slices.Index(model, n)
		require.Equal(t, i >= 0, l.Remove(n))
		if i >= 0 {
			model = slices.Delete(model, i, i+1)
		} else {
			l.PushBack(n)
			model = append(model, n)
			require.Same(t, n, l.Back())
		}
		require.Equal(t, len(model), l.Len())
		at := l.Front()
		for _, want := range model {
			require.Same(t, want, at)
			at = at.Next()
		}
		require.Nil(t, at)
	}
}
