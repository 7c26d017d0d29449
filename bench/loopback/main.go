// Command loopback overloads a real server in real time, with the load from a
// second process, and prints how many requests were answered in time. It takes
// about 30 s and needs an otherwise idle machine.
//
// The server runs on one core, so that on a machine with two the load has the other.
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/admission"
)

// A route is one handler, its load and its target.
type route struct {
	Path     string
	Rate     float64 // requests a second
	capacity float64 // answers a second, if that is less
	target   float64 // percent of the possible answers
	handler  http.HandlerFunc
}

type scenario struct {
	name   string
	routes func() []route
}

var scenarios = []scenario{
	{"a route at 3x its pool", func() []route {
		return []route{
			{"/orders", 600, 200, 90, pooled(10, 50*time.Millisecond)},
			{"/quick", 300, 0, 99.9, pooled(100, 5*time.Millisecond)},
			{"/search", 200, 0, 99.9, pooled(100, 80*time.Millisecond)},
		}
	}},
	{"2 ms of CPU at 2x", func() []route { return []route{computing(2*time.Millisecond, 90)} }},
	{"20 ms of CPU at 2x", func() []route { return []route{computing(20*time.Millisecond, 90)} }},
	{"20 ms of CPU at 2x, beside a light route", func() []route {
		return []route{computing(20*time.Millisecond, 90), {"/quick", 100, 0, 99, pooled(100, 5*time.Millisecond)}}
	}},
}

func pooled(workers int, takes time.Duration) http.HandlerFunc {
	pool := make(chan struct{}, workers)
	return func(http.ResponseWriter, *http.Request) {
		pool <- struct{}{}
		time.Sleep(takes)
		<-pool
	}
}

// computing returns a route whose handler only computes, at twice what one core can
// do. Its capacity is the ceiling of that computation alone, with nothing left for HTTP.
func computing(takes time.Duration, target float64) route {
	const sample = 50_000_000
	began := time.Now()
	spin(sample)
	turns, capacity := int(sample*takes.Seconds()/time.Since(began).Seconds()), 1/takes.Seconds()
	return route{"/compute", 2 * capacity, capacity, target, func(http.ResponseWriter, *http.Request) { spin(turns) }}
}

// sink keeps the compiler from dropping the work of spin.
var sink atomic.Uint64

func spin(turns int) {
	var x uint64
	for range turns {
		x = x*6364136223846793005 + 1442695040888963407
	}
	sink.Store(x)
}

func main() {
	log.SetFlags(0)
	var (
		lasts   = flag.Duration("time", 6*time.Second, "how long each load lasts")
		only    = flag.String("run", "", "run the scenarios that match this `regexp`")
		limited = flag.Bool("limiter", true, "put admission in front of the server")
		load    = flag.Bool("load", false, "be the process that sends the load, as described on standard input")
	)
	flag.Parse()
	if *load {
		if err := sendLoad(os.Stdin, os.Stdout); err != nil {
			log.Fatal(err)
		}
		return
	}
	match, err := regexp.Compile(*only)
	if err != nil {
		log.Fatalf("-run: %v", err)
	}
	runtime.GOMAXPROCS(1)
	fmt.Println("| Scenario | Route | Offered a second | Answered in time | Of the possible | Target |\n|---|---|---|---|---|---|")
	for _, s := range scenarios {
		if match.MatchString(s.name) {
			if err := run(s, *lasts, *limited); err != nil {
				log.Fatalf("%s: %v", s.name, err)
			}
		}
	}
}

func run(s scenario, lasts time.Duration, limited bool) error {
	routes, mux := s.routes(), http.NewServeMux()
	for _, r := range routes {
		mux.Handle(r.Path, r.handler)
	}
	server := &http.Server{Handler: mux}
	if limited {
		gate := admission.New(admission.Config{})
		server.Handler = gate.Middleware(mux)
		defer gate.Close(context.Background()) // so that the next scenario starts idle
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go server.Serve(listener) //nolint:errcheck // a failure shows as requests that were not answered
	defer server.Close()

	tallies, err := loadFromChild(plan{listener.Addr().(*net.TCPAddr).Port, lasts, routes})
	if err != nil {
		return err
	}
	for i, r := range routes {
		t := tallies[i]
		possible := t.Offered
		if r.capacity > 0 {
			possible = r.capacity * lasts.Seconds()
		}
		share, verdict := min(100, 100*t.Answered/possible), "met"
		if share < r.target {
			verdict = "MISSED"
		}
		fmt.Printf("| %s | %s | %.0f | %.1f | %.1f%% | %g%% %s |\n",
			s.name, r.Path, t.Offered/lasts.Seconds(), t.Answered/lasts.Seconds(), share, r.target, verdict)
	}
	return nil
}

func loadFromChild(p plan) (tallies []tally, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(p)
	if err != nil {
		return nil, err
	}
	child := exec.Command(self, "-load")
	child.Stdin, child.Stderr = strings.NewReader(string(text)), os.Stderr
	if text, err = child.Output(); err != nil {
		return nil, err
	}
	return tallies, json.Unmarshal(text, &tallies)
}
