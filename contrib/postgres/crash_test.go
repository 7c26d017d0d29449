package postgres_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	osexec "os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/shutdown"
)

const podName, podDatabase = "ASYNCKIT_TEST_POD", "ASYNCKIT_TEST_DATABASE"

// runPod is a process that prints its address, and serves until its standard input
// closes or a signal stops it. The pod named "doomed" finishes no job.
func runPod(name string) error {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv(podDatabase))
	if err != nil {
		return err
	}
	b, err := postgres.OpenJobs(ctx, pool, postgres.JobsConfig{RescueAfter: 3 * time.Second})
	if err != nil {
		return err
	}
	h := route(b, "payout", func(ctx context.Context, j *job.Job[any]) (string, error) {
		_, err := postgres.Once(ctx, pool, "payout", j.ID, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO paid VALUES ($1)`, name)
			return err
		})
		if name == "doomed" {
			select {}
		}
		return fmt.Sprint(name, " ", j.Attempt), err
	})
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	c := shutdown.New(shutdown.Config{Grace: 4 * time.Second, Delay: -1})
	c.Serve("http", &http.Server{Handler: h}, ln)
	c.Add(shutdown.Drain, "jobs", b.Close)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	fmt.Println(ln.Addr())
	return c.Run(ctx)
}

// startPod returns a handler that forwards to a new process, and a function that
// sends it a signal and waits for its exit.
func startPod(t *testing.T, pool *pgxpool.Pool, name string) (h http.Handler, kill func(os.Signal)) {
	self, err := os.Executable()
	require.NoError(t, err)
	cmd := osexec.Command(self)
	cmd.Env = append(os.Environ(), podName+"="+name, podDatabase+"="+pool.Config().ConnString())
	cmd.Stderr = t.Output()
	_, err = cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	kill = func(s os.Signal) { _, _ = cmd.Process.Signal(s), cmd.Wait() }
	t.Cleanup(func() { kill(os.Kill) })

	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan(), "the pod did not start")
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: lines.Text()})
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	return proxy, kill
}

func TestAKilledPodsJobCompletesOnTheOther(t *testing.T) {
	t.Parallel()
	pool := migrated(t)
	exec(t, pool, `CREATE TABLE paid (pod text)`)
	// Another service leads River, and is in no hurry.
	fn, started, release := held(t, "")
	other := route(open(t, pool, postgres.JobsConfig{RescueAfter: time.Hour}), "other", fn)
	otherID := submit(t, other, "")
	eventually(t, "a leader", func() bool { return query[bool](t, pool, `SELECT EXISTS (SELECT FROM asynckit.river_leader)`) })

	doomed, kill := startPod(t, pool, "doomed")
	id := submit(t, doomed, "k")
	eventually(t, "the effect", func() bool { return query[bool](t, pool, `SELECT EXISTS (SELECT FROM paid)`) })
	survivor, _ := startPod(t, pool, "survivor")
	kill(os.Kill)

	assert.Equal(t, "survivor 2", await(t, survivor, id, job.Completed).Result)
	assert.Equal(t, id, submit(t, survivor, "k"))
	assert.Equal(t, []string{"doomed"}, query[[]string](t, pool, `SELECT array_agg(pod) FROM paid`))
	release()
	await(t, other, otherID, job.Completed)
	assert.Len(t, started, 1)
}

func TestJobsThatOutlastTheDrainAreQueuedBeforeTheExit(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("no SIGTERM")
	}
	t.Parallel()
	pool := migrated(t)
	exec(t, pool, `CREATE TABLE paid (pod text)`)
	doomed, kill := startPod(t, pool, "doomed")
	ids := []string{submit(t, doomed, ""), submit(t, doomed, ""), submit(t, doomed, "")}
	eventually(t, "the effects", func() bool { return query[int](t, pool, `SELECT count(*) FROM paid`) == len(ids) })
	kill(syscall.SIGTERM)
	assert.Equal(t, len(ids), query[int](t, pool, `SELECT count(*) FROM asynckit.job WHERE state = 'queued'`))

	// This process would rescue nothing for an hour.
	h := route(open(t, pool, postgres.JobsConfig{RescueAfter: time.Hour}), "payout", attempt)
	for _, id := range ids {
		assert.Equal(t, "1", await(t, h, id, job.Completed).Result)
	}
}
