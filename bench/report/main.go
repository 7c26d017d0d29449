// Command report measures asynckit beside its peers and prints the tables.
// Run it from the bench directory, or through "make bench".
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/asynckit/asynckit/bench/cases"
)

// options are the command's flags.
type options struct {
	match          *regexp.Regexp // nil: no -run
	all, targets   bool
	cost, overload bool
	docs           string
	rounds         int
	each           time.Duration
}

func main() {
	log.SetFlags(0)
	var o options
	flags := flag.NewFlagSet("report", flag.ExitOnError) // apart from those of package testing
	flags.Func("run", "measure the cases that match this `regexp`, and no overload", func(s string) (err error) {
		o.match, err = regexp.Compile(s)
		return err
	})
	flags.BoolVar(&o.targets, "targets", false, "measure the cases that have a target, and no overload")
	flags.BoolVar(&o.all, "all", false, "add the other cases, their varied inputs, the extra overload workloads and more seeds")
	flags.BoolVar(&o.cost, "cost", true, "measure the cost of operations")
	flags.BoolVar(&o.overload, "overload", true, "simulate overload")
	flags.StringVar(&o.docs, "docs", "", "rewrite the tables and charts in this `directory`; implies -all")
	flags.IntVar(&o.rounds, "rounds", 7, "how many times each contender runs; three times as many where there is a target")
	flags.DurationVar(&o.each, "time", 25*time.Millisecond, "how long a contender runs in one round")
	_ = flags.Parse(os.Args[1:]) // exits on an error
	some := o.match != nil || o.targets
	switch {
	case o.rounds < 1 || o.each <= 0:
		log.Fatal("-rounds and -time must be positive")
	case o.docs != "" && some:
		log.Fatal("-docs needs every case, so it cannot go with -run or -targets")
	}
	o.all = o.all || o.docs != ""

	testing.Init()
	if o.cost {
		if err := reportCost(o); err != nil {
			log.Fatal(err)
		}
	}
	if o.overload && !some {
		if err := reportOverload(o); err != nil {
			log.Fatal(err)
		}
	}
}

// wants reports whether the flags ask for c. With none, they ask for the headlines.
func (o options) wants(c cases.Case) bool {
	switch {
	case o.match != nil && !o.match.MatchString(c.Name):
		return false
	case o.targets:
		return c.Target > 0
	}
	return o.all || isHeadline(c.Name) || o.match != nil && !c.Varied
}

func reportCost(o options) error {
	chosen := slices.DeleteFunc(cases.All(), func(c cases.Case) bool { return !o.wants(c) })
	if len(chosen) == 0 {
		return fmt.Errorf("no case matches %q", o.match)
	}
	var rows []row
	for i, c := range chosen {
		log.Printf("[%d/%d] %s", i+1, len(chosen), c.Name)
		switch r, err := measure(c, o.rounds, o.each); {
		case err == nil:
			rows = append(rows, r)
		case errors.Is(err, errSkipped) && o.docs == "":
			log.Print(err)
		default:
			return err
		}
	}
	fmt.Printf("\n%s\n\n", machine())
	costTable(rows, false).print(os.Stdout)
	if o.docs == "" {
		return nil
	}
	return writeCost(o.docs, rows)
}

func reportOverload(o options) error {
	log.Print("\nsimulating overload")
	scenarios, err := simulate(o.all)
	if err != nil {
		return err
	}
	for _, extra := range []bool{false, true} {
		for _, t := range []table{serviceTable(pick(scenarios, true, extra)), overloadTable(pick(scenarios, false, extra))} {
			if t != nil {
				fmt.Println()
				t.print(os.Stdout)
			}
		}
	}
	if o.docs == "" {
		return nil
	}
	return writeOverload(o.docs, scenarios)
}
