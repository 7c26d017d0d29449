package future

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
)

// No user code runs while a join is wired, so only a test from inside can settle
// an input at a chosen moment of it.

// A tracer is a stage that tells a test which edge fired.
type tracer func(index int32)

func (f tracer) fire(e *edge) queue { f(e.index); return queue{} }
func (f tracer) fail(error) queue   { return queue{} }

func TestInputSettlesWhileAJoinIsWired(t *testing.T) {
	late, ready := NewPromise[int](), Failed[int](errors.New("boom"))
	var fired []int32
	to := tracer(func(index int32) { fired = append(fired, index) })
	var edges [2]edge
	var w wiring
	w.add(&edges[1], 1, &ready.node, to)
	w.add(&edges[0], 0, &late.future.node, to)
	late.Complete(1)
	w.connect(new(node))
	assert.Equal(t, []int32{1, 0}, fired, "both fire, in the order in which they settled")
}
