package postgres

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/rivertype"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/syncutil"
)

func TestOnlyALapsedLeaseLetsRiverRescue(t *testing.T) {
	w := &worker{b: &Jobs{cfg: JobsConfig{RescueAfter: time.Hour}}}
	lease := func(d time.Duration) string {
		return fmt.Sprintf(`{"output":%q}`, time.Now().Add(d).Format(time.RFC3339))
	}
	for _, c := range []struct {
		age      time.Duration
		metadata string
		rescued  bool
	}{
		{0, `{}`, false},
		{0, lease(-time.Hour), false}, // an earlier run's
		{2 * time.Hour, lease(time.Hour), false},
		{2 * time.Hour, lease(-time.Minute), true},
		{2 * time.Hour, `{}`, true},
	} {
		row := &rivertype.JobRow{AttemptedAt: new(time.Now().Add(-c.age)), Metadata: []byte(c.metadata)}
		timeout := w.Timeout(&river.Job[runArgs]{JobRow: row})
		assert.Equal(t, c.rescued, timeout > 0 && timeout < c.age, "%+v", c)
		assert.Equal(t, !c.rescued, timeout < 0, "%+v", c)
	}
}

func TestACancellationDoesNotWaitForAHeartbeat(t *testing.T) {
	t.Parallel()
	pool := postgrestest.Pool(t)
	require.NoError(t, Migrate(t.Context(), pool))
	r := &run{b: &Jobs{cfg: JobsConfig{Name: "reports", RescueAfter: time.Hour}, own: pool, tick: time.Hour, work: t.Context()}}
	hint := make(chan struct{})
	r.watch(func(ctx context.Context, _ job.Task) {
		assert.Contains(t, syncutil.Dump(), `"asynckit.name":"reports"`)
		close(hint)
		<-ctx.Done()
	}, job.Task{}, hint)
}

func TestAJobFetchedDuringCloseGoesBack(t *testing.T) {
	w := &worker{b: &Jobs{closed: true}}
	assert.ErrorIs(t, w.Work(t.Context(), nil), &rivertype.JobSnoozeError{})
}
