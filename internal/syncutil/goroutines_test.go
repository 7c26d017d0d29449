package syncutil_test

import (
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/internal/syncutil"
)

func TestDumpNamedPicksOneName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const quoted = "the \"mail\"\n\npool"
		for _, name := range []string{"mail", "mail", "mailer", quoted} {
			go func() {
				pprof.SetGoroutineLabels(syncutil.Labels("pool", name))
				<-t.Context().Done()
			}()
		}
		synctest.Wait()
		assert.Equal(t, 3, strings.Count(syncutil.Dump(), `"asynckit.kind":"pool"`))
		assert.Regexp(t, `^2 @`, syncutil.DumpNamed("mail"))
		assert.NotContains(t, syncutil.DumpNamed("mail"), "mailer")
		assert.Regexp(t, `^1 @`, syncutil.DumpNamed(quoted))
		assert.Empty(t, syncutil.DumpNamed("other"))
	})
}
