package asynckit_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// files returns the text of every file with the extension, by path.
func files(t *testing.T, ext string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() || filepath.Ext(path) != ext {
			return err
		}
		text, err := os.ReadFile(path)
		texts[path] = string(text)
		return err
	}))
	require.NotEmpty(t, texts)
	return texts
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// Each Go block in the manual is an excerpt of a source file, so it cannot go
// stale. A line that holds only "// ..." stands for code left out.
func TestSnippetsAreCompiled(t *testing.T) {
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	if !slices.ContainsFunc(sources, func(s string) bool { return strings.HasPrefix(s, "// Package cases ") }) {
		t.Skip("a downloaded module lacks the nested modules that the manual quotes")
	}
	block := regexp.MustCompile("(?s)```go\n(.*?)```")
	gap := regexp.MustCompile(`(?m)^\s*// \.\.\.$`)
	for page, text := range files(t, ".md") {
		for _, match := range block.FindAllStringSubmatch(text, -1) {
			for _, part := range gap.Split(match[1], -1) {
				want := squeeze(part)
				found := slices.ContainsFunc(sources, func(s string) bool { return strings.Contains(s, want) })
				assert.True(t, found, "%s: no source file has\n%s", page, part)
			}
		}
	}
}

func TestLinksResolve(t *testing.T) {
	code := regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	link := regexp.MustCompile(`\]\(([^):#]+)(#[^)]*)?\)`)
	for page, text := range files(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(page), match[1]))
			assert.NoError(t, err, "a link in %s", page)
		}
	}
}
