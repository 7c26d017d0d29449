package syncutil_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/internal/syncutil"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMutexExcludes(t *testing.T) {
	for _, hold := range []func(){syncutil.Pause, func() { time.Sleep(100 * time.Microsecond) }} {
		var mu syncutil.SpinMutex
		total := 0
		add := func() {
			for range 20 {
				mu.Lock()
				seen := total
				hold()
				total = seen + 1
				mu.Unlock()
			}
		}
		testkit.Race(add, add, add)
		assert.Equal(t, 60, total)
	}
}
