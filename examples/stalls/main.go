// Stalls brings a pool to a halt in one of five ways, and prints what someone on
// call would see: its Stats, the watchdog's dump, and where to find a profile.
//
//	go run ./examples/stalls deadlock
//
// The pool and the load are the same each time, and only the task differs. A run
// ends by itself after three seconds. docs/diagnosing.md explains the output.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
)

func main() {
	log.SetFlags(0)
	st, ok := stalls[strings.ToLower(strings.Join(os.Args[1:], ""))]
	if !ok {
		log.Fatal("usage: stalls ", strings.Join(slices.Sorted(maps.Keys(stalls)), " | "))
	}
	e, err := run(st, time.Second)
	if err == nil {
		err = e.print(os.Stdout, os.TempDir())
	}
	if err != nil {
		log.Fatal(err)
	}
}

// print writes the evidence to w, and its profile, if any, to a new file in dir.
func (e *evidence) print(w io.Writer, dir string) error {
	fmt.Fprintf(w, "The watchdog's dump:\n\n%s", e.dump)
	fmt.Fprintln(w, "finished  Running  Queued  Rejected  OldestWait")
	for _, s := range e.samples {
		fmt.Fprintf(w, "%8d %8d %7d %9d %11v\n", s.finished, s.Running, s.Queued, s.Rejected, s.OldestWait.Round(time.Millisecond))
	}
	for _, b := range e.permits {
		fmt.Fprintf(w, "bulkhead %s: InUse %d of %d, Waiting %d, OldestWait %v\n", b.Name, b.InUse, b.Limit, b.Waiting, b.OldestWait.Round(time.Millisecond))
	}
	if e.profile.Len() == 0 {
		return nil
	}
	f, err := os.CreateTemp(dir, "stalls-*.pprof")
	if err != nil {
		return err
	}
	_, err = f.Write(e.profile.Bytes())
	fmt.Fprintln(w, "\nRead the profile with: go tool pprof -top -cum", f.Name())
	return errors.Join(err, f.Close())
}
