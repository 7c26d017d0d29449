package cases

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/future/job"
)

// jobPayload is both the input and the result of every job here.
type jobPayload struct {
	Year     int      `json:"year"`
	Accounts []string `json:"accounts"`
}

// A jobLoad is one variation of the input.
type jobLoad struct {
	name      string
	accounts  int // in the payload
	producers int
	procs     int
	stored    int // finished jobs that are there from the start
	task      time.Duration
	ctx       func(*testing.B) context.Context
}

// A jobServer makes a handler, and a function that waits for its accepted jobs.
type jobServer func(task time.Duration) (h http.Handler, wait func())

const jobWorkers, jobQueue = 16, 1024

func init() {
	operations := []struct {
		name, what string
		run        func(*testing.B, jobLoad, jobServer)
		varied     []jobLoad
	}{
		{"submit", "POST a job with a new Idempotency-Key, and run it on 16 workers.", jobSubmit, []jobLoad{
			{name: "8 producers", producers: 8}, {name: "1 proc", procs: 1}, {name: "8 procs", producers: 8, procs: 8},
			{name: "deep context", ctx: deep}, {name: "large payload", accounts: 1000},
			{name: "1 µs tasks", task: time.Microsecond}, {name: "100 µs tasks", task: 100 * time.Microsecond},
		}},
		{"repeat", "POST a finished job's key and payload again, and get that job.", jobRepeat, []jobLoad{
			{name: "8 producers", producers: 8}, {name: "large payload", accounts: 1000},
		}},
		{"poll", "GET a completed job's status and result.", jobPoll, []jobLoad{
			{name: "8 producers", producers: 8}, {name: "8 procs", producers: 8, procs: 8}, {name: "large payload", accounts: 1000},
			{name: "1000 jobs", stored: 1000}, {name: "10000 jobs", stored: 10_000},
		}},
	}
	for _, op := range operations {
		for _, load := range append(op.varied, jobLoad{}) {
			var target float64
			if op.name == "submit" && load.name == "" {
				target = 0.8
			}
			add(Case{
				Name: path.Join("job", op.name, load.name), What: op.what, Target: target, Varied: load.name != "", Procs: load.procs,
				Ours:  func(b *testing.B) { op.run(b, load, jobOurs) },
				Peers: []Peer{{"by hand", func(b *testing.B) { op.run(b, load, jobByHand) }}},
			})
		}
	}
	add(Case{
		Name: "job/kept/memory", What: "Keep one completed job and its key.", Varied: true, N: 10_000, Metric: "live-B",
		Ours:  func(b *testing.B) { jobKept(b, jobOurs) },
		Peers: []Peer{{"by hand", func(b *testing.B) { jobKept(b, jobByHand) }}},
	})
}

func jobSubmit(b *testing.B, load jobLoad, server jobServer) {
	h, wait := server(load.task)
	spread(b, max(load.producers, 1), func(id, ops int) {
		c := newJobClient(b, load, h)
		for i := range ops {
			c.post(strconv.Itoa(id<<24 + i))
		}
	})
	wait()
}

func jobRepeat(b *testing.B, load jobLoad, server jobServer) {
	h, _ := jobFill(b, load, server)
	spread(b, max(load.producers, 1), func(_, ops int) {
		c := newJobClient(b, load, h)
		for range ops {
			c.post("0")
		}
	})
}

func jobPoll(b *testing.B, load jobLoad, server jobServer) {
	h, locations := jobFill(b, load, server)
	spread(b, max(load.producers, 1), func(_, ops int) {
		c := newJobClient(b, load, h)
		for i := range ops {
			c.send(http.MethodGet, locations[i%len(locations)], http.StatusOK)
		}
	})
}

func jobKept(b *testing.B, server jobServer) {
	reportLive(b, func() func() {
		h, _ := jobFill(b, jobLoad{stored: b.N}, server)
		return func() { runtime.KeepAlive(h) }
	})
}

// jobFill returns a handler whose jobs have completed, and resets the timer.
func jobFill(b *testing.B, load jobLoad, server jobServer) (h http.Handler, locations []string) {
	h, wait := server(0)
	c := newJobClient(b, load, h)
	for i := range max(load.stored, 1) {
		c.post(strconv.Itoa(i))
		locations = append(locations, c.header.Get("Location"))
	}
	wait()
	b.ResetTimer()
	return h, locations
}

// A jobClient calls a handler directly, and is its ResponseWriter.
type jobClient struct {
	handler http.Handler
	request *http.Request
	payload string
	body    strings.Reader
	header  http.Header
	status  int
}

func newJobClient(b *testing.B, load jobLoad, h http.Handler) *jobClient {
	if load.ctx == nil {
		load.ctx = cancellable
	}
	c := &jobClient{handler: h, header: http.Header{}}
	c.payload = `{"year":2026,"accounts":[` + strings.Repeat(`"DE89370400440532013000",`, load.accounts) + `"GB29NWBK60161331926819"]}`
	c.request = httptest.NewRequestWithContext(load.ctx(b), http.MethodPost, "/reports", &c.body)
	c.request.ContentLength = int64(len(c.payload))
	c.request.Header = http.Header{"User": {"ann"}, "Idempotency-Key": {""}}
	return c
}

func (c *jobClient) Header() http.Header         { return c.header }
func (c *jobClient) Write(p []byte) (int, error) { return len(p), nil }
func (c *jobClient) WriteHeader(status int)      { c.status = status }

func (c *jobClient) post(key string) {
	c.body.Reset(c.payload)
	c.request.Header["Idempotency-Key"][0] = key
	c.send(http.MethodPost, "/reports", http.StatusAccepted)
}

func (c *jobClient) send(method, target string, want int) {
	c.request.Method, c.request.URL.Path, c.request.RequestURI, c.status = method, target, target, http.StatusOK
	if c.handler.ServeHTTP(c, c.request); c.status != want {
		check(fmt.Errorf("%s %s: status %d", method, target, c.status))
	}
}

func jobOurs(task time.Duration) (http.Handler, func()) {
	backend := job.NewMemory(job.MemoryConfig{
		Executor: bulkhead.NewPool(bulkhead.PoolConfig{Workers: jobWorkers, Queue: jobQueue, WhenFull: bulkhead.Wait}),
		MaxJobs:  math.MaxInt, MaxBytes: math.MaxInt64,
	})
	cfg := job.Config[jobPayload]{Backend: backend, Kind: "report", Scope: func(r *http.Request) string { return r.Header.Get("User") }}
	return job.New(cfg, func(_ context.Context, j *job.Job[jobPayload]) (jobPayload, error) {
		work(task)
		return j.Input, nil
	}), func() { check(backend.Close(context.Background())) }
}

// jobByHand is the resource as a service would write it for itself: maps under
// a mutex, and workers on a channel. It does less than ours. Its fingerprint is
// of the raw bytes, its jobs are closures, and nothing expires.
func jobByHand(task time.Duration) (http.Handler, func()) {
	type entry struct {
		user   string
		sum    [sha256.Size]byte
		status job.Status[*jobPayload]
	}
	var mu sync.Mutex
	byID, byKey := map[string]*entry{}, map[[2]string]*entry{}
	queue := make(chan func(), jobQueue)
	var workers sync.WaitGroup
	for range jobWorkers {
		workers.Go(func() {
			for run := range queue {
				run()
			}
		})
	}
	run := func(ctx context.Context, e *entry, in *jobPayload) {
		_, cancel := context.WithTimeout(ctx, 10*time.Minute)
		defer cancel()
		mu.Lock()
		e.status.State, e.status.StartedAt = job.Running, time.Now()
		mu.Unlock()
		work(task)
		now := time.Now()
		mu.Lock()
		e.status.State, e.status.Result, e.status.FinishedAt, e.status.ExpiresAt = job.Completed, in, now, now.Add(time.Hour)
		mu.Unlock()
	}
	submit := func(w http.ResponseWriter, r *http.Request, user string) (e *entry, status int) {
		in := new(jobPayload)
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil || json.Unmarshal(body, in) != nil {
			return nil, http.StatusBadRequest
		}
		key, sum := [2]string{user, r.Header.Get("Idempotency-Key")}, sha256.Sum256(body)
		mu.Lock()
		e, repeat := byKey[key]
		if !repeat {
			e = &entry{user, sum, job.Status[*jobPayload]{ID: rand.Text(), State: job.Queued, CreatedAt: time.Now()}}
			byID[e.status.ID], byKey[key] = e, e
		}
		mu.Unlock()
		if e.sum != sum {
			return nil, http.StatusUnprocessableEntity
		}
		if !repeat {
			ctx := context.WithoutCancel(r.Context())
			queue <- func() { run(ctx, e, in) }
		}
		w.Header().Set("Location", r.URL.Path+"/"+e.status.ID)
		w.Header().Set("Retry-After", "1")
		return e, http.StatusAccepted
	}

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var e *entry
			user, code := r.Header.Get("User"), http.StatusOK
			if r.Method == http.MethodPost {
				e, code = submit(w, r, user)
			}
			mu.Lock()
			if r.Method == http.MethodGet {
				e = byID[path.Base(r.URL.Path)]
			}
			if e == nil || e.user != user {
				mu.Unlock()
				w.WriteHeader(max(code, http.StatusNotFound))
				return
			}
			status := e.status
			mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			w.Header().Set("Cache-Control", "no-store")
			w.WriteHeader(code)
			check(json.NewEncoder(w).Encode(&status))
		}), func() {
			close(queue)
			workers.Wait()
		}
}
