package bulkhead

import (
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestReleaseWhileLockedIsCounted(t *testing.T) {
	b := New(Config{Limit: 3})
	p, err := b.AcquireN(t.Context(), 2)
	require.NoError(t, err)

	var wg sync.WaitGroup
	b.lock()
	wg.Go(p.Release)
	for b.free.Load() == locked {
		runtime.Gosched()
	}
	b.unlock()
	wg.Wait()
	require.Zero(t, b.Stats().InUse)
}
