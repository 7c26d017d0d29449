package recipes_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future"
)

// TestSizing offers twice what 20 connections and 25 ms queries can serve.
func TestSizing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := bulkhead.New(bulkhead.Config{Name: "db", Limit: 20, MaxWaiting: 80})

		var calls []*future.Future[time.Duration]
		for range 1600 {
			sent := time.Now()
			calls = append(calls, future.Go(t.Context(), func(ctx context.Context) (time.Duration, error) {
				return bulkhead.Do(ctx, db, time.Minute, func(context.Context) (time.Duration, error) {
					defer time.Sleep(25 * time.Millisecond)
					return time.Since(sent), nil
				})
			}))
			time.Sleep(time.Second / 1600)
		}
		results, _ := future.AllSettled(calls...).Await(t.Context())
		for _, r := range results {
			assert.LessOrEqual(t, r.Value, 100*time.Millisecond)
		}
		assert.InDelta(t, 1600-800-80, db.Stats().Rejected, 20)
	})
}
