//go:build unix

package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
	"github.com/asynckit/asynckit/internal/testkit"
)

// Request n is for account n%accounts, in partition n%partitions.
const (
	partitions = 4
	accounts   = 200
	perStage   = 5000
	total      = 4 * perStage
	opening    = 1_000_000 // each account's balance
)

func TestProcessesComeAndGo(t *testing.T) {
	t.Parallel()
	w := newWorld(t)

	a := w.start()
	var b *process
	w.stage("one joins", func() {
		b = w.start()
		w.awaitMembers(2)
	})
	w.stage("one gets SIGTERM", func() {
		require.NoError(t, a.Process.Signal(syscall.SIGTERM))
		w.await("the drain", func() bool { return strings.Contains(a.log.String(), "shutdown: started") })
	})
	require.NoError(t, a.wait())
	w.stage("it comes back", func() {
		a = w.start()
		w.awaitMembers(2)
	})
	noCommits := w.cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Count: -1})
	w.stage("one gets SIGKILL before its next commit, and restarts", func() {
		require.NoError(t, b.Process.Kill())
		require.Error(t, b.wait())
		noCommits.Remove()
		b = w.start()
	})
	for _, p := range []*process{a, b} {
		require.NoError(t, p.Process.Signal(syscall.SIGTERM))
		require.NoError(t, p.wait())
	}

	// Sorted by account and then by time, the requests are just those sent, in order.
	var want []int
	for account := range accounts {
		for n := account; n < total; n += accounts {
			want = append(want, n)
		}
	}
	got := column[int](t, w.pool, `SELECT request::int FROM payout WHERE paid ORDER BY account::int, seq`)
	assert.True(t, slices.Equal(want, got), "%d requests are booked, of %d, or not in order", len(got), total)
	assert.Equal(t, []int{opening - total/accounts}, column[int](t, w.pool, `SELECT DISTINCT balance FROM account`))

	replayed := w.replayed()
	require.NotEmpty(t, replayed, "the kill came with work finished above the commit")
	assert.GreaterOrEqual(t, slices.Min(replayed), total-perStage, "a graceful hand-off repeated a request")
	t.Logf("%d requests were delivered again after the kill", len(replayed))
}

// A world is a broker, a database, and every process started on them.
type world struct {
	t         *testing.T
	cluster   *kfake.Cluster
	producer  *kgo.Client
	url       string
	pool      *pgxpool.Pool
	processes []*process
	sent      int
}

type process struct {
	*exec.Cmd
	log  testkit.Logs
	wait func() error
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, url: postgrestest.URL(t)}
	var err error
	w.pool, err = pgxpool.New(t.Context(), w.url)
	require.NoError(t, err)
	t.Cleanup(w.pool.Close)
	require.NoError(t, ledger{w.pool}.migrate(t.Context()))
	_, err = w.pool.Exec(t.Context(), `INSERT INTO account SELECT n, $2 FROM generate_series(0, $1 - 1) n`, accounts, opening)
	require.NoError(t, err)

	w.cluster, err = kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(partitions, "payouts"))
	require.NoError(t, err)
	t.Cleanup(w.cluster.Close)
	w.producer, err = kgo.NewClient(kgo.SeedBrokers(w.cluster.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	require.NoError(t, err)
	t.Cleanup(w.producer.Close)
	return w
}

func (w *world) start() *process {
	url := w.url + " pool_max_conns=8"
	if strings.Contains(w.url, "?") {
		url = w.url + "&pool_max_conns=8"
	} else if strings.Contains(w.url, "://") {
		url = w.url + "?pool_max_conns=8"
	}
	p := &process{Cmd: exec.CommandContext(w.t.Context(), os.Args[0], "-brokers", w.cluster.ListenAddrs()[0], "-session", "6s", "-batch", "10")}
	p.Env = append(os.Environ(), asService+"=1", "DATABASE_URL="+url, "GORACE=atexit_sleep_ms=0")
	p.Stderr, p.wait = &p.log, sync.OnceValue(p.Wait)
	_, err := p.StdinPipe()
	require.NoError(w.t, err)
	require.NoError(w.t, p.Start())
	w.processes = append(w.processes, p)
	w.t.Cleanup(func() {
		if err := p.wait(); w.t.Failed() {
			w.t.Logf("a process ended with %v:\n%s", err, alreadyBooked.ReplaceAllString(p.log.String(), ""))
		}
	})
	return p
}

// stage sends the next requests, and calls disturb at the worst moment: in
// every partition the first of them is stuck on a row lock, and later ones have
// been booked. Then it lifts the locks and waits until all are committed.
func (w *world) stage(name string, disturb func()) {
	t, ctx, first, start := w.t, w.t.Context(), w.sent, time.Now()
	locks, err := w.pool.Begin(ctx)
	require.NoError(t, err)
	defer func() { _ = locks.Rollback(ctx) }()
	_, err = locks.Exec(ctx, `SELECT FROM account WHERE id::int < $1 FOR UPDATE`, partitions)
	require.NoError(t, err)

	var records []*kgo.Record
	for ; w.sent < first+perStage; w.sent++ {
		r := kgo.KeyStringRecord(strconv.Itoa(w.sent%accounts), fmt.Sprintf(`{"id": "%d", "cents": 1}`, w.sent))
		r.Topic, r.Partition = "payouts", int32(w.sent%partitions)
		records = append(records, r)
	}
	require.NoError(t, w.producer.ProduceSync(ctx, records...).FirstErr())
	w.await("work in every partition", func() bool {
		const busy = `SELECT count(*) FROM payout WHERE seq > $1 GROUP BY account::int % $2 HAVING count(*) >= 100`
		return len(column[int](t, w.pool, busy, first, partitions)) == partitions
	})

	disturb()

	require.NoError(t, locks.Rollback(ctx))
	w.await("the commits", func() bool {
		committed := 0
		for _, commit := range w.cluster.GroupInfo(group).Commits["payouts"] {
			committed += int(commit.Offset)
		}
		return committed == w.sent
	})
	t.Logf("%s: %v", name, time.Since(start))
}

// awaitMembers returns when the group has told its n members what to give up.
func (w *world) awaitMembers(n int) {
	w.await("the rebalance", func() bool {
		g := w.cluster.GroupInfo(group)
		return g.State == "Stable" && len(g.Members) == n
	})
}

func (w *world) await(what string, done func() bool) {
	w.t.Helper()
	for start := time.Now(); !done(); time.Sleep(20 * time.Millisecond) {
		require.Less(w.t, time.Since(start), 2*time.Minute, "still waiting for %s", what)
	}
}

var alreadyBooked = regexp.MustCompile(`.*"msg":"already booked",.*"request":"(\d+)".*\n`)

// replayed returns the requests that any process found already booked.
func (w *world) replayed() (requests []int) {
	for _, p := range w.processes {
		for _, match := range alreadyBooked.FindAllStringSubmatch(p.log.String(), -1) {
			n, _ := strconv.Atoi(match[1])
			requests = append(requests, n)
		}
	}
	return requests
}
