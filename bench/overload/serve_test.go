package overload

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynckit/asynckit/admission"
)

const healthyFor = 10 * second // before the trouble, unless it starts from cold

// A variant is one way to run a system.
type variant struct {
	system
	cold   bool
	hidden bool // a wrapper hides the ServeMux from the middleware
}

// A site is one variant, with one limiter and one seed.
type site struct {
	variant
	handler  http.Handler
	backends map[*pool]*backend
	urls     []*url.URL
	over     context.Context

	clients sync.WaitGroup
	idle    chan visit

	mu                     sync.Mutex
	tallies                []tally // by route
	offered, refused, hung float64
	answers                []time.Duration
}

type tally struct{ offered, answered, work float64 }

// A visit is one request, drawn before the limiter sees it.
type visit struct {
	route, tenant int
	traffic       *traffic
	takes, lag    time.Duration
	scored        bool
}

// A client is the ResponseWriter and the body of one visit after another.
type client struct {
	visit
	upload    time.Duration
	header    http.Header
	turn      chan struct{}
	began     time.Time
	answered  time.Duration // 0: not yet
	status    int
	reached   bool // the handler
	important bool
}

type clientKey struct{}

func (c *client) Header() http.Header         { return c.header }
func (c *client) Write(p []byte) (int, error) { return len(p), nil }
func (c *client) WriteHeader(status int)      { c.status, c.answered = status, time.Since(c.began) }
func (c *client) Flush()                      {}
func (c *client) Close() error                { return nil }

func (c *client) Read([]byte) (int, error) {
	time.Sleep(c.upload)
	return 0, io.EOF
}

func serve(t *testing.T, v variant, front middleware, seed uint64) (result Result) {
	synctest.Test(t, func(*testing.T) {
		over, end := context.WithCancel(context.Background())
		s := &site{variant: v, backends: map[*pool]*backend{}, over: over, idle: make(chan visit), tallies: make([]tally, len(v.routes))}
		s.lasts = cmp.Or(s.lasts, 20*second)
		mux, paths := http.NewServeMux(), map[string]bool{}
		for i, r := range v.routes {
			if !paths[r.path] {
				mux.HandleFunc(r.path+"/{id}", s.handle)
			}
			if r.pool != nil {
				s.backends[r.pool] = &backend{workers: r.pool.workers}
			}
			paths[r.path], s.urls = true, append(s.urls, &url.URL{Path: r.path + "/" + strconv.Itoa(i)})
		}
		if s.handler = mux; v.hidden {
			s.handler = http.HandlerFunc(mux.ServeHTTP)
		}
		s.handler = front.wrap(over, s.handler)

		rng := rand.New(rand.NewPCG(seed, 1))
		if !v.cold {
			s.offer(rng, healthyFor, func(r *route) *traffic { return &r.before }, false)
		}
		after := func(r *route) *traffic { return &r.after }
		s.offer(rng, s.lasts, after, true)
		s.offer(rng, second, after, false) // so that the last scored requests meet the same load
		s.mu.Lock()
		hung := s.hung
		s.mu.Unlock()
		end()
		close(s.idle)
		s.clients.Wait()
		result = s.result()
		result.Hung = hung
	})
	return result
}

func (s *site) offer(rng *rand.Rand, lasts time.Duration, pick func(*route) *traffic, scored bool) {
	rates, total := make([]float64, len(s.routes)), 0.0 // cumulative
	for i := range s.routes {
		total += pick(&s.routes[i]).rate
		rates[i] = total
	}
	for lasts > 0 {
		gap := scale(second, rng.ExpFloat64()/total)
		time.Sleep(gap)
		lasts -= gap
		i := sort.SearchFloat64s(rates, total*(1-rng.Float64()))
		t := pick(&s.routes[i])
		v := visit{i, rng.IntN(max(1, s.routes[i].tenants)), t, t.service.draw(rng), time.Duration(1 + rng.IntN(4000)), scored}
		select {
		case s.idle <- v:
		default:
			s.clients.Go(func() {
				c := &client{header: http.Header{}, turn: make(chan struct{}, 1)}
				base := context.WithValue(context.Background(), clientKey{}, c)
				for more := true; more; v, more = <-s.idle {
					s.send(base, c, v)
				}
			})
		}
	}
}

// send makes a request as net/http would: the server sees no deadline, only a client that leaves.
func (s *site) send(ctx context.Context, c *client, v visit) {
	r := &s.routes[v.route]
	c.visit, c.upload, c.began, c.answered, c.status, c.reached = v, r.upload, time.Now(), 0, 0, false
	c.important = r.priority > admission.Normal
	clear(c.header)
	if r.priority != admission.Normal {
		ctx = admission.WithPriority(ctx, r.priority)
	}
	if r.tenants > 0 {
		ctx = admission.WithTenant(ctx, strconv.Itoa(1000*v.route+v.tenant))
	}
	ctx, leave := context.WithCancel(ctx)
	timeout := cmp.Or(r.timeout, second) - 1
	timer := time.AfterFunc(timeout+r.stream, leave)
	request := http.Request{Method: http.MethodGet, URL: s.urls[v.route], Body: http.NoBody}
	if r.upload > 0 {
		request.Body = c
	}
	s.handler.ServeHTTP(c, request.WithContext(ctx))
	timer.Stop()
	if !v.scored {
		return
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	t := &s.tallies[v.route]
	s.offered++
	t.offered++
	if !c.reached && ctx.Err() == nil {
		s.refused++
	}
	if c.status == http.StatusOK && c.answered <= timeout {
		t.answered, t.work = t.answered+1, t.work+v.takes.Seconds()
		if r.role == critical || r.role == subject {
			s.answers = append(s.answers, c.answered)
		}
	}
}

func (s *site) handle(w http.ResponseWriter, req *http.Request) {
	c := req.Context().Value(clientKey{}).(*client)
	r := &s.routes[c.route]
	c.reached = true
	if time.Since(c.began) > 0 {
		time.Sleep(c.lag)
	}
	_, _ = req.Body.Read(nil)
	switch {
	case c.traffic.hangs:
		s.mu.Lock()
		s.hung++
		s.mu.Unlock()
		<-s.over.Done()
		return
	case c.traffic.fails:
		time.Sleep(c.takes)
		w.WriteHeader(http.StatusInternalServerError)
		return
	case r.pool == nil:
		sleep(req.Context(), c.takes)
	default:
		s.backends[r.pool].serve(req.Context(), c.takes, c.turn)
	}
	if req.Context().Err() != nil {
		return
	}
	if r.stream > 0 {
		w.Header().Set("Content-Type", "text/event-stream")
	}
	w.WriteHeader(http.StatusOK)
	if r.stream > 0 {
		_ = http.NewResponseController(w).Flush()
		time.Sleep(r.stream)
	}
}

// result scores each role. On a pool that cannot do all that is asked of it, the
// possible answers are those that would fill the time that other roles left free.
func (s *site) result() Result {
	type sum struct{ offered, answered, asked, work, others float64 }
	pools, roles := map[*pool]*sum{}, map[role]*sum{bystander: {}, critical: {}, unscored: {}}
	for i, r := range s.routes {
		if pools[r.pool] == nil {
			pools[r.pool] = new(sum)
		}
		t, p := s.tallies[i], pools[r.pool]
		if r.role != subject {
			p.others += t.work
			p = roles[r.role]
		}
		p.offered, p.answered, p.work = p.offered+t.offered, p.answered+t.answered, p.work+t.work
		p.asked += t.offered * r.after.service.mean.Seconds()
	}
	percent := func(part, whole float64) float64 { return min(100, 100*(part+1e-9)/(whole+1e-9)) }
	result := Result{
		Goodput:    100,
		Bystanders: percent(roles[bystander].answered, roles[bystander].offered),
		Critical:   percent(roles[critical].answered, roles[critical].offered),
		Refused:    100 * s.refused / s.offered,
	}
	for pool, p := range pools {
		share := percent(p.answered, p.offered)
		if pool != nil {
			if free := float64(pool.workers)*s.lasts.Seconds() - p.others; p.asked > free {
				share = percent(p.work, max(free, 0))
			}
		}
		result.Goodput = min(result.Goodput, share)
	}
	if slices.Sort(s.answers); len(s.answers) > 0 {
		result.P50 = s.answers[len(s.answers)/2]
	}
	return result
}
