// Command tutorial measures the five steps of docs/tutorial.md. It builds each as
// a program, runs them side by side on loopback, and prints what their clients got.
//
// With -prices it only plays the price service, for a step that you run yourself.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"text/tabwriter"
	"time"

	"github.com/asynckit/asynckit/examples/tutorial/load"
)

var steps = []string{"step1", "step2", "step3", "step4", "step5"}

func main() {
	prices := flag.Bool("prices", false, "send no traffic, and serve prices on localhost:8081")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "tutorial: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}
	if *prices {
		log.Fatal(http.ListenAndServe("localhost:8081", load.NewPrices(load.Healthy)))
	}
	if err := measure(os.Stdout, steps, load.Healthy, load.Hang, load.Flaky, load.Overload, load.Deploy); err != nil {
		log.Fatal(err)
	}
}

// measure prints a table for each scenario, with a row for each step.
func measure(out io.Writer, steps []string, scenarios ...load.Scenario) error {
	dir, err := os.MkdirTemp("", "tutorial")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := build(dir, steps); err != nil {
		return err
	}
	for _, s := range scenarios {
		runs, err := runAll(dir, steps, s)
		if err != nil {
			return err
		}
		if err := report(out, s, runs); err != nil {
			return err
		}
	}
	return nil
}

func report(out io.Writer, s load.Scenario, runs []*run) error {
	_, err := fmt.Fprintf(out, "%s: %d requests in %v\n", s.Name, s.Requests(), s.For)
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "\t200\t500\t503\t504\tno answer\tprice calls")
	for _, r := range runs {
		fmt.Fprint(table, r.step)
		for _, status := range []int{200, 500, 503, 504, load.NoAnswer} {
			if n := len(r.result[status]); n > 0 {
				fmt.Fprintf(table, "\t%d (%d ms)", n, r.result.Median(status).Round(time.Millisecond).Milliseconds())
			} else {
				fmt.Fprint(table, "\t-")
			}
		}
		calls, _ := r.prices.Calls()
		fmt.Fprintf(table, "\t%d\n", calls)
	}
	fmt.Fprintln(table)
	return errors.Join(err, table.Flush())
}
