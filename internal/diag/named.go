package diag

import (
	"fmt"
	"strings"
)

// DumpNamed returns the groups of [Dump] whose goroutines are labelled with name.
func DumpNamed(name string) string {
	label := fmt.Sprintf("%q:%q", "asynckit.name", name)
	var b strings.Builder
	_, groups, _ := strings.Cut(Dump(), "\n") // the first line is the total
	for group := range strings.SplitAfterSeq(groups, "\n\n") {
		if strings.Contains(group, label) {
			b.WriteString(group)
		}
	}
	return b.String()
}
