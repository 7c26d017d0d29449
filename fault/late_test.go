package fault_test

import (
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/fault"
)

func TestTheNearestListenerHears(t *testing.T) {
	var outer, inner []error
	fault.ReportLate(t.Context(), io.EOF)
	ctx := fault.OnLate(t.Context(), func(err error) { outer = append(outer, err) })
	fault.ReportLate(ctx, nil)
	ctx = fault.OnLate(ctx, func(err error) { inner = append(inner, err) })
	fault.ReportLate(context.WithoutCancel(ctx), io.EOF)
	assert.Equal(t, []error{nil}, outer)
	assert.Equal(t, []error{io.EOF}, inner)
}
