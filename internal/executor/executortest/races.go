package executortest

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/internal/testkit"
)

// A scene is a full executor with one running task and one blocked submitter.
type scene struct {
	Executor
	own            context.Context
	finish, cancel func()
	submitters     sync.WaitGroup
	accepted, ran  atomic.Int64
}

func (s *scene) add(ctx context.Context) {
	if s.Submit(ctx, func(ctx context.Context) { ctx.Done(); s.ran.Add(1) }) == nil {
		s.accepted.Add(1)
	}
}

func endingsRace(t *testing.T, newExecutor Maker) {
	type ending = testkit.Ending[*scene]
	testkit.Pairs(t, func(t *testing.T) *scene {
		s, started, gate := &scene{Executor: newExecutor(1, 0, true)}, make(chan context.Context), make(chan struct{})
		require.NoError(t, s.Submit(bg, func(ctx context.Context) { started <- ctx; <-gate }))
		ctx, cancel := context.WithCancel(bg)
		s.own, s.finish, s.cancel = <-started, sync.OnceFunc(func() { close(gate) }), cancel
		s.submitters.Go(func() { s.add(ctx) })
		for s.Stats().Waiting == 0 {
			runtime.Gosched()
		}
		return s
	}, func(t *testing.T, s *scene) {
		s.finish()
		s.submitters.Wait()
		require.NoError(t, s.Close(bg))
		assert.Equal(t, s.accepted.Load(), s.ran.Load())
		left := s.Stats()
		assert.Equal(t, Stats{Rejected: left.Rejected}, left)
		select {
		case <-s.own.Done():
			assert.Error(t, s.own.Err())
		default:
			assert.NoError(t, s.own.Err())
		}
		s.cancel()
	},
		ending{Name: "finish", Do: func(s *scene) { s.finish() }},
		ending{Name: "cancel", Do: func(s *scene) { s.cancel() }},
		ending{Name: "forced close", Do: func(s *scene) { _ = s.Close(dead()) }},
		ending{Name: "submit", Do: func(s *scene) { s.submitters.Go(func() { s.add(bg) }) }},
		ending{Name: "derive", Do: func(s *scene) { s.own.Done() }},
	)
}

func submitsRaceClose(t *testing.T, newExecutor Maker) {
	for round := range testkit.Rounds {
		s := &scene{Executor: newExecutor(1+round%4, round%50, round%3 > 0)}
		flood := func() {
			for range 50 {
				s.add(bg)
			}
		}
		var ranByClose int64
		testkit.Race(flood, flood, func() {
			for range round % 20 {
				now := s.Stats()
				assert.LessOrEqual(t, now.Running, 1+round%4)
				assert.LessOrEqual(t, now.Queued, round%50)
			}
			assert.NoError(t, s.Close(bg))
			ranByClose = s.ran.Load()
		})
		require.Equal(t, s.accepted.Load(), ranByClose)
		require.Equal(t, Stats{Rejected: uint64(100 - ranByClose)}, s.Stats())
	}
}
