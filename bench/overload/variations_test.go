package overload

import (
	"fmt"
	"time"

	"github.com/asynckit/asynckit/admission"
)

// variations are the main systems at other rates and sizes, and in combination.
func variations() []system {
	ten, four := &pool{10}, &pool{4}
	all := []system{
		{name: "healthy, 1,500 event streams a second stay for 20 s", want: allWell, lasts: 10 * second, coldOnly: true, routes: withBystanders(
			route{path: "/events", after: at(1500, 2*ms), stream: 20 * second})},
		{name: "healthy, 900 long polls a second of 20 s", want: allWell, coldOnly: true, routes: []route{
			{path: "/poll", after: exactly(900, 20*second), timeout: minute}}},
		{name: "half of a route's requests hang for ever", want: Target{Hung: 10_100}, coldOnly: true, routes: []route{
			{path: "/orders", role: unscored, after: at(700, 20*ms)},
			{path: "/orders", role: unscored, after: traffic{rate: 700, service: typical, hangs: true}}}},
		{name: "a dependency turns 10x slower and fills its pool", want: Target{Goodput: 75, Bystanders: 99.9}, warmOnly: true, routes: withBystanders(
			route{path: "/orders", before: at(300, 30*ms), after: at(300, 300*ms), pool: &pool{30}, timeout: 2 * second})},
		{name: "healthy, a dependency turns slower after an overload", want: Target{Goodput: 99}, warmOnly: true, lasts: 3 * second, routes: []route{
			{path: "/orders", before: at(600, 20*ms), pool: four},
			{path: "/orders", after: at(100, 150*ms), timeout: 5 * second}}},
		{name: "a flooding tenant, quiet ones and a Critical route", want: Target{Goodput: 90, Bystanders: 99, Critical: 98}, routes: []route{
			{path: "/orders", role: bystander, before: at(40, 20*ms), after: at(40, 20*ms), pool: four, tenants: 20},
			{path: "/pay", role: critical, before: at(20, 20*ms), after: at(20, 20*ms), pool: four, tenants: 5, priority: admission.Critical},
			{path: "/orders", after: at(600, 20*ms), pool: four, tenants: 1}}},
	}
	for _, rate := range []float64{30, 1000} {
		all = append(all,
			system{name: fmt.Sprintf("healthy, 30%% of %g/s on one route are long polls", rate), want: allWell, routes: []route{
				calm("/orders", subject, at(0.7*rate, 10*ms), ten),
				{path: "/orders", after: exactly(0.3*rate, 20*second), timeout: minute}}},
			system{name: fmt.Sprintf("healthy, nine in ten of %g/s hang up early", rate), want: allWell, routes: []route{
				calm("/orders", subject, at(0.1*rate, 500*ms), nil).waiting(5 * second),
				{path: "/orders", role: unscored, after: at(0.9*rate, 500*ms), timeout: 20 * ms}}},
			turningSlower(rate, 50*ms), turningSlower(rate, 100*ms))
	}
	return append(all, turningSlower(200, 80*ms))
}

func turningSlower(rate float64, from time.Duration) system {
	return system{
		name: fmt.Sprintf("healthy, %g/s turn 10x slower from %v", rate, from), want: Target{Goodput: 99}, warmOnly: true,
		routes: []route{{path: "/orders", before: at(rate, from), after: at(rate, 10*from), timeout: 100 * from}},
	}
}
