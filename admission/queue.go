package admission

import (
	"cmp"
	"container/heap"
	"slices"
	"time"

	"github.com/asynckit/asynckit/internal/syncutil"
)

// lookAhead is how many of a tenant's routes are compared to find the one to serve,
// or to shed. It keeps the cost of a choice the same however many routes wait.
const lookAhead = 8

const priorities = int(Critical-Low) + 1

// A queue holds the requests that wait, and decides who is served next and who
// gives way. How long they wait is in patience.go.
//
// Higher priorities always go first. Within one, tenants take turns. Within a
// tenant, the route that will answer soonest goes first: slow requests would
// otherwise come to hold every place. Nothing here outlives its last waiter.
type queue struct {
	size    int
	maxWait time.Duration // 0: follows the latency

	len   int
	lines [priorities]line
	flows map[flowKey]*flow

	arrivals       uint64
	since, emptied time.Duration // see stood
	gaveUp         bool          // a caller has, since the queue began to stand
}

// A line is the tenants that wait at one priority.
type line struct {
	byName map[string]*tenant
	turns  syncutil.List[*tenant] // the least recently served first
	bySize tenantHeap
}

type tenant struct {
	turn  syncutil.Node[*tenant]
	flows syncutil.List[*flow]
	len   int // waiters
	index int // in line.bySize
}

// A flow is the waiters that share a priority, a tenant and a group.
type flow struct {
	flowKey
	owner             *tenant
	waiters           syncutil.List[request] // in order of arrival
	ofTenant, ofGroup syncutil.Node[*flow]
}

type flowKey struct {
	priority Priority
	tenant   string
	group    *route // see limiter.groupOf
}

// A waiter is a request and its place in the queue.
type waiter = syncutil.Node[request]

type request struct {
	flowKey
	flow    *flow
	route   *route
	arrival uint64 // counts the queue's arrivals
	arrived time.Duration
	budget  time.Duration // from arrival to the deadline of its context
	brief   bool          // see queue.lasting

	// Closing ready publishes the decision.
	ready   chan struct{}
	decided bool
	entry   entry
	err     error // nil: admitted
}

func (q *queue) push(w *waiter) {
	r := &w.Value
	q.since = r.arrived - q.stood(r.arrived)
	q.gaveUp = q.gaveUp && q.since < r.arrived
	q.arrivals++
	r.arrival = q.arrivals
	r.route.waiters++
	q.link(w)
}

func (q *queue) remove(w *waiter, now time.Duration) {
	q.unlink(w)
	w.Value.route.waiters--
	q.emptied = now
}

func (q *queue) link(w *waiter) {
	r := &w.Value
	l, f := &q.lines[r.priority-Low], q.flows[r.flowKey]
	if f == nil {
		f = &flow{flowKey: r.flowKey, owner: l.tenant(r.tenant)}
		f.ofTenant.Value, f.ofGroup.Value = f, f
		f.owner.flows.PushBack(&f.ofTenant)
		f.group.flows[f.priority-Low].PushBack(&f.ofGroup)
		if q.flows == nil {
			q.flows = map[flowKey]*flow{}
		}
		q.flows[f.flowKey] = f
	}
	r.flow = f
	f.waiters.PushBack(w)
	q.len++
	f.owner.len++
	heap.Fix(&l.bySize, f.owner.index)
}

func (l *line) tenant(name string) *tenant {
	t := l.byName[name]
	if t == nil {
		t = new(tenant)
		t.turn.Value = t
		if l.byName == nil {
			l.byName = map[string]*tenant{}
		}
		l.byName[name] = t
		l.turns.PushBack(&t.turn)
		heap.Push(&l.bySize, t)
	}
	return t
}

func (q *queue) unlink(w *waiter) {
	f := w.Value.flow
	l, t := &q.lines[f.priority-Low], f.owner
	f.waiters.Remove(w)
	q.len--
	if f.waiters.Len() == 0 {
		delete(q.flows, f.flowKey)
		t.flows.Remove(&f.ofTenant)
		f.group.flows[f.priority-Low].Remove(&f.ofGroup)
	}
	if t.len--; t.len > 0 {
		heap.Fix(&l.bySize, t.index)
		return
	}
	delete(l.byName, f.tenant)
	l.turns.Remove(&t.turn)
	heap.Remove(&l.bySize, t.index)
}

// waiters returns them all, in order of arrival.
func (q *queue) waiters() []*waiter {
	all := make([]*waiter, 0, q.len)
	for _, f := range q.flows {
		for w := f.waiters.Front(); w != nil; w = w.Next() {
			all = append(all, w)
		}
	}
	slices.SortFunc(all, func(a, b *waiter) int { return cmp.Compare(a.Value.arrival, b.Value.arrival) })
	return all
}

// regroup moves the waiters to the groups that their routes now belong to.
func (q *queue) regroup(groupOf func(*route) *route) {
	for _, w := range q.waiters() {
		if r := &w.Value; r.group != groupOf(r.route) {
			q.unlink(w)
			r.group = groupOf(r.route)
			q.link(w)
		}
	}
}

// nextOf returns the group's flow whose turn it is, or nil.
func (q *queue) nextOf(group *route) *flow {
	for p := priorities - 1; p >= 0; p-- {
		if n := group.flows[p].Front(); n != nil {
			return n.Value
		}
	}
	return nil
}

// next returns the flow whose turn it is among the groups that fit, or nil.
func (q *queue) next(fits func(*route) bool) *flow {
	for p := priorities - 1; p >= 0; p-- {
		for t := q.lines[p].turns.Front(); t != nil; t = t.Next() {
			if f := t.Value.best(fits, func(f *flow) float64 { return f.group.expectedLatency() }); f != nil {
				return f
			}
		}
	}
	return nil
}

// best returns the flow of least cost among the first few whose groups are eligible.
// Those that it passes over go to the back, so that the next call sees others.
func (t *tenant) best(eligible func(*route) bool, cost func(*flow) float64) (best *flow) {
	least, compared := 0.0, 0
	for left := t.flows.Len(); left > 0 && compared < lookAhead; left-- {
		f := t.flows.Front().Value
		moveToBack(&t.flows, &f.ofTenant)
		if !eligible(f.group) {
			continue
		}
		compared++
		if c := cost(f); best == nil || c < least {
			best, least = f, c
		}
	}
	return best
}

// take returns the waiter of f to serve, and ends the turn of f and of its tenant.
// A burst drains, so it is served in order of arrival. In an overload that order
// would serve only callers who are about to give up, so the newest goes first.
func (q *queue) take(f *flow, now time.Duration) *waiter {
	moveToBack(&q.lines[f.priority-Low].turns, &f.owner.turn)
	moveToBack(&f.owner.flows, &f.ofTenant)
	moveToBack(&f.group.flows[f.priority-Low], &f.ofGroup)
	if q.overloaded(f.group, now) {
		return f.waiters.Back()
	}
	return f.waiters.Front()
}

func moveToBack[T any](l *syncutil.List[T], n *syncutil.Node[T]) {
	l.Remove(n)
	l.PushBack(n)
}

// victim returns the waiter that gives way to r in a full queue, or nil if r must.
// It is of the lowest priority, of the tenant that has most waiters there, and of
// that tenant's longest flow, in which it would have been served last.
func (q *queue) victim(r *request) *waiter {
	p := Low
	for p < r.priority && q.lines[p-Low].turns.Len() == 0 {
		p++
	}
	l := &q.lines[p-Low]
	if len(l.bySize) == 0 {
		return nil
	}
	t, toBeat := l.bySize[0], 0
	if p == r.priority {
		own := l.byName[r.tenant]
		if own == nil && t.len == 1 {
			return nil
		}
		if own != nil && t.len <= own.len+1 { // r's own tenant would be the largest
			t, toBeat = own, 1
			if f := q.flows[r.flowKey]; f != nil {
				toBeat += f.waiters.Len()
			}
		}
	}
	f := t.best(func(*route) bool { return true }, func(f *flow) float64 { return -float64(f.waiters.Len()) })
	switch {
	case f.waiters.Len() <= toBeat:
		return nil
	case q.overloaded(f.group, r.arrived):
		return f.waiters.Front()
	}
	return f.waiters.Back()
}

// oldest returns the age of the oldest waiter, or 0.
func (q *queue) oldest(now time.Duration) (age time.Duration) {
	for _, f := range q.flows {
		age = max(age, now-f.waiters.Front().Value.arrived)
	}
	return age
}

// A tenantHeap has the tenant with most waiters first.
type tenantHeap []*tenant

func (h tenantHeap) Len() int           { return len(h) }
func (h tenantHeap) Less(i, j int) bool { return h[i].len > h[j].len }

func (h tenantHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *tenantHeap) Push(x any) {
	t := x.(*tenant)
	t.index, *h = len(*h), append(*h, t)
}

func (h *tenantHeap) Pop() any {
	last := len(*h) - 1
	t := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return t
}
