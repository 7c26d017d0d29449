package shutdown

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

// sameSignal is how long after the first signal another counts as the same one.
// A wrapper script often forwards a signal that the process got as well.
const sameSignal = time.Second

// CatchSignals makes SIGTERM and SIGINT start the shutdown from now on, even
// before [Coordinator.Run]. [Coordinator.Serve] calls it. Call it yourself when
// you start another kind of server. It does nothing if Config.NoSignals is set.
//
// If neither Run nor Shutdown is called within Grace of that signal, or a second
// one comes while Run is not running, the signal takes its usual course, which
// is to end the process. Once either has returned, signals are no longer caught,
// except those within a second of the first.
func (c *Coordinator) CatchSignals() {
	if c.cfg.NoSignals {
		return
	}
	c.catchOnce.Do(func() {
		signals, stop, stopped := notify(), make(chan struct{}), make(chan struct{})
		c.stopCatching = sync.OnceFunc(func() {
			close(stop)
			<-stopped
		})
		go func() {
			defer close(stopped)
			if fatal := c.catch(signals, stop); fatal != nil {
				signal.Stop(signals)
				raise(fatal)
			} else {
				c.stopListening(signals)
			}
		}()
	})
}

// catch handles signals until stop is closed, or one must take its usual course.
func (c *Coordinator) catch(signals <-chan os.Signal, stop <-chan struct{}) (fatal os.Signal) {
	var first os.Signal
	var graceOver <-chan time.Time
	for {
		select {
		case <-stop:
			return nil
		case sig := <-signals:
			if c.signalled(context.Background(), sig) {
				return sig
			}
			if first == nil {
				first, graceOver = sig, time.After(c.cfg.Grace)
			}
		case <-graceOver:
			if !c.awaited.Load() {
				return first
			}
		}
	}
}

// endCatch undoes CatchSignals, and keeps later calls of it from doing anything.
func (c *Coordinator) endCatch() {
	c.catchOnce.Do(func() {})
	if c.stopCatching != nil {
		c.stopCatching()
	}
}

// stopListening undoes notify, once a signal would no longer count as the first
// one. A shutdown can be over before that signal's duplicate arrives, and the
// duplicate must not end the process while main is still cleaning up.
func (c *Coordinator) stopListening(signals chan os.Signal) {
	if len(signals) > 0 { // it came just as its listener was leaving
		c.signalled(context.Background(), <-signals)
	}
	c.mu.Lock()
	left := time.Until(c.firstSignal.Add(sameSignal))
	c.mu.Unlock()
	if left > 0 {
		time.AfterFunc(left, func() { signal.Stop(signals) })
	} else {
		signal.Stop(signals)
	}
}

// signalled starts the shutdown, and reports whether sig is a second signal.
func (c *Coordinator) signalled(ctx context.Context, sig os.Signal) (second bool) {
	c.begin(ctx, c.cfg.Grace, "signal "+sig.String())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.firstSignal.IsZero() {
		c.firstSignal = time.Now()
	}
	return time.Since(c.firstSignal) >= sameSignal
}

func notify() chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	return signals
}

// raise sends sig to this process.
func raise(sig os.Signal) {
	self, err := os.FindProcess(os.Getpid())
	if err == nil && self.Signal(sig) != nil {
		_ = self.Kill() // Windows can send nothing else
	}
}
