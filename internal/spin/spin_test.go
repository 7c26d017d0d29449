package spin_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/spin"
	"github.com/asynckit/asynckit/internal/testkit"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestMutexExcludes(t *testing.T) {
	for _, hold := range []func(){spin.Pause, func() { time.Sleep(100 * time.Microsecond) }} {
		var mu spin.Mutex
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
