package mdc_test

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"testing"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/testkit"
	"github.com/asynckit/asynckit/mdc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func show(ctx context.Context) string { return fmt.Sprint(mdc.Attrs(ctx)) }

func TestWith(t *testing.T) {
	for want, args := range map[string][]any{
		"[]":                nil,
		"[a=1 b=2]":         {"a", 1, slog.Int("b", 2)},
		"[a=3 b=2]":         {"a", 1, "b", 2, "a", 3},
		"[a=1 !BADKEY=odd]": {"a", 1, "odd"},
		"[a=2 b=3]":         {"a", 1, slog.Group("", "a", 2, "b", 3)},
		"[g=[a=1]]":         {slog.Attr{}, slog.Group("g", "a", 1), slog.Group("empty")},
		"[=1]":              {"", 1},
	} {
		assert.Equal(t, want, show(mdc.With(t.Context(), args...)))
	}
}

func TestAttrsIsASnapshot(t *testing.T) {
	ctx := mdc.With(t.Context(), "a", 1, "b", 2)
	attrs := mdc.Attrs(ctx)
	assert.Equal(t, "[a=1 b=2]", show(mdc.With(t.Context(), attrs[0], attrs[1])))
	attrs[0] = slog.Int("a", 9)
	assert.Equal(t, "[a=1 b=2]", show(ctx))
}

func TestCopyTakesFieldsOnly(t *testing.T) {
	type key struct{}
	big := new([64]byte)
	ref := weak.Make(big)
	src, cancel := context.WithCancel(context.WithValue(mdc.With(context.Background(), "a", 1, "b", 1), key{}, big))
	cancel()
	dst, stop := context.WithCancel(mdc.With(t.Context(), "b", 2, "c", 2))

	ctx := mdc.Copy(dst, src)
	assert.Equal(t, "[b=1 c=2 a=1]", show(ctx))
	assert.NoError(t, ctx.Err())
	assert.Nil(t, ctx.Value(key{}))
	assert.True(t, testkit.Collected(ref))
	stop()
	assert.ErrorIs(t, ctx.Err(), context.Canceled)
}

func TestSiblingsNeverShare(t *testing.T) {
	for range testkit.Rounds {
		parent := mdc.Without(mdc.With(t.Context(), "a", 0, "spare", 0), "spare")
		var left, right context.Context
		testkit.Race(
			func() { left = mdc.With(parent, "left", 1, "a", 1) },
			func() { right = mdc.With(parent, "right", 2) })
		require.Equal(t, "[a=0] [a=1 left=1] [a=0 right=2]", show(parent)+" "+show(left)+" "+show(right))
	}
}

// TestModel derives a random tree of contexts beside one of maps.
func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	contexts, models := []context.Context{t.Context()}, []map[string]int64{{}}
	for step := range int64(1000) {
		i, j, key := rng.IntN(len(contexts)), rng.IntN(len(contexts)), string(rune('a'+rng.IntN(8)))
		ctx, model := contexts[i], maps.Clone(models[i])
		switch rng.IntN(4) {
		case 0:
			ctx = mdc.Without(ctx, key, "absent")
			delete(model, key)
		case 1:
			ctx = mdc.Copy(ctx, contexts[j])
			maps.Copy(model, models[j])
		default:
			ctx, model[key] = mdc.With(ctx, key, step), step
		}
		contexts, models = append(contexts, ctx), append(models, model)
	}
	for i, ctx := range contexts {
		require.Len(t, mdc.Attrs(ctx), len(models[i]))
		for key, want := range models[i] {
			got, ok := mdc.Get(ctx, key)
			require.True(t, ok)
			require.Equal(t, want, got.Int64())
		}
		_, ok := mdc.Get(ctx, "absent")
		require.False(t, ok)
	}
}

func TestWithAllocations(t *testing.T) {
	ctx := mdc.With(t.Context(), "a", 1)
	testkit.Allocs(t, 2, func() { mdc.With(ctx, "b", "two", "c", 3) })
}

func BenchmarkWith(b *testing.B) {
	ctx := mdc.With(b.Context(), "a", 1)
	for b.Loop() {
		mdc.With(ctx, "b", "two")
	}
}
