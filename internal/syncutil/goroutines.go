package syncutil

import (
	"context"
	"fmt"
	"runtime/pprof"
	"strings"
)

// Labels returns a context that carries only the pprof labels of one primitive.
// Passing it to [pprof.SetGoroutineLabels] replaces the labels that a goroutine
// inherited from the request that happened to start it.
func Labels(kind, name string) context.Context {
	return pprof.WithLabels(context.Background(), pprof.Labels("asynckit.kind", kind, "asynckit.name", name))
}

// Dump returns the stacks of all goroutines, grouped by stack and labels, the
// largest group first. A blank line follows each group.
func Dump() string {
	var b strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&b, 1) // a Builder cannot fail
	return b.String()
}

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
