package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/asynckit/asynckit/bench/overload"
)

// A table is lines of cells, the heading first.
type table [][]string

func (t table) print(w io.Writer) {
	tw := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, line := range t {
		fmt.Fprintln(tw, strings.Join(line, "\t"))
	}
	tw.Flush()
}

func (t table) markdown() string {
	var b strings.Builder
	for i, line := range t {
		fmt.Fprintf(&b, "| %s |\n", strings.Join(line, " | "))
		if i == 0 {
			fmt.Fprintf(&b, "%s|\n", strings.Repeat("|---", len(line)))
		}
	}
	return b.String()
}

func costTable(rows []row, described bool) table {
	t := table{{"Case", "asynckit", "Allocs", "Best peer", "Its cost", "Its allocs", "Ratio", "Target"}}
	if described {
		t[0] = append(t[0], "One operation")
	}
	for _, r := range rows {
		line := []string{r.Name, quantity(r.ours.value, r.Metric), r.allocs(r.ours), "-", "-", "-", "-", "-"}
		if len(r.peers) > 0 {
			best := r.peers[0]
			copy(line[3:], []string{best.name, quantity(best.value, r.Metric), r.allocs(best), fmt.Sprintf("%.2fx", r.ratio())})
		}
		if r.Target > 0 {
			line[7] = fmt.Sprintf("%.3gx %s", r.Target, verdict(r.ratio() >= r.Target))
		}
		if described {
			line = append(line, r.What)
		}
		t = append(t, line)
	}
	return t
}

// headlineTable is the short form of costTable, for the benchmark page.
func headlineTable(rows []row) table {
	t := table{{"Work", "asynckit", "Fastest peer", "Its cost", "Ratio", "Case"}}
	for _, r := range rows {
		best := r.peers[0]
		t = append(t, []string{r.What, quantity(r.ours.value, r.Metric), best.name, quantity(best.value, r.Metric),
			fmt.Sprintf("%.2fx", r.ratio()), "`" + r.Name + "`"})
	}
	return t
}

func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}

// allocs is blank for a case with its own metric, whose b.N counts something else.
func (r row) allocs(s score) string {
	if r.Metric != "" {
		return "-"
	}
	return fmt.Sprint(s.allocs)
}

// quantity formats a value of a metric.
func quantity(v float64, metric string) string {
	switch metric {
	case "live-B":
		return fmt.Sprintf("%.0f B", v)
	case "x-ideal":
		return fmt.Sprintf("%.2f of ideal", v)
	}
	unit := "ns"
	for _, larger := range []string{"µs", "ms", "s"} {
		if v < 999.5 {
			break
		}
		v, unit = v/1000, larger
	}
	if metric == "p99-ns" {
		unit += " at p99"
	}
	return fmt.Sprintf("%.3g %s", v, unit)
}

// pick returns the rows of whole services or of single routes, main or extra.
func pick(rows []overload.Row, service, extra bool) []overload.Row {
	return slices.DeleteFunc(slices.Clone(rows), func(r overload.Row) bool { return r.Service != service || r.Extra != extra })
}

// serviceTable shows, for each limiter, the figures that a row has a target for.
func serviceTable(rows []overload.Row) table {
	if len(rows) == 0 {
		return nil
	}
	t := table{{"A whole service", "Figures"}}
	for _, r := range rows[0].Results {
		t[0] = append(t[0], r.Limiter)
	}
	t[0] = append(t[0], "Target")
	for _, row := range rows {
		want := row.Target
		cell := func(figures ...any) string {
			var shown []string
			for i, wanted := range []bool{want.Bystanders > 0, want.Goodput > 0, want.Critical > 0, want.Hung > 0, want.P50 > 0, want.Healthy} {
				if wanted {
					shown = append(shown, fmt.Sprint(figures[i]))
				}
			}
			return strings.Join(shown, " / ")
		}
		line := []string{row.Scenario, cell("bystanders", "goodput", "critical", "hung", "p50", "refused")}
		for _, r := range row.Results {
			percent := func(v float64) string { return fmt.Sprintf("%.1f", v) }
			line = append(line, cell(percent(r.Bystanders), percent(r.Goodput), percent(r.Critical), int(r.Hung), quantity(float64(r.P50), ""), percent(r.Refused)))
		}
		target := cell(want.Bystanders, want.Goodput, want.Critical, want.Hung, quantity(float64(want.P50), ""), 0.1)
		t = append(t, append(line, target+" "+verdict(want.Met(row.Results[0]))))
	}
	return t
}

func overloadTable(rows []overload.Row) table {
	if len(rows) == 0 {
		return nil
	}
	t := table{{"One route: goodput % / critical success %"}}
	for _, r := range rows[0].Results {
		t[0] = append(t[0], r.Limiter)
	}
	t[0] = append(t[0], "Our p50", "We refused", "Target")
	for _, row := range rows {
		line := []string{row.Scenario}
		for _, r := range row.Results {
			line = append(line, fmt.Sprintf("%.1f / %.1f", r.Goodput, r.Critical))
		}
		ours := row.Results[0]
		target := fmt.Sprintf("%g", row.Target.Goodput)
		if row.Target.Critical > 0 {
			target += fmt.Sprintf(" / %g", row.Target.Critical)
		}
		if row.Target.P50 > 0 {
			target += fmt.Sprintf(", p50 under %v", row.Target.P50)
		}
		if row.Target.Healthy {
			target += ", at most 0.1% refused"
		}
		t = append(t, append(line, quantity(float64(ours.P50), ""), fmt.Sprintf("%.1f%%", ours.Refused), target+" "+verdict(row.Target.Met(ours))))
	}
	return t
}
