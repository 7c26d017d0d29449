package cases

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"
)

// Importing ants starts the goroutines of its default pool.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m, goleak.IgnoreCurrent()) }

// Benchmark runs every case. To compare the contenders: benchstat -col /by.
func Benchmark(b *testing.B) {
	for _, c := range All() {
		b.Run(c.Name, func(b *testing.B) {
			for _, p := range c.Contenders() {
				b.Run("by="+strings.ReplaceAll(p.Name, "/", "-"), p.Run)
			}
		})
	}
}

func TestCasesAreDescribed(t *testing.T) {
	seen := map[string]bool{}
	for _, c := range All() {
		assert.False(t, seen[c.Name], "%s is added twice", c.Name)
		seen[c.Name] = true
		assert.NotEmpty(t, c.What, c.Name)
		assert.NotNil(t, c.Ours, c.Name)
		assert.False(t, c.Target > 0 && len(c.Peers) == 0, "%s has a target and no peer", c.Name)
	}
}
