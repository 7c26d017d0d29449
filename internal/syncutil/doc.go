// Package syncutil holds the small helpers that the primitives share: a queue
// for waiters, a mutex that spins, the waiting half of Close, a cheap clock, and
// goroutine labels and dumps.
package syncutil
