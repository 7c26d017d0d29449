package late_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/late"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestTheNearestListenerHears(t *testing.T) {
	var outer, inner []error
	late.Report(t.Context(), io.EOF)
	ctx := late.With(t.Context(), func(err error) { outer = append(outer, err) })
	late.Report(ctx, nil)
	ctx = late.With(ctx, func(err error) { inner = append(inner, err) })
	late.Report(context.WithoutCancel(ctx), io.EOF)
	assert.Equal(t, []error{nil}, outer)
	assert.Equal(t, []error{io.EOF}, inner)
}
