package shutdown_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/shutdown"
)

type countingDrainer struct {
	draining <-chan struct{}
	holds    int
}

func (d *countingDrainer) Draining() <-chan struct{} { return d.draining }

func (d *countingDrainer) Hold() func() {
	d.holds++
	return func() { d.holds-- }
}

func TestWithDrainer(t *testing.T) {
	d := &countingDrainer{draining: make(chan struct{})}
	ctx := shutdown.WithDrainer(t.Context(), d)
	assert.Equal(t, d.draining, shutdown.Draining(ctx))
	release := shutdown.Hold(ctx)
	assert.Equal(t, 1, d.holds)
	release()
	release()
	assert.Zero(t, d.holds)
}
