package executor

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAYieldingWorkerIsTheOnlyOneStarting(t *testing.T) {
	var g Group
	g.mu.Lock()
	replaced := g.unlockAndYield()
	assert.True(t, g.starter.starting)

	g.mu.Lock()
	assert.NotEqual(t, replaced, g.unlockAndYield())
	task, _ := g.first(replaced)
	assert.Nil(t, task)
	assert.True(t, g.starter.starting, "the second has yet to come back")
	assert.Zero(t, g.starter.stale)
}
