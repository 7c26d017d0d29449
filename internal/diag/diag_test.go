package diag_test

import (
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/diag"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestDumpNamedPicksOneName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const quoted = "the \"mail\"\n\npool"
		for _, name := range []string{"mail", "mail", "mailer", quoted} {
			go func() {
				pprof.SetGoroutineLabels(diag.Labels("pool", name))
				<-t.Context().Done()
			}()
		}
		synctest.Wait()
		assert.Equal(t, 3, strings.Count(diag.Dump(), `"asynckit.kind":"pool"`))
		assert.Regexp(t, `^2 @`, diag.DumpNamed("mail"))
		assert.NotContains(t, diag.DumpNamed("mail"), "mailer")
		assert.Regexp(t, `^1 @`, diag.DumpNamed(quoted))
		assert.Empty(t, diag.DumpNamed("other"))
	})
}
