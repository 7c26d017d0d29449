package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/asynckit/asynckit/bench/overload"
)

const (
	mainPage     = "benchmarks.md"
	appendixPage = "benchmarks-appendix.md"
)

// writeCost rewrites the tables and the chart of costs in dir.
func writeCost(dir string, rows []row) error {
	usual := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.Varied })
	varied := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.Varied })
	return errors.Join(
		rewrite(filepath.Join(dir, mainPage), map[string]string{
			"machine": machine() + ".\n",
			"cost":    headlineTable(headlineRows(rows)).markdown(),
		}),
		rewrite(filepath.Join(dir, appendixPage), map[string]string{
			"peers":  peerVersions() + ".\n",
			"cost":   costTable(usual, true).markdown(),
			"varied": costTable(varied, false).markdown(),
		}),
		costChart(filepath.Join(dir, "cost.png"), headlineRows(rows)))
}

// writeOverload rewrites the tables and charts of overload in dir.
func writeOverload(dir string, scenarios []overload.Row) error {
	tables := func(extra bool) map[string]string {
		return map[string]string{
			"services": serviceTable(pick(scenarios, true, extra)).markdown(),
			"routes":   overloadTable(pick(scenarios, false, extra)).markdown(),
		}
	}
	return errors.Join(
		rewrite(filepath.Join(dir, mainPage), tables(false)),
		rewrite(filepath.Join(dir, appendixPage), tables(true)),
		serviceChart(filepath.Join(dir, "services.png"), pick(scenarios, true, false)),
		overloadChart(filepath.Join(dir, "overload.png"), pick(scenarios, false, false)))
}

// rewrite replaces the named parts of the page at path.
func rewrite(path string, parts map[string]string) error {
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(old)
	for name, text := range parts {
		if page, err = splice(page, name, text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return os.WriteFile(path, []byte(page), 0o644)
}

// splice replaces what stands between the page's two markers for name.
func splice(page, name, text string) (string, error) {
	begin, end := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, ok := strings.Cut(rest, end)
	if !ok {
		return "", fmt.Errorf("no markers for %q", name)
	}
	return before + begin + "\n" + text + "\n" + end + after, nil
}

func machine() string {
	cpu := runtime.GOARCH
	info, _ := os.ReadFile("/proc/cpuinfo") // where there is none, the architecture will do
	if m := regexp.MustCompile(`model name\s*: (.+)`).FindSubmatch(info); m != nil {
		cpu = string(m[1])
	}
	return fmt.Sprintf("%s, %d cores, %s/%s, %s", cpu, runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version())
}

func peerVersions() string {
	info, _ := debug.ReadBuildInfo()
	peer := regexp.MustCompile(`failsafe-go|pond|ants|conc|samber/mo|gobreaker|backoff|x/sync|franz-go$|concurrency-limits|/rill$|dataloadgen|retryablehttp|/river$|/grpc$`)
	var versions []string
	for _, m := range info.Deps {
		if m.Replace == nil && peer.MatchString(m.Path) {
			versions = append(versions, strings.TrimPrefix(m.Path, "github.com/")+" "+m.Version)
		}
	}
	return strings.Join(versions, ", ")
}
