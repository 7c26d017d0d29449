package main

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/asynckit/asynckit/examples/tutorial/load"
)

// build compiles the steps into dir.
func build(dir string, steps []string) error {
	args := []string{"build", "-o", dir}
	for _, step := range steps {
		args = append(args, "github.com/asynckit/asynckit/examples/tutorial/"+step)
	}
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("building the steps, which works only inside a clone: %w\n%s", err, out)
	}
	return nil
}

// A run is one step's process, with a price service of its own.
type run struct {
	step    string
	addr    string
	process *exec.Cmd
	prices  *load.Prices
	server  *httptest.Server
	result  load.Result
}

// runAll puts a new process of each step through s, all at the same time.
func runAll(dir string, steps []string, s load.Scenario) ([]*run, error) {
	var runs []*run
	for _, step := range steps {
		r := &run{step: step, prices: load.NewPrices(s)}
		defer r.close()
		if err := r.start(dir); err != nil {
			return nil, fmt.Errorf("starting %s: %w", step, err)
		}
		runs = append(runs, r)
	}
	errs := make([]error, len(runs))
	var wg sync.WaitGroup
	for i, r := range runs {
		wg.Go(func() {
			r.result = load.Offer(s, &http.Transport{MaxIdleConnsPerHost: s.Requests()}, "http://"+r.addr+"/quotes/tea")
		})
		if s.Stop {
			wg.Go(func() { errs[i] = r.stopAfter(s.Requests()) })
		}
	}
	wg.Wait()
	return runs, errors.Join(errs...)
}

func (r *run) start(dir string) error {
	r.server = httptest.NewServer(r.prices)
	ln, err := net.Listen("tcp", "127.0.0.1:0") // only to find a free port
	if err != nil {
		return err
	}
	r.addr = ln.Addr().String()
	if err := ln.Close(); err != nil {
		return err
	}
	process := exec.Command(filepath.Join(dir, r.step), "-addr", r.addr, "-prices", r.server.URL)
	if err := process.Start(); err != nil {
		return err
	}
	r.process = process
	return until("it to listen", func() bool {
		conn, err := net.Dial("tcp", r.addr)
		return err == nil && conn.Close() == nil
	})
}

// stopAfter does what a deploy does, once the price service has had n calls.
func (r *run) stopAfter(n int) error {
	err := until(r.step+" to call the price service", func() bool {
		calls, _ := r.prices.Calls()
		return calls >= n
	})
	return errors.Join(err, r.process.Process.Signal(syscall.SIGTERM))
}

func (r *run) close() {
	if r.process != nil {
		_ = r.process.Process.Kill() // it may have exited already
		_ = r.process.Wait()         // this only reports the kill
	}
	r.server.Close()
}

func until(what string, done func() bool) error {
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > 20*time.Second {
			return errors.New("gave up waiting for " + what)
		}
	}
	return nil
}
