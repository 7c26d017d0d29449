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
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/future/job"
)

const podName, podDatabase = "ASYNCKIT_TEST_POD", "ASYNCKIT_TEST_DATABASE"

// runPod is a process with default settings. It prints its address, and serves
// until its standard input closes. The pod named "doomed" finishes no job.
func runPod(name string) error {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv(podDatabase))
	if err != nil {
		return err
	}
	b, err := postgres.OpenJobs(ctx, pool, postgres.JobsConfig{})
	if err != nil {
		return err
	}
	h := route(b, "payout", func(ctx context.Context, j *job.Job[any]) (string, error) {
		_, err := postgres.Once(ctx, pool, "payout", j.ID, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO paid VALUES ($1)`, name)
			return err
		})
		if name == "doomed" {
			<-ctx.Done()
		}
		return name, err
	})
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go http.Serve(ln, h) //nolint:errcheck // it ends with the process
	fmt.Println(ln.Addr())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

// startPod returns a handler that forwards to a new process, and a function that kills it.
func startPod(t *testing.T, pool *pgxpool.Pool, name string) (h http.Handler, kill func()) {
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
	kill = func() { _, _ = cmd.Process.Kill(), cmd.Wait() }
	t.Cleanup(kill)

	lines := bufio.NewScanner(stdout)
	require.True(t, lines.Scan(), "the pod did not start")
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: lines.Text()})
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	return proxy, kill
}

func TestAKilledPodsJobCompletesOnTheOther(t *testing.T) {
	pool := migrated(t)
	exec(t, pool, `CREATE TABLE paid (pod text)`)
	doomed, kill := startPod(t, pool, "doomed")
	id := submit(t, doomed, "k")
	eventually(t, "the effect, and the pod to lead", func() bool {
		return query[bool](t, pool, `SELECT EXISTS (SELECT FROM paid) AND EXISTS (SELECT FROM asynckit.river_leader)`)
	})
	survivor, _ := startPod(t, pool, "survivor")
	first := await(t, survivor, id, job.Running)

	// By the time of the rescue this job is as overdue as the other, but alive.
	fn, started, release := held(t, "")
	slow := route(open(t, pool, postgres.JobsConfig{}), "slow", fn)
	slowID := submit(t, slow, "")
	<-started

	kill()
	t.Parallel() // the other tests run while River notices

	done := await(t, survivor, id, job.Completed)
	t.Logf("the second run began %v after the first", done.StartedAt.Sub(first.StartedAt))
	assert.Equal(t, "survivor", done.Result)
	assert.Equal(t, id, submit(t, survivor, "k"))
	assert.Equal(t, []string{"doomed"}, query[[]string](t, pool, `SELECT array_agg(pod) FROM paid`))

	assert.Zero(t, query[int](t, pool, `SELECT count(*) FROM asynckit.river_job WHERE queue = 'slow' AND errors IS NOT NULL`), "a live job was rescued")
	release()
	await(t, slow, slowID, job.Completed)
	assert.Empty(t, started)
}
