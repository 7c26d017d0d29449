package list_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/list"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestBesideASlice(t *testing.T) {
	rng := testkit.Rand(t)
	var l list.List[int]
	var nodes [6]list.Node[int]
	var model []*list.Node[int]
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
