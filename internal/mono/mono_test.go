package mono_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/mono"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFollowsVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := mono.Now()
		time.Sleep(time.Hour)
		assert.Equal(t, time.Hour, mono.Now()-before)
	})
}
