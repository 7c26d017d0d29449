// Package diag labels goroutines and dumps their stacks.
package diag

import (
	"context"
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
