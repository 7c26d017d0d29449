package admission

import (
	"context"
	"fmt"
	"strings"
)

// A Priority says which requests to keep under overload. A higher one is served
// first, and takes the place of a lower one in a full queue. It does not exempt
// a request from the limit or from Config.Rate.
type Priority int

// The priorities. A request that has none is Normal.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical
)

// String returns low, normal, high or critical.
func (p Priority) String() string {
	return [...]string{"low", "normal", "high", "critical"}[p.clamp()-Low]
}

// MarshalText returns the same word as String.
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads a word of String's, in any letter case.
func (p *Priority) UnmarshalText(text []byte) error {
	for q := Low; q <= Critical; q++ {
		if strings.EqualFold(strings.TrimSpace(string(text)), q.String()) {
			*p = q
			return nil
		}
	}
	return fmt.Errorf("admission: %q is not low, normal, high or critical", text)
}

func (p Priority) clamp() Priority { return min(max(p, Low), Critical) }

type priorityKey struct{}

// WithPriority returns a context whose request is admitted at priority p.
// A value beyond Low or Critical counts as that one.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, p.clamp())
}

func priorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return p
}
