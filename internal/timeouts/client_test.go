package timeouts_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/internal/timeouts"
)

func TestClientDeadlineMark(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		derive := func(ctx context.Context, d time.Duration, mark bool) context.Context {
			at := time.Now().Add(d)
			if mark {
				ctx = timeouts.MarkClientDeadline(ctx, at)
			}
			ctx, cancel := context.WithDeadline(ctx, at)
			t.Cleanup(cancel)
			return ctx
		}
		client := derive(context.WithValue(t.Context(), key{}, 1), 10*time.Second, true)
		derive(client, 5*time.Second, true)
		derive(client, 7*time.Second, true)
		shorter := derive(client, 9*time.Second, false)

		assert.Equal(t, 1, client.Value(key{}))
		assert.True(t, timeouts.HasClientDeadline(client))
		assert.True(t, timeouts.HasClientDeadline(derive(client, time.Minute, false)))
		assert.False(t, timeouts.HasClientDeadline(shorter))
		assert.False(t, timeouts.ClientTimeSpent(client))

		time.Sleep(5 * time.Second)
		assert.True(t, timeouts.ClientTimeSpent(client), "the earliest reserve has passed")
		assert.False(t, timeouts.ClientTimeSpent(shorter))
		assert.False(t, timeouts.ClientTimeSpent(context.WithoutCancel(client)))
	})
}
