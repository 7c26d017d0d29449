package syncutil_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/internal/syncutil"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestFollowsVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := syncutil.Now()
		time.Sleep(time.Hour)
		assert.Equal(t, time.Hour, syncutil.Now()-before)
	})
}
