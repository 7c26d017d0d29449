package overload

import (
	"fmt"
	"time"

	"github.com/asynckit/asynckit/admission"
)

// A system is a whole service: routes, the pools behind them, and some trouble.
type system struct {
	name   string
	want   Target
	lasts  time.Duration // how long the trouble does; 0: 20 s
	routes []route

	warmOnly bool // from cold it would be no trouble
	coldOnly bool
}

// A route is a stream of requests to one path. Several may share a path.
type route struct {
	path          string
	role          role
	before, after traffic // the trouble

	pool     *pool // nil: it needs no worker
	priority admission.Priority
	tenants  int           // how many share the traffic; 0: it has no tenant
	timeout  time.Duration // when clients hang up; 0: after a second
	upload   time.Duration // how long clients take to send the body
	stream   time.Duration // how long an event stream stays open once it has started
}

// A role says which figure of the Result a route counts towards.
type role int

const (
	subject role = iota // Goodput, which is that of the pool that does worst
	bystander
	critical
	unscored
)

type traffic struct {
	rate    float64
	service service
	fails   bool // with status 500, after its service time and without a worker
	hangs   bool // until the run is over
}

type pool struct{ workers int }

func at(rate float64, mean time.Duration) traffic { return traffic{rate: rate, service: usual(mean)} }

func exactly(rate float64, d time.Duration) traffic {
	return traffic{rate: rate, service: logNormal(d, 0.01)}
}

func failingAfter(rate float64, d time.Duration) traffic {
	t := exactly(rate, d)
	t.fails = true
	return t
}

func calm(path string, as role, t traffic, p *pool) route {
	return route{path: path, role: as, before: t, after: t, pool: p}
}

// word returns a name that does not look like an id.
func word(i int) string { return fmt.Sprintf("%c%c", 'a'+i/26, 'a'+i%26) }

func withBystanders(routes ...route) []route {
	return append(routes, calm("/quick", bystander, at(300, 5*ms), &pool{8}), calm("/search", bystander, at(200, 80*ms), &pool{40}))
}

func sharing(routes int, load float64) system {
	s := system{
		name: fmt.Sprintf("%d routes share a pool at %gx", routes, load),
		want: Target{Goodput: 93, Critical: 98, P50: 150 * ms},
	}
	p := &pool{5}
	for i := range routes {
		share := 250 / float64(routes)
		s.routes = append(s.routes, route{path: "/" + word(i), before: at(share/2, 20*ms), after: at(load*share, 20*ms), pool: p})
	}
	rare := calm("/pay", critical, at(5, 20*ms), p)
	rare.priority = admission.Critical
	s.routes = append(s.routes, rare)
	return s
}

func polling(hold time.Duration, path string) system {
	return system{name: fmt.Sprintf("healthy, 30%% long polls of %v on %s", hold, path), want: allWell, routes: withBystanders(
		calm("/orders", subject, at(200, 20*ms), &pool{10}),
		route{path: path, after: exactly(300, hold), timeout: minute},
	)}
}

var (
	spared  = Target{Bystanders: 99.9}
	allWell = Target{Goodput: 99.9, Bystanders: 99.9, Healthy: true}
)

func systems() []system {
	one, twenty, fifteen := &pool{10}, &pool{20}, &pool{15}
	all := []system{
		{name: "a route at 3x its pool", want: Target{Goodput: 90, Bystanders: 99.9}, routes: withBystanders(
			route{path: "/orders", before: at(100, 50*ms), after: at(600, 50*ms), pool: one})},
		{name: "30% of traffic times out after 800 ms", want: spared, routes: withBystanders(
			route{path: "/orders", role: unscored, before: at(215, 20*ms), after: failingAfter(215, 800*ms)})},
		{name: "85% of traffic times out after 800 ms", want: spared, lasts: 10 * second, routes: withBystanders(
			route{path: "/orders", role: unscored, before: at(500, 20*ms), after: failingAfter(2800, 800*ms)})},
		{name: "a dependency hangs for ever", want: Target{Bystanders: 99.9, Hung: 1500}, routes: withBystanders(
			route{path: "/orders", role: unscored, before: at(300, 20*ms), after: traffic{rate: 300, service: typical, hangs: true}})},
		{name: "a 2 s route at 3x, clients wait 10 s", want: Target{Goodput: 75, Bystanders: 99.9}, lasts: minute, routes: withBystanders(
			route{path: "/report", before: at(5, 2*second), after: at(30, 2*second), pool: twenty, timeout: 10 * second})},
		{name: "two pools at 3x, 20 ms and 100 ms", want: Target{Goodput: 85}, routes: []route{
			{path: "/orders", before: at(250, 20*ms), after: at(1500, 20*ms), pool: one},
			{path: "/report", before: at(100, 100*ms), after: at(600, 100*ms), pool: twenty}}},
		polling(2*second, "/poll"), polling(20*second, "/poll"), polling(2*second, "/orders"), polling(20*second, "/orders"),
		{name: "healthy, 1,500 event streams a second", want: allWell, lasts: 10 * second, routes: withBystanders(
			route{path: "/events", before: at(10, 2*ms), after: at(1500, 2*ms), stream: 5 * second})},
		{name: "healthy, 100 uploads a second of 3 s", want: allWell, routes: withBystanders(
			calm("/files", subject, at(20, 20*ms), one),
			route{path: "/files", after: at(100, 20*ms), pool: one, upload: 3 * second, timeout: 10 * second})},
		{name: "healthy, a 3 s route appears at 150/s", want: allWell, routes: withBystanders(
			route{path: "/report", after: at(150, 3*second), timeout: minute})},
		{name: "healthy, a dependency turns 10x slower", want: Target{Goodput: 99, Bystanders: 99.9}, warmOnly: true, routes: withBystanders(
			route{path: "/orders", before: at(300, 20*ms), after: at(300, 200*ms), timeout: 2 * second})},
		{name: "healthy, a dependency turns far slower", want: Target{Goodput: 90, Bystanders: 99.9}, warmOnly: true, routes: withBystanders(
			route{path: "/orders", before: at(300, 20*ms), after: at(300, second), timeout: 10 * second})},
		{name: "healthy, 4, 40 and 400 ms fill 85% of a pool", want: Target{Goodput: 99.9, Healthy: true}, routes: []route{
			calm("/quick", subject, at(500, 4*ms), fifteen), calm("/search", subject, at(120, 40*ms), fifteen),
			{path: "/report", before: at(15, 400*ms), after: at(15, 400*ms), pool: fifteen, timeout: 5 * second}}},
		{name: "healthy, nine in ten clients hang up early", want: allWell, routes: withBystanders(
			calm("/orders", subject, at(50, 200*ms), nil).waiting(3*second),
			route{path: "/orders", role: unscored, after: at(450, 200*ms), timeout: 50 * ms})},
		{name: "a High and a Low route share a pool", want: Target{Goodput: 90, Critical: 99}, routes: []route{
			{path: "/pay", role: critical, before: at(150, 20*ms), after: at(150, 20*ms), pool: one, priority: admission.High},
			{path: "/feed", before: at(100, 20*ms), after: at(1350, 20*ms), pool: one, priority: admission.Low}}},
		{name: "a 1 s query at 2.5x fills a 5 ms route's pool", want: Target{Goodput: 70, Bystanders: 90}, lasts: minute, routes: []route{
			calm("/quick", bystander, at(300, 5*ms), twenty),
			{path: "/report", before: at(5, second), after: at(50, second), pool: twenty, timeout: 5 * second}}},
		{name: "one tenant floods a route, beside 50 quiet ones", want: Target{Goodput: 90, Bystanders: 99}, routes: []route{
			{path: "/orders", role: bystander, before: at(200, 20*ms), after: at(200, 20*ms), pool: one, tenants: 50},
			{path: "/orders", after: at(1800, 20*ms), pool: one, tenants: 1}}},
		{name: "nine in ten requests of a route fail slowly", want: Target{Goodput: 85, Bystanders: 99.9}, routes: withBystanders(
			calm("/orders", subject, at(50, 20*ms), one),
			route{path: "/orders", role: unscored, before: at(450, 20*ms), after: failingAfter(450, 800*ms)})},
		{name: "49 in 50 requests of a route fail slowly", want: Target{Goodput: 85}, warmOnly: true, routes: []route{
			calm("/orders", subject, at(15, 20*ms), one),
			{path: "/orders", role: unscored, before: at(735, 20*ms), after: failingAfter(735, 800*ms)}}},
		{name: "uploads of 1 s at 3x their pool", want: Target{Goodput: 75}, routes: []route{
			{path: "/files", before: at(100, 50*ms), after: at(600, 50*ms), pool: one, upload: second, timeout: 3 * second}}},
		{name: "10x for 3 s, one route", want: Target{Critical: 90}, lasts: 3 * second, coldOnly: true, routes: []route{
			{path: "/orders", after: at(4500, 20*ms), pool: one},
			{path: "/orders", role: critical, after: at(500, 20*ms), pool: one, priority: admission.Critical}}},
	}
	for _, routes := range []int{1, 5, 40, 300} {
		all = append(all, sharing(routes, 2), sharing(routes, 10))
	}
	return all
}

func (r route) waiting(timeout time.Duration) route {
	r.timeout = timeout
	return r
}
