package executortest

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// On one core, and with tasks that never block, the submitter runs only if the
// worker yields. Now and then the scheduler resumes the worker instead.
func wokenSubmitterRunsBeforeTheQueueIsEmpty(t *testing.T, newExecutor Maker) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const trials, queue = 20, 500
	early := 0
	for range trials {
		e := newExecutor(1, queue, true)
		_, release := e.hold(t, bg)
		for range queue {
			require.NoError(t, e.Submit(bg, nothing))
		}
		blocked := start(func() error {
			err := e.Submit(bg, nothing)
			if e.Stats().Queued > 0 {
				early++
			}
			return err
		})
		release()
		require.NoError(t, <-blocked)
		require.NoError(t, e.Close(bg))
	}
	assert.Greater(t, early, trials/2)
}

func yieldingKeepsEveryWorker(t *testing.T, newExecutor Maker) {
	const workers, tasks = 8, 5000
	e, gate := newExecutor(workers, 300, true), make(chan struct{})
	var ran, stuck atomic.Int64
	for range tasks {
		require.NoError(t, e.Submit(bg, func(context.Context) { ran.Add(1) }))
	}
	for range workers + 1 {
		require.NoError(t, e.Submit(bg, func(context.Context) { stuck.Add(1); <-gate }))
	}
	synctest.Wait()
	assert.EqualValues(t, tasks, ran.Load())
	assert.EqualValues(t, workers, stuck.Load())
	close(gate)
	require.NoError(t, e.Close(bg))
}
