package syncutil

// A Node holds one value. It is in at most one list at a time.
type Node[T any] struct {
	Value      T
	prev, next *Node[T]
	list       *List[T]
}

// Next returns the node behind n, or nil.
func (n *Node[T]) Next() *Node[T] { return n.next }

// A List is a doubly linked list whose nodes the caller allocates, so that a
// waiter and its place in a queue are one allocation. The zero value is empty.
// A List must not be copied once used.
type List[T any] struct {
	front, back *Node[T]
	len         int
}

// Len returns the number of nodes in l.
func (l *List[T]) Len() int { return l.len }

// Front returns the oldest node, or nil.
func (l *List[T]) Front() *Node[T] { return l.front }

// Back returns the newest node, or nil.
func (l *List[T]) Back() *Node[T] { return l.back }

// PushBack appends n, which must not be in a list.
func (l *List[T]) PushBack(n *Node[T]) {
	n.prev, n.list = l.back, l
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.len++
}

// Remove takes n out of l, and reports whether it was there.
func (l *List[T]) Remove(n *Node[T]) bool {
	if n.list != l {
		return false
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	n.prev, n.next, n.list = nil, nil, nil
	l.len--
	return true
}
