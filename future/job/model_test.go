package job_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/internal/testkit"
)

const (
	modelLimit, modelRetention = 5 * time.Second, 8 * time.Second
	modelJobs                  = 6
)

type modelJob struct {
	user, key, body, location string
	state                     job.State
	created, changed          time.Time
	task                      func()      // until the executor has called it
	exit                      chan func() // while its function runs
}

// A model is what a Memory should hold, beside one whose executor it plays.
type model struct {
	*testing.T
	rng     *rand.Rand
	backend *job.Memory
	handler http.Handler
	jobs    []*modelJob
	totals  job.Stats
	closed  bool
	refuse  bool
	task    func()
	started chan chan func()
}

func TestModel(t *testing.T) {
	rng := testkit.Rand(t)
	for range 25 {
		synctest.Test(t, func(t *testing.T) {
			m := &model{T: t, rng: rng, started: make(chan chan func(), 1)}
			m.backend = job.NewMemory(job.MemoryConfig{Executor: m, MaxJobs: modelJobs, Retention: modelRetention})
			m.handler = route(job.Config[int]{Backend: m.backend, Scope: userOf, Timeout: modelLimit}, m.work)
			for step := range 120 {
				if step > 100 && rng.IntN(5) == 0 {
					m.close()
				} else if i := rng.IntN(8); i < 3 || len(m.jobs) == 0 {
					m.submit()
				} else if i == 3 {
					m.sleep()
				} else if j := m.jobs[len(m.jobs)-1-rng.IntN(min(len(m.jobs), 8))]; i == 4 {
					m.cancel(j)
				} else {
					m.advance(j)
				}
				synctest.Wait()
				m.check()
			}
		})
	}
}

func (m *model) Submit(ctx context.Context, task func(context.Context)) error {
	if m.refuse {
		return &fault.RefusedError{Name: "", Reason: bulkhead.ErrFull}
	}
	m.task = func() { task(context.WithoutCancel(ctx)) }
	return nil
}

func (m *model) work(context.Context, *job.Job[int]) (int, error) {
	exit := make(chan func())
	m.started <- exit
	select {
	case last := <-exit:
		last()
	case <-m.Context().Done():
	}
	return 0, nil
}

func (m *model) kept(j *modelJob) bool {
	return !j.state.Finished() || time.Since(j.changed) < modelRetention
}

func (m *model) finish(j *modelJob, state job.State) {
	if !j.state.Finished() {
		j.state, j.changed = state, time.Now()
		*map[job.State]*uint64{job.Completed: &m.totals.Completed, job.Failed: &m.totals.Failed, job.Canceled: &m.totals.Canceled}[state]++
	}
}

func (m *model) submit() {
	j := &modelJob{user: fmt.Sprint(m.rng.IntN(2)), key: []string{"", "a", "b", "c"}[m.rng.IntN(4)], body: fmt.Sprint(m.rng.IntN(2))}
	m.refuse = m.rng.IntN(5) == 0
	w := send(m.handler, j.user, http.MethodPost, "/jobs", j.key, j.body)
	j.location = w.Header().Get("Location")
	first := slices.IndexFunc(m.jobs, func(o *modelJob) bool { return j.key != "" && o.key == j.key && o.user == j.user && m.kept(o) })
	switch {
	case first >= 0 && m.jobs[first].body == j.body:
		require.Equal(m, m.jobs[first].location, j.location)
	case first >= 0:
		require.Equal(m, http.StatusUnprocessableEntity, w.Code)
	case m.closed || m.refuse || m.stats().Stored == modelJobs:
		require.Equal(m, http.StatusServiceUnavailable, w.Code)
		m.totals.Rejected++
	default:
		require.Equal(m, http.StatusAccepted, w.Code)
		j.state, j.created, j.task = job.Queued, time.Now(), m.task
		m.jobs = append(m.jobs, j)
	}
}

// advance starts j's task, or makes its function return or panic.
func (m *model) advance(j *modelJob) {
	switch {
	case j.task != nil:
		go j.task()
		synctest.Wait()
		if j.task = nil; j.state == job.Queued {
			j.state, j.changed, j.exit = job.Running, time.Now(), <-m.started
		}
		require.Empty(m, m.started, "a finished job ran")
		return
	case j.exit == nil:
	case m.rng.IntN(3) == 0:
		j.exit <- func() { panic("boom") }
		m.finish(j, job.Failed)
	default:
		j.exit <- func() {}
		m.finish(j, job.Completed)
	}
	j.exit = nil
}

func (m *model) cancel(j *modelJob) {
	user := fmt.Sprint(m.rng.IntN(2))
	w := send(m.handler, user, http.MethodDelete, j.location, "", "")
	require.Equal(m, user == j.user && m.kept(j), w.Code == http.StatusOK)
	if user == j.user {
		m.finish(j, job.Canceled)
	}
}

func (m *model) sleep() {
	for range 1 + m.rng.IntN(4) {
		time.Sleep(time.Second)
		for _, j := range m.jobs {
			if j.state == job.Running && time.Since(j.changed) == modelLimit {
				m.finish(j, job.Failed)
			}
		}
	}
}

func (m *model) close() {
	s := m.stats()
	require.Equal(m, s.Queued+s.Running == 0, m.backend.Close(deadContext()) == nil)
	m.closed = true
	for _, j := range m.jobs {
		m.finish(j, job.Failed)
	}
}

func (m *model) stats() job.Stats {
	s := m.totals
	for _, j := range m.jobs {
		if m.kept(j) {
			s.Stored++
		}
		if j.exit != nil {
			s.Running++
		}
		if j.state == job.Queued {
			s.Queued++
			s.OldestWait = max(s.OldestWait, time.Since(j.created))
		}
	}
	return s
}

func (m *model) check() {
	require.Equal(m, m.stats(), m.backend.Stats())
	for _, j := range m.jobs {
		rec, err := m.backend.Get(m.Context(), job.Ref{Kind: "test", Scope: j.user, ID: j.location[len("/jobs/"):]})
		if m.kept(j) {
			require.Equal(m, j.state, rec.State)
		} else {
			require.ErrorIs(m, err, job.ErrNotFound)
		}
	}
}

// A contest is one accepted job, and every final state that it was seen in.
type contest struct {
	backend *job.Memory
	run     func() // lets the job run to its end
	expire  func() // as the runner does at the time limit

	mu   sync.Mutex
	seen map[job.State]bool
}

var contested = job.Submission{Ref: job.Ref{Kind: "test", ID: "1"}, Key: "k"}

func (c *contest) saw(rec job.Record, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if rec.State.Finished() {
		c.seen[rec.State] = true
	}
}

func TestEndingsRace(t *testing.T) {
	bg := context.Background()
	for _, running := range []bool{false, true} {
		var exit sync.WaitGroup
		setup := func(t *testing.T) *contest {
			c := &contest{seen: map[job.State]bool{}}
			var task func(context.Context)
			c.backend = job.NewMemory(job.MemoryConfig{Executor: executorFunc(func(_ context.Context, given func(context.Context)) error {
				task = given
				return nil
			})})
			started, release := make(chan job.Task, 1), make(chan struct{})
			c.backend.Register("test", func(_ context.Context, t job.Task) {
				if started <- t; running {
					<-release
				}
				t.Finish(json.RawMessage(`1`), nil)
			})
			_, err := c.backend.Submit(bg, contested)
			require.NoError(t, err)
			c.run, c.expire = sync.OnceFunc(func() { task(bg) }), func() {}
			if running {
				exit.Go(c.run)
				given := <-started
				c.run = sync.OnceFunc(func() { close(release); exit.Wait() })
				c.expire = func() { given.Finish(nil, &job.Problem{}) }
			}
			return c
		}
		check := func(t *testing.T, c *contest) {
			c.run()
			rec, err := c.backend.Get(bg, contested.Ref)
			require.NoError(t, err)
			c.saw(rec, nil)
			assert.Equal(t, []job.State{rec.State}, slices.Collect(maps.Keys(c.seen)), "a final state changed")
			assert.Equal(t, rec.State == job.Completed, rec.Result != nil)
			assert.Equal(t, rec.State == job.Failed, rec.Problem != nil)
			s := c.backend.Stats()
			assert.EqualValues(t, 1, s.Completed+s.Failed+s.Canceled)
			assert.NoError(t, c.backend.Close(deadContext()))
		}
		ending := func(name string, do func(*contest)) testkit.Ending[*contest] {
			return testkit.Ending[*contest]{Name: name, Do: func(c *contest) {
				do(c)
				c.saw(c.backend.Get(bg, contested.Ref))
			}}
		}
		t.Run(map[bool]string{false: "queued", true: "running"}[running], func(t *testing.T) {
			testkit.Pairs(t, setup, check,
				ending("run", func(c *contest) { c.run() }),
				ending("time limit", func(c *contest) { c.expire() }),
				ending("cancel", func(c *contest) { c.saw(c.backend.Cancel(bg, contested.Ref)) }),
				ending("repeat", func(c *contest) { c.saw(c.backend.Submit(bg, contested)) }),
				ending("forced close", func(c *contest) { _ = c.backend.Close(deadContext()) }))
		})
	}
}

// Whatever a submission races, it is either refused or run, and Close knows which.
func TestSubmitRaces(t *testing.T) {
	for range 5 * testkit.Rounds {
		m := job.NewMemory(job.MemoryConfig{})
		route(job.Config[any]{Backend: m}, echo)
		ctx, disconnect := context.WithCancel(t.Context())
		var err error
		var atClose job.Stats
		testkit.Race(
			func() { _, err = m.Submit(ctx, job.Submission{Ref: contested.Ref, Input: []byte(`1`)}) },
			disconnect,
			func() {
				assert.NoError(t, m.Close(t.Context()))
				atClose = m.Stats()
			})
		require.Equal(t, err == nil, atClose.Completed == 1, "%v, %+v", err, atClose)
		require.Equal(t, err == nil, m.Stats().Stored == 1)
	}
}
