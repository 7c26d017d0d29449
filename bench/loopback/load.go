package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"sync"
	"time"
)

// A plan is the load for a server on a loopback port.
type plan struct {
	Port   int
	Lasts  time.Duration
	Routes []route
}

type tally struct{ Offered, Answered float64 }

// sendLoad reads a plan, and writes a tally for each of its routes. Arrivals are
// Poisson and do not wait for answers. Clients give up after a second.
func sendLoad(in io.Reader, out io.Writer) error {
	var p plan
	if err := json.NewDecoder(in).Decode(&p); err != nil {
		return err
	}
	runtime.GOMAXPROCS(1)
	client := &http.Client{Timeout: time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 2000}}
	tallies := make([]tally, len(p.Routes))
	var mu sync.Mutex
	var requests sync.WaitGroup
	began := time.Now()
	for i, r := range p.Routes {
		url := fmt.Sprintf("http://127.0.0.1:%d%s", p.Port, r.Path)
		requests.Go(func() {
			for at := time.Duration(0); at < p.Lasts; at += time.Duration(rand.ExpFloat64() / r.Rate * 1e9) {
				time.Sleep(at - time.Since(began))
				requests.Go(func() {
					ok := get(client, url)
					mu.Lock()
					defer mu.Unlock()
					if tallies[i].Offered++; ok {
						tallies[i].Answered++
					}
				})
			}
		})
	}
	requests.Wait()
	return json.NewEncoder(out).Encode(tallies)
}

func get(client *http.Client, url string) bool {
	resp, err := client.Get(url)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	return err == nil && resp.StatusCode == http.StatusOK
}
