package grpcasync

import "sync"

// holds is the [shutdown.Drainer] of one server. It is no WaitGroup, because a hold
// that comes too late must be harmless.
type holds struct {
	draining chan struct{}

	mu       sync.Mutex
	count    int
	released chan struct{} // closed when count falls to zero; nil while it is zero
}

func (h *holds) Draining() <-chan struct{} { return h.draining }

func (h *holds) Hold() (release func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.count++; h.count == 1 {
		h.released = make(chan struct{})
	}
	return h.release
}

func (h *holds) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.count--; h.count == 0 {
		close(h.released)
		h.released = nil
	}
}

// pending returns a channel that is closed once nothing is held, or nil if nothing is.
func (h *holds) pending() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.released
}
