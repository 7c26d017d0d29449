// Package executortest holds the tests of the behaviour that every executor
// shares. Each executor's package runs them, so they are copied along with it.
package executortest

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// Stats are the figures that every executor reports.
type Stats struct {
	Running, Queued, Waiting int
	Rejected                 uint64
	OldestWait               time.Duration
}

// An Executor is the executor under test. No two of its tasks may share a key.
type Executor struct {
	Kind               string
	ErrFull, ErrClosed error
	Submit             func(context.Context, func(context.Context)) error
	Close              func(context.Context) error
	Stats              func() Stats
}

// A Maker makes an executor named "mail" that accepts workers + queue tasks,
// and then waits or refuses.
type Maker func(workers, queue int, wait bool) Executor

// Run runs the suite.
func Run(t *testing.T, newExecutor Maker) {
	for _, test := range []struct {
		name        string
		run         func(*testing.T, Maker)
		virtualTime bool
	}{
		{"ContextKeepsOnlyValues", contextKeepsOnlyValues, true},
		{"DerivingFromAContextCostsNoGoroutine", derivingFromAContextCostsNoGoroutine, true},
		{"ContextOutlivesItsTask", contextOutlivesItsTask, true},
		{"IdleExecutorMovesBetweenBubbles", idleExecutorMovesBetweenBubbles, false},
		{"OwnContextNeverWaits", ownContextNeverWaits, true},
		{"OwnContextIsAcceptedDuringADrain", ownContextIsAcceptedDuringADrain, true},
		{"CloseWithOwnContext", closeWithOwnContext, true},
		{"OnlyTheNearestTaskCounts", onlyTheNearestTaskCounts, true},
		{"FinishedTasksAreNotKept", finishedTasksAreNotKept, true},
		{"ResubmittingKeepsNoChain", resubmittingKeepsNoChain, true},
		{"DeadContextTakesNothing", deadContextTakesNothing, true},
		{"BurstMeetsTheExactBound", burstMeetsTheExactBound, true},
		{"StuckTasksHoldUpNothing", stuckTasksHoldUpNothing, true},
		{"BlockedSubmitters", blockedSubmitters, true},
		{"WokenSubmitterRunsBeforeTheQueueIsEmpty", wokenSubmitterRunsBeforeTheQueueIsEmpty, true},
		{"YieldingKeepsEveryWorker", yieldingKeepsEveryWorker, true},
		{"WorkersSurvive", workersSurvive, false},
		{"WorkersCarryOnlyTheirOwnLabels", workersCarryOnlyTheirOwnLabels, true},
		{"OldestWait", oldestWait, false},
		{"Close", closeWaitsAndGivesUp, true},
		{"CloseRefusesBeforeAnyTaskHasStarted", closeRefusesBeforeAnyTaskHasStarted, false},
		{"LateGoroutines", lateGoroutines, false},
		{"OneAllocationATask", oneAllocationATask, false},
		{"EndingsRace", endingsRace, false},
		{"SubmitsRaceClose", submitsRaceClose, false},
	} {
		t.Run(test.name, func(t *testing.T) {
			if test.virtualTime {
				synctest.Test(t, func(t *testing.T) { test.run(t, newExecutor) })
			} else {
				test.run(t, newExecutor)
			}
		})
	}
}

var bg = context.Background()

func nothing(context.Context) {}

// hold starts a task, and returns its context and a function that lets it
// finish. It needs a bubble and a free worker.
func (e Executor) hold(t *testing.T, ctx context.Context) (context.Context, func()) {
	t.Helper()
	started, gate := make(chan context.Context), make(chan struct{})
	require.NoError(t, e.Submit(ctx, func(ctx context.Context) { started <- ctx; <-gate }))
	return <-started, func() { close(gate); synctest.Wait() }
}

// start runs call until it returns or blocks, and gives its result later.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func dead() context.Context {
	ctx, cancel := context.WithCancel(bg)
	cancel()
	return ctx
}

func after(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(bg, d)
	t.Cleanup(cancel)
	return ctx
}
