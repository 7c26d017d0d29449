package jobtest_test

import (
	"context"
	"log/slog"
	"testing"

	"go.uber.org/goleak"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/future/job/jobtest"
	"github.com/asynckit/asynckit/mdc"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the suite's jobs fail and panic
	goleak.VerifyTestMain(m)
}

func memory(_ *testing.T, l jobtest.Limits) job.Backend {
	return job.NewMemory(job.MemoryConfig{
		Executor:  bulkhead.NewPool(bulkhead.PoolConfig{Workers: l.Workers}),
		MaxJobs:   l.MaxJobs,
		Retention: l.Retention,
	})
}

func TestMemory(t *testing.T) { jobtest.Run(t, memory) }

// plain is a backend with only what every backend must have. Its jobs get nothing
// of the submitter's context.
type plain struct{ job.Backend }

func (p plain) Register(kind string, run job.Runner) {
	p.Backend.Register(kind, func(ctx context.Context, t job.Task) {
		run(mdc.Without(ctx, "request_id"), job.Task{Ref: t.Ref, Params: t.Params, Input: t.Input, Progress: t.Progress, Finish: t.Finish})
	})
}

func TestABackendWithoutTheOptionalAbilities(t *testing.T) {
	jobtest.Run(t, func(t *testing.T, l jobtest.Limits) job.Backend { return plain{memory(t, l)} })
}
