package admission

import (
	"hash/maphash"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

const (
	maxDepth    = 8    // segments of a path that count towards its route
	maxChildren = 128  // different segments after one prefix
	maxNodes    = 4096 // prefixes in all; frequent ones may take as many again

	// A segment is an id if it starts with a digit, has idDigits of them, or is
	// longer than maxWord. That leaves "v2", "oauth2" and "s3" as words.
	idDigits = 3
	maxWord  = 40

	// A segment is frequent once it has been seen this often while it made up at
	// least one in maxChildren of its prefix's requests. Fewer would happen by chance.
	frequent = 16

	wildcard = "*"
)

// paths turns a method and a path into the name of a route, such as "GET /users/*/posts".
//
// Most ids are known by their looks, but user names, slugs and a scanner's guesses
// are not. So it keeps a tree of the prefixes seen. A prefix that is followed by too
// many different segments is many: it drops the less used half of them, and from
// then on takes a new segment for an id unless that proves frequent.
type paths struct {
	mu         sync.Mutex
	clock      clock
	root       prefix
	nodes      int
	swept      time.Duration
	seed       maphash.Seed
	candidates []candidate // a hash table in which a collision wears the occupant down
}

type prefix struct {
	name     string
	children map[string]*prefix
	many     bool
	uses     int
	used     time.Duration
}

// A candidate is a segment of a many prefix that may be frequent.
type candidate struct {
	hash  uint64
	seen  int
	since int // the prefix's uses when it was first seen
}

func (p *paths) name(method, path string) string {
	reading := syncutil.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.clock.advance(reading)
	if now-p.swept > forgetAfter/4 {
		p.swept = now
		p.prune(&p.root, func(n *prefix) bool { return now-n.used > forgetAfter })
	}

	p.root.uses++
	n, depth := p.descend(&p.root, method, now), 0
	for segment := range strings.SplitSeq(path, "/") {
		if segment != "" && depth < maxDepth {
			n, depth = p.descend(n, segment, now), depth+1
		}
	}
	return n.name
}

// descend returns the prefix that follows n, or n itself if the tree has no room at all.
func (p *paths) descend(n *prefix, segment string, now time.Duration) *prefix {
	child := n.children[segment]
	if child == nil {
		if isID(segment) || !p.makeRoom(n, segment) {
			segment = wildcard
		}
		if child = n.children[segment]; child == nil {
			child = p.add(n, segment)
		}
	}
	child.uses++
	child.used = now
	return child
}

func isID(segment string) bool {
	if len(segment) > maxWord {
		return true
	}
	digits := 0
	for i, c := range []byte(segment) {
		if '0' <= c && c <= '9' {
			if digits++; i == 0 || digits == idDigits {
				return true
			}
		}
	}
	return false
}

// makeRoom reports whether segment may have a place of its own after n.
func (p *paths) makeRoom(n *prefix, segment string) bool {
	if (n.many || p.nodes >= maxNodes) && !p.isFrequent(n, segment) {
		return false
	}
	if len(n.children) < maxChildren {
		return true
	}
	rare, wasCrowded := medianOf(n.children, func(c *prefix) int { return c.uses }), n.many
	maps.DeleteFunc(n.children, func(_ string, c *prefix) bool {
		if c.uses <= rare {
			p.remove(c)
		}
		return c.uses <= rare
	})
	n.many = true
	return wasCrowded
}

// isFrequent counts a sighting of segment after n.
func (p *paths) isFrequent(n *prefix, segment string) bool {
	if p.candidates == nil {
		p.seed, p.candidates = maphash.MakeSeed(), make([]candidate, 8*maxChildren)
	}
	hash := maphash.Comparable(p.seed, [2]string{n.name, segment})
	c := &p.candidates[hash%uint64(len(p.candidates))]
	switch {
	case c.hash != hash && c.seen > 1:
		c.seen--
	case c.hash != hash || n.uses-c.since > frequent*maxChildren:
		*c = candidate{hash: hash, seen: 1, since: n.uses}
	case c.seen+1 < frequent:
		c.seen++
	default:
		*c = candidate{}
		return true
	}
	return false
}

func (p *paths) add(n *prefix, segment string) *prefix {
	if p.nodes >= 2*maxNodes {
		return n
	}
	segment = strings.Clone(segment) // so that the rest of the request can be collected
	child := &prefix{name: strings.TrimSuffix(n.name, "/") + "/" + segment}
	if n == &p.root {
		child.name = segment + " /"
	}
	if n.children == nil {
		n.children = map[string]*prefix{}
	}
	n.children[segment] = child
	p.nodes++
	return child
}

// prune removes the prefixes below n for which drop is true.
func (p *paths) prune(n *prefix, drop func(*prefix) bool) {
	for segment, child := range n.children {
		if drop(child) {
			delete(n.children, segment)
			p.remove(child)
		} else {
			p.prune(child, drop)
		}
	}
	n.many = n.many && n.children[wildcard] != nil
}

// remove takes n and all below it out of the count.
func (p *paths) remove(n *prefix) {
	p.nodes--
	for _, child := range n.children {
		p.remove(child)
	}
}
