//go:build unix

package postgres_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	osexec "os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

const leaseRole, leaseDatabase = "ASYNCKIT_TEST_LEASE_ROLE", "ASYNCKIT_TEST_LEASE_DATABASE"

// With a role, the test binary is another process of the cluster. It reports on
// its standard output, and its context ends when its standard input closes.
func init() {
	role := os.Getenv(leaseRole)
	if role == "" {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	go func() { _, _ = io.Copy(io.Discard, os.Stdin); stop() }()
	pool, err := pgxpool.New(ctx, os.Getenv(leaseDatabase))
	if err != nil {
		log.Fatal(err)
	}
	err = leaseRoles[role](ctx, pool)
	fmt.Println("returned, lost:", errors.Is(err, postgres.ErrLeaseLost))
	os.Exit(0)
}

var leaseRoles = map[string]func(context.Context, *pgxpool.Pool) error{
	"leader": func(ctx context.Context, pool *pgxpool.Pool) error {
		l := postgres.NewLease(pool, postgres.LeaseConfig{Name: "test", TTL: shortLease})
		return l.Do(ctx, func(ctx context.Context, _ postgres.Token) error {
			fmt.Println("started")
			<-ctx.Done()
			fmt.Println(time.Now().UnixNano())
			return nil
		})
	},
	// It commits a checked write once it is told to, or finds that it was paused.
	"writer": func(ctx context.Context, pool *pgxpool.Pool) error {
		l := postgres.NewLease(pool, postgres.LeaseConfig{Name: "test", TTL: shortLease})
		return l.Do(ctx, func(held context.Context, token postgres.Token) error {
			ctx := context.WithoutCancel(held)
			err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				_, err := tx.Exec(ctx, `INSERT INTO written DEFAULT VALUES`)
				fmt.Println("checked:", errors.Join(err, token.Check(ctx, tx)))
				<-held.Done()
				return nil
			})
			fmt.Println("committed:", err == nil)
			return checkLease(ctx, pool, token)
		})
	},
	"caller": func(ctx context.Context, pool *pgxpool.Pool) error {
		l := postgres.NewLease(pool, postgres.LeaseConfig{Name: "test", Slots: 10})
		var wg sync.WaitGroup
		for caller := range 30 {
			wg.Go(func() {
				for ctx.Err() == nil {
					_ = l.Do(ctx, func(context.Context, postgres.Token) error {
						start := time.Now()
						time.Sleep(5 * time.Millisecond)
						fmt.Println(caller, start.UnixNano(), time.Now().UnixNano())
						return nil
					})
				}
			})
		}
		wg.Wait()
		return l.Close(context.Background())
	},
	"task": func(ctx context.Context, pool *pgxpool.Pool) error {
		return postgres.EveryWithTTL(pool, "task", 50*time.Millisecond, shortLease, func(ctx context.Context) error {
			fmt.Println("started")
			<-ctx.Done()
			return nil
		})(ctx)
	},
}

// A member is a process that plays one of leaseRoles.
type member struct {
	t     *testing.T
	cmd   *osexec.Cmd
	stdin io.Closer
	lines chan string
}

func startMember(t *testing.T, database, role string) *member {
	self, err := os.Executable()
	require.NoError(t, err)
	m := &member{t: t, cmd: osexec.Command(self), lines: make(chan string, 1<<16)}
	m.cmd.Env = append(os.Environ(), leaseRole+"="+role, leaseDatabase+"="+database, "GORACE=atexit_sleep_ms=0 halt_on_error=1")
	m.cmd.Stderr = t.Output()
	m.stdin, err = m.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := m.cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, m.cmd.Start())
	t.Cleanup(func() { _, _ = m.cmd.Process.Kill(), m.cmd.Wait() })
	go func() {
		defer close(m.lines)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			m.lines <- lines.Text()
		}
	}()
	return m
}

func (m *member) says(want string) {
	m.t.Helper()
	require.Equal(m.t, want, receive(m.t, m.lines))
}

func (m *member) signal(s syscall.Signal) { require.NoError(m.t, m.cmd.Process.Signal(s)) }

func TestLeaseOfAKilledProcessExpires(t *testing.T) {
	pool := leaseDB(t)
	leader := startMember(t, pool.Config().ConnString(), "leader")
	leader.says("started")
	next := askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	awaitLeaseQueue(t, pool, 1)
	leader.signal(syscall.SIGKILL)
	expiry := query[time.Time](t, pool, `SELECT expires_at FROM asynckit.lease_grant`)
	receive(t, next.started)
	assert.True(t, query[bool](t, pool, `SELECT expires_at - $1::interval >= $2 FROM asynckit.lease_grant`, longLease, expiry), "it was taken early")
}

func TestLeaseOfAProcessThatIsCutOffEndsFirst(t *testing.T) {
	pool := leaseDB(t)
	network := newRelay(t, pool)
	leader := startMember(t, network.url, "leader")
	leader.says("started")
	network.cutOff()
	holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	successor := time.Now().UnixNano()
	var stopped int64
	_, err := fmt.Sscan(receive(t, leader.lines), &stopped)
	require.NoError(t, err)
	assert.Less(t, stopped, successor)
	leader.says("returned, lost: true")
}

func TestLeaseOfAPausedProcessIsFenced(t *testing.T) {
	pool := leaseDB(t)
	exec(t, pool, `CREATE TABLE written ()`)
	writer := startMember(t, pool.Config().ConnString(), "writer")
	writer.says("checked: <nil>")
	writer.signal(syscall.SIGSTOP)
	next := holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))

	writer.signal(syscall.SIGCONT)
	writer.says("committed: false")
	writer.says("returned, lost: true")
	assert.Zero(t, query[int](t, pool, `SELECT count(*) FROM written`))
	assert.NoError(t, checkLease(t.Context(), pool, next.token))
}

func TestLeaseIsNotKeptForDeadOrPausedWaiters(t *testing.T) {
	pool := leaseDB(t)
	h := holdLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	killed, paused := startMember(t, pool.Config().ConnString(), "leader"), startMember(t, pool.Config().ConnString(), "leader")
	awaitLeaseQueue(t, pool, 2)
	next := askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	awaitLeaseQueue(t, pool, 3)
	killed.signal(syscall.SIGKILL)
	paused.signal(syscall.SIGSTOP)
	// Their rows must go because they do not answer, not because they are old.
	for range 2 { // a last statement of theirs may still be under way
		next.staysWaiting(50 * time.Millisecond)
		exec(t, pool, `UPDATE asynckit.lease_waiter SET expires_at = 'infinity'`)
	}
	require.NoError(t, h.release())
	receive(t, next.started)

	// The one that was paused has lost its turn, but not its place.
	later := askLease(t, newLease(t, pool, postgres.LeaseConfig{}))
	eventually(t, "only the newcomer to wait", func() bool {
		return query[bool](t, pool, `SELECT coalesce(bool_and(NOT notified), false) FROM asynckit.lease_waiter`)
	})
	paused.signal(syscall.SIGCONT)
	awaitLeaseQueue(t, pool, 2)
	require.NoError(t, next.release())
	paused.says("started")
	later.staysWaiting(50 * time.Millisecond)
}

// Three processes with 30 callers each share ten slots. One is behind a pooler.
func TestLeaseLimitsCallsAcrossProcesses(t *testing.T) {
	pool := leaseDB(t)
	direct := pool.Config().ConnString()
	pooled := postgrestest.PgBouncer(t, direct, "default_pool_size = 1")
	members := []*member{startMember(t, direct, "caller"), startMember(t, direct, "caller"), startMember(t, pooled, "caller")}
	eventually(t, "every process to make its calls", func() bool {
		return min(len(members[0].lines), len(members[1].lines), len(members[2].lines)) >= 300
	})
	connections := query[int](t, pool, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'`)
	assert.LessOrEqual(t, connections, 3+3+1+1, "for the direct processes, the pooler and this test")

	var spans []span
	for _, m := range members {
		require.NoError(t, m.stdin.Close())
	}
	for _, m := range members {
		calls := make([]int, 30)
		for line := receive(t, m.lines); line != "returned, lost: false"; line = receive(t, m.lines) {
			var caller int
			var s span
			_, err := fmt.Sscan(line, &caller, &s.start, &s.end)
			require.NoError(t, err, line)
			calls[caller]++
			spans = append(spans, s)
		}
		for _, n := range calls {
			assert.GreaterOrEqual(t, n, 5, "a caller starved")
		}
	}
	assert.Equal(t, 10, mostLeasesAtOnce(spans))
	assert.Zero(t, query[int](t, pool, `SELECT (SELECT count(*) FROM asynckit.lease_grant) + (SELECT count(*) FROM asynckit.lease_waiter)`))
}

func TestEveryGoesOnAfterItsProcessIsKilled(t *testing.T) {
	pool := leaseDB(t)
	first := startMember(t, pool.Config().ConnString(), "task")
	first.says("started")
	second := startMember(t, pool.Config().ConnString(), "task")
	awaitLeaseQueue(t, pool, 1)
	assert.Empty(t, second.lines, "the runs overlap")
	first.signal(syscall.SIGKILL)
	second.says("started")
	require.NoError(t, second.stdin.Close())
	second.says("returned, lost: false")
}
