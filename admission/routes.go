package admission

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	maxRoutes     = 1024
	maxNameLength = 256 // in bytes; longer names are cut

	// A route that has been idle for this long is forgotten. Its baseline is old by
	// then, and takes only a dozen requests to learn again.
	forgetAfter = 2 * time.Minute

	// A full table is swept this often at most, so that a flood of names stays cheap.
	sweepFullEvery = time.Second
)

type routeName struct {
	text     string
	fromPath bool
}

// A routeTable holds a bounded number of routes. When it is full it forgets the
// less used half, so names that come once cannot crowd out those in real use.
type routeTable struct {
	byName  map[string]*route
	unnamed route // also stands in for the names that find no room
	swept   time.Duration
}

// get returns the named route, and notes that it is in use.
func (t *routeTable) get(name routeName, now time.Duration) *route {
	r := &t.unnamed
	if name.text != "" {
		name.text = name.text[:min(len(name.text), maxNameLength)]
		if r = t.byName[name.text]; r == nil {
			r = t.add(name, now)
		}
		r.name.fromPath = r.name.fromPath && name.fromPath
	}
	r.uses++
	r.used = now
	return r
}

func (t *routeTable) add(name routeName, now time.Duration) *route {
	if t.sweep(now); len(t.byName) >= maxRoutes {
		return &t.unnamed
	}
	key := strings.Clone(name.text) // it may be part of a much longer string
	r := &route{name: routeName{strings.ToValidUTF8(key, "?"), name.fromPath}}
	t.byName[key] = r
	return r
}

// sweep forgets routes, if it is time to.
func (t *routeTable) sweep(now time.Duration) {
	full := len(t.byName) >= maxRoutes
	if now-t.swept < forgetAfter/4 && (!full || now-t.swept < sweepFullEvery) {
		return
	}
	t.swept = now
	rare := -1
	if full {
		rare = medianOf(t.byName, func(r *route) int { return r.uses })
	}
	maps.DeleteFunc(t.byName, func(_ string, r *route) bool {
		return r.forgettable(now) || r.uses <= rare && !r.busy()
	})
}

func (r *route) forgettable(now time.Duration) bool {
	return now-r.used > forgetAfter && r.inFlight+r.waiters == 0
}

// medianOf returns the median count among the values of m, which must not be empty.
func medianOf[V any](m map[string]V, count func(V) int) int {
	sorted := slices.SortedFunc(maps.Values(m), func(a, b V) int { return cmp.Compare(count(a), count(b)) })
	return count(sorted[len(sorted)/2])
}
