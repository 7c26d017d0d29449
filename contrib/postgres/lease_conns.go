package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	leaseChannel  = "asynckit_lease" // as in the procedure lease_sync
	maxLeaseConns = 4

	// leaseConnTimeout bounds connecting, unless the pool has a limit of its own,
	// and the listener's statements. The listener also tests its connection after
	// this much silence. A connection that hangs takes the place of a good one.
	leaseConnTimeout = 5 * time.Second
)

var (
	errConnBroke  = errors.New("the connection broke")
	errLeaseSetup = errors.New(`the schema "asynckit" cannot be used: call Migrate first, and grant this role access`)
)

// leaseConns are the connections of all the active leases of one caller's pool.
// They are shared so that a lease for each account, or many tasks of [Every],
// cost no more connections than one.
type leaseConns struct {
	like      *pgxpool.Pool // the caller's
	pool      *pgxpool.Pool
	users     int // guarded by sharedLeaseConns
	listening atomic.Bool

	listenOnce   sync.Once
	listener     sync.WaitGroup
	stopListener context.CancelFunc

	mu     sync.Mutex
	leases map[int64][]*Lease // by key
}

var sharedLeaseConns = struct {
	sync.Mutex
	byPool map[*pgxpool.Pool]*leaseConns
}{byPool: map[*pgxpool.Pool]*leaseConns{}}

// shareLeaseConns returns the connections that go with a caller's pool. Each
// call needs a call of release.
func shareLeaseConns(like *pgxpool.Pool) *leaseConns {
	sharedLeaseConns.Lock()
	defer sharedLeaseConns.Unlock()
	c := sharedLeaseConns.byPool[like]
	if c == nil {
		c = newLeaseConns(like)
		sharedLeaseConns.byPool[like] = c
	}
	c.users++
	return c
}

func newLeaseConns(like *pgxpool.Pool) *leaseConns {
	c := &leaseConns{like: like, leases: map[int64][]*Lease{}}
	cfg := privateConfig(like, maxLeaseConns)
	// A statement that finds its connection dead is sent again, so a ping would only add a round trip.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	callersHook := cfg.BeforeConnect
	cfg.BeforeConnect = func(ctx context.Context, conn *pgx.ConnConfig) (err error) {
		if callersHook != nil {
			err = callersHook(ctx, conn)
		}
		conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, leaseConnTimeout)
		conn.OnNotification = c.dispatch
		return err
	}
	var err error
	if c.pool, err = pgxpool.NewWithConfig(context.Background(), cfg); err != nil {
		panic(err) // it does not connect, and these settings have made a pool before
	}
	return c
}

// release closes the connections if nobody else uses them.
func (c *leaseConns) release() {
	sharedLeaseConns.Lock()
	c.users--
	last := c.users == 0
	if last {
		delete(sharedLeaseConns.byPool, c.like)
	}
	sharedLeaseConns.Unlock()
	if !last {
		return
	}
	if c.stopListener != nil {
		c.stopListener()
		c.listener.Wait()
	}
	c.pool.Close()
}

// call runs a procedure and scans its results. It asks for the arguments once it
// has a connection, so that they may say what time it is.
func (c *leaseConns) call(ctx context.Context, timeout time.Duration, sql string, args func() []any, results ...any) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := c.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	// This mode prepares no statement, so it works through any pooler.
	err = conn.QueryRow(ctx, sql, append([]any{pgx.QueryExecModeExec}, args()...)...).Scan(results...)
	if err == nil {
		conn.Release()
		return nil
	}

	// Whatever is wrong with this connection is likely to be wrong with the idle
	// ones: they lead to a server that is gone, or that is no longer the primary.
	broke := conn.Conn().IsClosed() && ctx.Err() == nil
	c.discard(conn)
	c.pool.Reset()
	if broke {
		return fmt.Errorf("%w: %w", errConnBroke, err)
	}
	// Class 42 has the missing objects and privileges, and 3F the missing schema.
	if code := sqlState(err); strings.HasPrefix(code, "42") || strings.HasPrefix(code, "3F") {
		return fmt.Errorf("%w: %w", errLeaseSetup, err)
	}
	return err
}

// discard closes a connection and frees its place at once. The pool would keep
// the place for up to 15 s, while it waits for a server that may never answer.
func (c *leaseConns) discard(pooled *pgxpool.Conn) {
	conn := pooled.Hijack()
	if hook := c.pool.Config().BeforeClose; hook != nil {
		hook(conn)
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaseConnTimeout)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed even after an error
}

func (c *leaseConns) subscribe(l *Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leases[l.key] = append(c.leases[l.key], l)
}

func (c *leaseConns) unsubscribe(l *Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// Only one entry goes: the lease's next goroutine may have subscribed already.
	i := slices.Index(c.leases[l.key], l)
	if c.leases[l.key] = slices.Delete(c.leases[l.key], i, i+1); len(c.leases[l.key]) == 0 {
		delete(c.leases, l.key)
	}
}

// dispatch passes on a notification, which has a lease's key and an owner.
func (c *leaseConns) dispatch(_ *pgconn.PgConn, n *pgconn.Notification) {
	first, second, _ := strings.Cut(n.Payload, " ")
	key, keyErr := strconv.ParseInt(first, 10, 64)
	owner, ownerErr := strconv.ParseInt(second, 10, 64)
	if n.Channel != leaseChannel || keyErr != nil || ownerErr != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, l := range c.leases[key] {
		l.notified(owner)
	}
}

// setListening records whether notifications arrive. Every waiter then syncs,
// because it may have missed one, or has to start polling.
func (c *leaseConns) setListening(on bool) {
	c.listening.Store(on)
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, leases := range c.leases {
		for _, l := range leases {
			l.notified(l.owner)
		}
	}
}

// startListening starts the listener, unless that has been done.
func (c *leaseConns) startListening() {
	c.listenOnce.Do(func() {
		ctx, stop := context.WithCancel(pprof.WithLabels(context.Background(), pprof.Labels("asynckit.kind", "lease")))
		c.stopListener = stop
		c.listener.Go(func() {
			pprof.SetGoroutineLabels(ctx)
			// A failure is not logged here. Waiters poll meanwhile, and report their own.
			for c.listen(ctx) != nil {
				select {
				case <-ctx.Done():
					return
				case <-time.After(maxLeaseBackoff):
				}
			}
		})
	})
}

// listen receives notifications until that fails. It returns nil if the
// connection goes through a pooler.
func (c *leaseConns) listen(ctx context.Context) error {
	bounded := func(step func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, leaseConnTimeout)
		defer cancel()
		return step(ctx)
	}
	// A pooler in transaction mode accepts LISTEN, and then sends the notifications
	// to other clients or to its log.
	var pooler bool
	err := bounded(func(ctx context.Context) (err error) {
		pooler, err = behindPooler(ctx, c.pool)
		return err
	})
	if err != nil || pooler {
		return err
	}

	pooled, err := c.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer c.discard(pooled)
	conn := pooled.Conn().PgConn()
	if err := bounded(func(ctx context.Context) error { return conn.Exec(ctx, `LISTEN `+leaseChannel).Close() }); err != nil {
		return err
	}
	c.setListening(true)
	defer c.setListening(false)
	for err == nil {
		if err = bounded(conn.WaitForNotification); pgconn.Timeout(err) && ctx.Err() == nil {
			err = bounded(conn.Ping)
		}
	}
	return err
}
