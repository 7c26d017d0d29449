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

var (
	goBlock  = regexp.MustCompile("(?s)```go\n(.*?)```")
	anyBlock = regexp.MustCompile("(?s)```.*?```")
)

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// goSources returns the text of every Go file, with its spacing squeezed.
func goSources(t *testing.T) []string {
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	if !slices.ContainsFunc(sources, func(s string) bool { return strings.HasPrefix(s, "// Package cases ") }) {
		t.Skip("a downloaded module lacks the nested modules that the manual quotes")
	}
	return sources
}

// Each Go block in the manual is an excerpt of a source file, so it cannot go
// stale. A line that holds only "// ..." stands for code left out.
func TestSnippetsAreCompiled(t *testing.T) {
	sources := goSources(t)
	gap := regexp.MustCompile(`(?m)^\s*// \.\.\.$`)
	for page, text := range files(t, ".md") {
		for _, match := range goBlock.FindAllStringSubmatch(text, -1) {
			for _, part := range gap.Split(match[1], -1) {
				want := squeeze(part)
				found := slices.ContainsFunc(sources, func(s string) bool { return strings.Contains(s, want) })
				assert.True(t, found, "%s: no source file has\n%s", page, part)
			}
		}
	}
}

// A page opens with a program that can be pasted. It is a whole source file, so
// the build checks that it lacks no import or helper.
func TestPagesOpenWithAWholeProgram(t *testing.T) {
	// Every other page is about a package, and so is a new one unless it is added here.
	guides := []string{"architecture", "demo", "diagnosing", "durations", "install", "java", "payouts", "recipes", "testing"}
	sources := goSources(t)
	for page, text := range files(t, ".md") {
		name := strings.TrimSuffix(filepath.Base(page), ".md")
		if filepath.Dir(page) != "docs" || slices.Contains(guides, name) || strings.HasPrefix(name, "benchmarks") {
			continue
		}
		block := goBlock.FindStringSubmatch(text)
		if !assert.NotNil(t, block, "%s has no Go block", page) {
			continue
		}
		program := fromPackageMain(squeeze(block[1]))
		whole := program != "" && slices.ContainsFunc(sources, func(s string) bool { return fromPackageMain(s) == program })
		assert.True(t, whole, "%s: the first Go block is not a whole file of package main", page)
	}
}

// fromPackageMain returns what follows the package clause of a program, and
// nothing for other code. A page may leave out the comment before that clause.
func fromPackageMain(code string) string {
	_, rest, _ := strings.Cut(code, "package main ")
	return rest
}

// anchors returns the names that GitHub gives to a page's headings.
func anchors(text string) []string {
	heading := regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation := regexp.MustCompile(`[^\pL\pN _-]`)
	var names []string
	for _, match := range heading.FindAllStringSubmatch(anyBlock.ReplaceAllString(text, ""), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

func TestAnchors(t *testing.T) {
	page := "# A title\n```sh\n# a comment\n```\n## Step 2: `Close`, and long-lived work\n"
	assert.Equal(t, []string{"a-title", "step-2-close-and-long-lived-work"}, anchors(page))
}

func TestLinksResolve(t *testing.T) {
	span := regexp.MustCompile("`[^`\n]*`")
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	pages := files(t, ".md")
	for page, text := range pages {
		prose := span.ReplaceAllString(anyBlock.ReplaceAllString(text, ""), "")
		for _, match := range link.FindAllStringSubmatch(prose, -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			assert.NoError(t, err, "a link in %s", page)
			if linked, ok := pages[target]; ok && anchor != "" {
				assert.Contains(t, anchors(linked), anchor, "a link from %s to %s", page, target)
			}
		}
	}
}
