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

// writeDocs rewrites the generated parts of benchmarks.md in dir, and its charts.
func writeDocs(dir string, rows []row, scenarios []overload.Row) error {
	usual := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return r.Varied })
	varied := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !r.Varied })
	reference, services := pick(scenarios, false, false), pick(scenarios, true, false)

	path := filepath.Join(dir, "benchmarks.md")
	old, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	page := string(old)
	for name, text := range map[string]string{
		"machine":        machine() + ".\n\nPeers: " + peerVersions() + ".\n",
		"cost":           costTable(usual, true).markdown(),
		"varied":         costTable(varied, false).markdown(),
		"overload":       overloadTable(reference).markdown(),
		"extra":          overloadTable(pick(scenarios, false, true)).markdown(),
		"services":       serviceTable(services).markdown(),
		"services-extra": serviceTable(pick(scenarios, true, true)).markdown(),
	} {
		if page, err = splice(page, name, text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	return errors.Join(
		os.WriteFile(path, []byte(page), 0o644),
		costChart(filepath.Join(dir, "cost.png"), usual),
		serviceChart(filepath.Join(dir, "services.png"), services),
		overloadChart(filepath.Join(dir, "overload.png"), reference))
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
	peer := regexp.MustCompile(`failsafe-go|pond|ants|conc|samber/mo|gobreaker|backoff|x/sync|franz-go$`)
	var versions []string
	for _, m := range info.Deps {
		if peer.MatchString(m.Path) {
			versions = append(versions, strings.TrimPrefix(m.Path, "github.com/")+" "+m.Version)
		}
	}
	return strings.Join(versions, ", ")
}
