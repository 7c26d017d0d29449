package postgres_test

import (
	"cmp"
	"context"
	"net"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
)

const (
	// shortLease is for tests that wait for a slot to expire. A busy machine must
	// still manage to renew it.
	shortLease = 1500 * time.Millisecond
	// longLease is for tests that must not pass because a slot expired.
	longLease = time.Hour
)

// leaseDB starts a parallel test, and returns a pool on its database.
func leaseDB(t *testing.T) *pgxpool.Pool {
	t.Parallel()
	return migrated(t)
}

// poolWith returns a pool with changed settings.
func poolWith(t testing.TB, database string, changes ...func(*pgxpool.Config)) *pgxpool.Pool {
	cfg, err := pgxpool.ParseConfig(database)
	require.NoError(t, err)
	for _, change := range changes {
		change(cfg)
	}
	pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

// newLease returns a lease that is closed when the test ends. To the database,
// two of them are like two processes.
func newLease(t testing.TB, pool *pgxpool.Pool, cfg postgres.LeaseConfig) *postgres.Lease {
	cfg.Name, cfg.TTL = cmp.Or(cfg.Name, "test"), cmp.Or(cfg.TTL, longLease)
	l := postgres.NewLease(pool, cfg)
	t.Cleanup(func() { assert.NoError(t, l.Close(context.Background())) })
	return l
}

func useLease(context.Context, postgres.Token) error { return nil }

func checkLease(ctx context.Context, pool *pgxpool.Pool, token postgres.Token) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return token.Check(ctx, tx) })
}

func receive[T any](t testing.TB, from <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-from:
	case <-time.After(30 * time.Second):
		require.FailNow(t, "nothing arrived")
	}
	return v
}

// awaitLeaseQueue waits until so many calls are in the database's queue.
func awaitLeaseQueue(t testing.TB, pool *pgxpool.Pool, calls int) {
	t.Helper()
	eventually(t, "the queue", func() bool {
		return query[int](t, pool, `SELECT coalesce(sum(cardinality(since)), 0) FROM asynckit.lease_waiter`) == calls
	})
}

// A holder is a call of Do whose function runs until it is told to return.
type holder struct {
	t       testing.TB
	ctx     context.Context // the function's, once started is closed
	token   postgres.Token
	started chan struct{}
	finish  func()
	cancel  context.CancelFunc
	result  chan error
}

func askLease(t testing.TB, l *postgres.Lease) *holder {
	ctx, cancel := context.WithCancel(t.Context())
	finished, finish := context.WithCancel(t.Context())
	h := &holder{t: t, started: make(chan struct{}), finish: finish, cancel: cancel, result: make(chan error, 1)}
	go func() {
		h.result <- l.Do(ctx, func(ctx context.Context, token postgres.Token) error {
			h.ctx, h.token = ctx, token
			close(h.started)
			<-finished.Done()
			return nil
		})
	}()
	return h
}

func holdLease(t testing.TB, l *postgres.Lease) *holder {
	t.Helper()
	h := askLease(t, l)
	receive(t, h.started)
	return h
}

func (h *holder) release() error {
	h.t.Helper()
	h.finish()
	return receive(h.t, h.result)
}

func (h *holder) staysWaiting(d time.Duration) {
	h.t.Helper()
	select {
	case <-h.started:
		require.FailNow(h.t, "a call got a slot that was taken")
	case <-time.After(d):
	}
}

// A span is the time for which a function ran, in Unix nanoseconds.
type span struct{ start, end int64 }

// mostLeasesAtOnce returns the highest number of spans that overlap.
func mostLeasesAtOnce(spans []span) (most int) {
	var edges [][2]int64
	for _, s := range spans {
		edges = append(edges, [2]int64{s.start, 1}, [2]int64{s.end, -1})
	}
	slices.SortFunc(edges, func(a, b [2]int64) int { return slices.Compare(a[:], b[:]) })
	now := 0
	for _, edge := range edges {
		now += int(edge[1])
		most = max(most, now)
	}
	return most
}

// A relay is a loopback proxy in front of the test's database. When it cuts a
// connection it drops the data and tells neither side, as a broken network does.
type relay struct {
	url      string
	down     atomic.Bool  // new connections are cut from the start
	cuts     atomic.Int64 // a connection works until this changes
	dropNext atomic.Bool  // close a connection in place of the server's next reply
}

func (r *relay) cutOpenConnections() { r.cuts.Add(1) }

func (r *relay) cutOff() {
	r.down.Store(true)
	r.cutOpenConnections()
}

func (r *relay) heal() { r.down.Store(false) }

func newRelay(t *testing.T, pool *pgxpool.Pool) *relay {
	cfg := pool.Config().ConnConfig
	network, address := pgconn.NetworkAddress(cfg.Host, cfg.Port)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	through := url.URL{Scheme: "postgres", User: url.UserPassword(cfg.User, cfg.Password), Host: ln.Addr().String(), Path: cfg.Database, RawQuery: "sslmode=disable"}
	r := &relay{url: through.String()}

	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	t.Cleanup(func() { stop(); ln.Close(); wg.Wait() })
	forward := func(to, from net.Conn, works func() bool, replies bool) {
		context.AfterFunc(ctx, func() { from.Close() })
		for buf := make([]byte, 8192); ; {
			n, err := from.Read(buf)
			if err != nil || replies && r.dropNext.CompareAndSwap(true, false) {
				break
			}
			if works() {
				_, _ = to.Write(buf[:n]) // the other direction notices a failure
			}
		}
		if works() {
			to.Close()
		}
	}
	wg.Go(func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial(network, address)
			if err != nil {
				client.Close()
				continue
			}
			cuts, down := r.cuts.Load(), r.down.Load()
			works := func() bool { return !down && r.cuts.Load() == cuts }
			wg.Go(func() { forward(server, client, works, false) })
			wg.Go(func() { forward(client, server, works, true) })
		}
	})
	return r
}
