package admission

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// Virtual time stands still while anything can run, so these tests set the backlog
// by hand. The command in bench/loopback builds a real one.

func TestAStandingCPUBacklogIsShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		try := func(route string, p Priority) error {
			ticket, err := c.Admit(WithPriority(WithRoute(context.Background(), route), p))
			time.Sleep(time.Millisecond)
			ticket.Release()
			return err
		}
		require.NoError(t, try("heavy", Normal))
		require.NoError(t, try("light", Normal))
		c.routes.byName["light"].cpu.light.Store(true)
		c.cpu.waiting.Store(int64(5 * runtime.GOMAXPROCS(0)))
		assert.NoError(t, try("heavy", Normal), "a burst")
		time.Sleep(cpuBurst)
		assert.ErrorIs(t, try("heavy", Normal), ErrOverloaded)
		assert.NoError(t, try("light", Normal))
		assert.NoError(t, try("heavy", High))
		c.SetLimit(5)
		assert.NoError(t, try("heavy", Normal))
	})
}

func TestARouteThatHardlyComputesIsLight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var b cpuBacklog
		var heavy, light cpuUse
		b.all.Store(3)
		for range 20 {
			b.yield(&heavy)
			time.Sleep(20 * time.Millisecond)
			b.yield(&light)
			time.Sleep(time.Millisecond)
		}
		assert.Equal(t, []bool{false, true}, []bool{heavy.light.Load(), light.light.Load()})
		for range 1000 {
			b.yield(&light)
			time.Sleep(time.Millisecond)
		}
		assert.False(t, light.light.Load(), "it is now the heaviest")
		assert.Zero(t, b.waiting.Load())
	})
}
