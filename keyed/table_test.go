package keyed

import (
	"testing"

	"github.com/asynckit/asynckit/internal/testkit"
)

// A default executor that fills, blocks a submitter and drains has one key more than slack.
func TestTableDoesNotResizeAsAnExecutorFillsAndDrains(t *testing.T) {
	var tab table[int]
	tab.findOrAdd(-1, 0)
	lanes := make([]*lane[int], slack)
	testkit.Allocs(t, 0, func() {
		for key := range lanes {
			lanes[key] = tab.findOrAdd(key, uint64(key))
		}
		for _, l := range lanes {
			tab.remove(l)
		}
	})
}
