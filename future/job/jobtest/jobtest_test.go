package jobtest_test

import (
	"log/slog"
	"testing"

	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/future/job/jobtest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the suite's jobs fail and panic
	goleak.VerifyTestMain(m)
}

func TestMemory(t *testing.T) {
	jobtest.Run(t, func(_ *testing.T, l jobtest.Limits) job.Backend {
		return job.NewMemory(job.MemoryConfig{
			Executor:  bulkhead.NewPool(bulkhead.PoolConfig{Workers: l.Workers}),
			MaxJobs:   l.MaxJobs,
			Retention: l.Retention,
		})
	})
}
