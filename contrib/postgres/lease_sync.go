package postgres

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"runtime/pprof"
	"slices"
	"time"

	"github.com/asynckit/asynckit/fault"
)

const (
	// leaseLinger is how long an idle lease keeps its connections, so that calls
	// in quick succession do not each have to connect.
	leaseLinger = 2 * time.Second

	// leasePatience is how long a free slot is kept for a process that has been
	// notified, on top of the time that its statements take. A dead waiter delays
	// the others by this much. A live one that misses its turn gets the next.
	leasePatience = 200 * time.Millisecond

	// A waiter that gets notifications still asks this often, to show that it lives.
	leaseHeartbeat = time.Second
	// A waiter that gets none asks often while the queue moves, and less often
	// the longer it stands still.
	minLeasePoll, maxLeasePoll = 2 * time.Millisecond, 100 * time.Millisecond
	// minLeaseRecheck paces the waiters of a slot that has expired, but that a
	// checked transaction still keeps.
	minLeaseRecheck = 15 * time.Millisecond

	// minLeaseTimeout leaves a statement enough time under a very short TTL.
	minLeaseTimeout = 500 * time.Millisecond
	// The wait after a failed sync doubles between these two.
	minLeaseBackoff, maxLeaseBackoff = 10 * time.Millisecond, 500 * time.Millisecond
)

// syncState is what one sync of a [Lease] leaves for the next.
type syncState struct {
	round    int64
	queued   bool          // the database may have this owner in its queue
	place    int           // in that queue, from 1
	movedAt  time.Time     // when the owner last got a slot or another place
	lastUse  time.Time     // when it last held or wanted a slot
	took     time.Duration // how long the last statement took
	failure  error         // of the last sync
	backoff  time.Duration
	retryAt  time.Time
	loggedAt time.Time
}

// A syncRequest is a lease's state, as the procedure lease_sync takes it.
type syncRequest struct {
	held, renew []int64
	waiting     []time.Time // when each waiter arrived
	tries       []*leaseCall
	room        int // the slots that are left for the tries, at best
	patience    time.Duration
	synced      chan struct{}
}

type syncReply struct {
	sent             time.Time
	renewed, granted []int64
	place            int
	recheck          *float64 // in seconds
}

// syncByLocked sees to it that a sync starts no later than t.
func (l *Lease) syncByLocked(t time.Time) {
	if !l.nextSync.IsZero() && !t.Before(l.nextSync) {
		return
	}
	l.nextSync = t
	if l.syncing {
		l.wakeLoop()
		return
	}
	l.syncing = true
	l.loops++
	go l.loop()
}

func (l *Lease) wakeLoop() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// notified is told that a slot is free for some owner. If that is another one,
// this one looks a little later, in case the other is dead.
func (l *Lease) notified(owner int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.waiters.Len() == 0:
	case owner == l.owner:
		l.syncByLocked(time.Now())
	default:
		l.syncByLocked(time.Now().Add(leasePatience))
	}
}

// loop syncs whenever that is due, and returns once the lease is idle.
func (l *Lease) loop() {
	ctx := pprof.WithLabels(context.Background(), pprof.Labels("asynckit.kind", "lease", "asynckit.name", l.cfg.Name))
	pprof.SetGoroutineLabels(ctx)
	conns := shareLeaseConns(l.pool)
	conns.subscribe(l)
	for l.awaitSync() {
		l.sync(ctx, conns)
	}
	conns.unsubscribe(l)
	conns.release()

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loops--; l.loops == 0 && len(l.running) == 0 && l.drained != nil {
		close(l.drained)
		l.drained = nil
	}
}

// awaitSync returns true when a sync is due, or false if the loop should end.
func (l *Lease) awaitSync() bool {
	idleAt := time.Now().Add(leaseLinger)
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		wait := max(time.Until(l.nextSync), time.Until(l.retryAt))
		if l.nextSync.IsZero() {
			if wait = time.Until(idleAt); wait <= 0 || l.closed {
				l.syncing = false
				return false
			}
		}
		if wait <= 0 {
			return true
		}
		l.mu.Unlock()
		select {
		case <-l.wake:
		case <-time.After(wait):
		}
		l.mu.Lock()
	}
}

func (l *Lease) sync(ctx context.Context, conns *leaseConns) {
	req := l.request()
	reply, err := l.send(ctx, conns, req)
	if errors.Is(err, errConnBroke) {
		// The connection may have been dead since a restart that is long over.
		reply, err = l.send(ctx, conns, req)
	}
	if err != nil {
		if l.fail(req, err) {
			slog.ErrorContext(ctx, "asynckit: a lease cannot use the database", "name", l.cfg.Name, "error", err)
		}
	} else if queued := l.apply(req, reply, conns); queued {
		conns.startListening()
	}
	if req.synced != nil {
		close(req.synced)
	}
}

// request takes a snapshot of the state. A change after it asks for another sync.
func (l *Lease) request() *syncRequest {
	l.mu.Lock()
	defer l.mu.Unlock()
	req := &syncRequest{
		held:     make([]int64, 0, len(l.running)), // not nil, which would be NULL
		patience: leasePatience + 3*l.took,         // a statement under way, the notification, and the answer
		synced:   l.synced,
	}
	l.nextSync, l.synced = time.Time{}, nil

	due := false
	for number, c := range l.running {
		// A lost slot is left to expire. To release it would cut short the time
		// that its function has to stop.
		req.held = append(req.held, number)
		if c.holdsLocked() {
			req.renew = append(req.renew, number)
			due = due || time.Since(c.renewed) >= l.renewEvery()
		}
	}
	if !due {
		req.renew = nil
	}
	req.room = l.roomLocked()
	for e := l.waiters.Front(); e != nil && req.room > 0; e = e.Next() {
		req.waiting = append(req.waiting, e.Value.(*leaseCall).arrived)
		req.room--
	}
	for e := l.tries.Front(); e != nil; e = e.Next() {
		req.tries = append(req.tries, e.Value.(*leaseCall))
	}
	if len(req.waiting)+len(req.tries) > 0 {
		l.lastUse = time.Now()
	}
	l.queued = l.queued || len(req.waiting) > 0
	return req
}

// timeout returns how long a statement may take. It leaves time to renew over
// another connection if this one has gone silent.
func (l *Lease) timeout() time.Duration { return max(l.cfg.TTL/4, minLeaseTimeout) }

func (l *Lease) send(ctx context.Context, conns *leaseConns, req *syncRequest) (reply syncReply, err error) {
	l.round++ // only the loop uses it
	patience := req.patience
	if !conns.listening.Load() {
		patience += maxLeasePoll
	}
	err = conns.call(ctx, l.timeout(), `CALL asynckit.lease_sync($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)`, func() []any {
		reply.sent = time.Now()
		waited := make([]time.Duration, len(req.waiting))
		for i, arrived := range req.waiting {
			waited[i] = reply.sent.Sub(arrived)
		}
		return []any{
			[]byte(l.cfg.Name), l.key, l.owner, l.round, min(l.cfg.Slots, math.MaxInt32), l.cfg.TTL,
			req.held, req.renew, waited, min(len(req.tries), req.room), patience, leaseHeartbeat + patience,
		}
	}, &reply.renewed, &reply.granted, &reply.place, &reply.recheck)
	return reply, err
}

// apply acts on a reply, and reports whether the owner is now in the database's queue.
func (l *Lease) apply(req *syncRequest, reply syncReply, conns *leaseConns) (queued bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.took, l.failure, l.backoff = now.Sub(reply.sent), nil, 0

	slices.Sort(reply.renewed)
	for _, number := range req.renew {
		c := l.running[number]
		if c == nil {
			continue
		}
		if _, ok := slices.BinarySearch(reply.renewed, number); ok {
			c.renewLocked(reply.sent)
		} else {
			c.loseLocked()
		}
	}

	// The slots go to whoever is first now, since the callers for whom they were
	// asked may have left. The next sync releases those that nobody gets.
	for _, number := range reply.granted {
		switch {
		case l.took >= l.validFor():
			l.syncByLocked(now)
		case l.waiters.Len() > 0:
			oldest(&l.waiters).grantLocked(number, reply.sent)
		case l.tries.Len() > 0:
			oldest(&l.tries).grantLocked(number, reply.sent)
		default:
			l.syncByLocked(now)
		}
	}
	l.refuseTriesLocked(req, ErrHeld)

	for _, c := range l.running {
		if !c.lost {
			l.syncByLocked(c.renewed.Add(l.renewEvery()))
		}
	}
	if len(reply.granted) > 0 || reply.place != l.place {
		l.place, l.movedAt = reply.place, now
	}
	l.queued = reply.place > 0
	if l.queued {
		l.syncByLocked(now.Add(l.pollLocked(reply, conns.listening.Load())))
	}
	return l.queued
}

// pollLocked returns how long an owner in the queue may go without a sync.
func (l *Lease) pollLocked(reply syncReply, listening bool) time.Duration {
	if l.waiters.Len() == 0 {
		return 0
	}
	poll := leaseHeartbeat
	if !listening {
		// At the front of the queue, a free slot goes unnoticed for at most a quarter
		// of the time that it was held. Those further back can ask less often.
		turnsAway := time.Duration(1 + (l.place-1)/l.cfg.Slots)
		poll = min(max(time.Since(l.movedAt)/4, minLeasePoll), maxLeasePoll)
		poll = min(poll*turnsAway, maxLeasePoll)
	}
	if reply.recheck != nil && *reply.recheck < poll.Seconds() {
		poll = min(poll, max(time.Duration(*reply.recheck*float64(time.Second)), minLeaseRecheck))
	}
	return poll
}

func (l *Lease) refuseTriesLocked(req *syncRequest, reason error) {
	for _, c := range req.tries {
		if c.queue != nil {
			c.answerLocked(l.refusalLocked(reason))
		}
	}
}

// fail acts on a failed sync, and reports whether to log it.
func (l *Lease) fail(req *syncRequest, err error) (log bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if log = now.Sub(l.loggedAt) >= time.Minute; log {
		l.loggedAt = now
	}
	l.stats.Failures++
	l.failure = err
	l.backoff = min(max(2*l.backoff, minLeaseBackoff), maxLeaseBackoff, l.renewEvery()/2)
	l.retryAt = now.Add(l.backoff)

	hopeless := errors.Is(err, errLeaseSetup)
	if hopeless {
		for _, queue := range []*list.List{&l.waiters, &l.tries} {
			for queue.Len() > 0 {
				oldest(queue).answerLocked(fmt.Errorf("postgres: lease %q: %w", l.cfg.Name, err))
			}
		}
	}
	if fault.IsTimeout(err) { // a refusal must not pass for a timeout
		err = errors.New(err.Error())
	}
	l.refuseTriesLocked(req, fmt.Errorf("postgres: the lease cannot use the database: %w", err))

	// Even with no caller left, the database may have a slot in this owner's name
	// for a TTL. Others get it sooner if it can be released.
	leftover := !hopeless && !l.closed && now.Sub(l.lastUse) < l.cfg.TTL
	if len(l.running) > 0 || l.waiters.Len() > 0 || leftover {
		l.syncByLocked(now)
	} else {
		l.queued = false
	}
	return log
}
