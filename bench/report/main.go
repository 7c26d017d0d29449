// Command report measures asynckit beside its peers and prints the tables.
// Run it from the bench directory, or through "make bench".
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/asynckit/asynckit/bench/cases"
)

func main() {
	log.SetFlags(0)
	flags := flag.NewFlagSet("report", flag.ExitOnError) // apart from those of package testing
	var (
		run    = flags.String("run", "", "measure only the cases that match this `regexp`; \"overload\" is the simulation")
		all    = flags.Bool("all", false, "add the varied inputs, the extra overload workloads and more seeds")
		docs   = flags.String("docs", "", "rewrite the tables and charts in this `directory`; implies -all")
		rounds = flags.Int("rounds", 7, "how many times each contender runs; three times as many where there is a target")
		each   = flags.Duration("time", 25*time.Millisecond, "how long a contender runs in one round")
	)
	_ = flags.Parse(os.Args[1:]) // exits on an error
	match, err := regexp.Compile(*run)
	switch {
	case err != nil:
		log.Fatalf("-run: %v", err)
	case *rounds < 1 || *each <= 0:
		log.Fatal("-rounds and -time must be positive")
	case *docs != "" && *run != "":
		log.Fatal("-docs needs every case, so it cannot go with -run")
	}
	testing.Init()
	if err := report(match, *all || *docs != "", *docs, *rounds, *each); err != nil {
		log.Fatal(err)
	}
}

func report(match *regexp.Regexp, all bool, docs string, rounds int, each time.Duration) error {
	var chosen []cases.Case
	for _, c := range cases.All() {
		if match.MatchString(c.Name) && (all || !c.Varied) {
			chosen = append(chosen, c)
		}
	}
	if len(chosen) == 0 && !match.MatchString("overload") {
		return fmt.Errorf("no case matches %q", match)
	}
	var rows []row
	for i, c := range chosen {
		log.Printf("[%d/%d] %s", i+1, len(chosen), c.Name)
		r, err := measure(c, rounds, each)
		if err != nil {
			return err
		}
		rows = append(rows, r)
	}
	fmt.Printf("\n%s\n\n", machine())
	costTable(rows, false).print(os.Stdout)
	if !match.MatchString("overload") {
		return nil
	}

	log.Print("\nsimulating overload")
	scenarios, err := simulate(all)
	if err != nil {
		return err
	}
	fmt.Print("\nOverload: goodput % / critical success %\n\n")
	overloadTable(append(pick(scenarios, false, false), pick(scenarios, false, true)...)).print(os.Stdout)
	fmt.Print("\nWhole services\n\n")
	serviceTable(append(pick(scenarios, true, false), pick(scenarios, true, true)...)).print(os.Stdout)
	if docs == "" {
		return nil
	}
	return writeDocs(docs, rows, scenarios)
}
