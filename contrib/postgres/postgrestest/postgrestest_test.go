//go:build unix

package postgrestest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// ownServer makes the test use a throwaway server, or skips it if DATABASE_URL
// is all that the machine has.
func ownServer(t *testing.T) {
	if _, err := findPrograms(); err != nil && os.Getenv("DATABASE_URL") != "" {
		t.Skip(err)
	}
	t.Setenv("DATABASE_URL", "")
}

func TestEachTestHasItsOwnDatabase(t *testing.T) {
	ownServer(t)
	var dir string
	t.Run("server", func(t *testing.T) {
		pool := Pool(t)
		dir = pool.Config().ConnConfig.Host
		var addresses string
		require.NoError(t, pool.QueryRow(t.Context(), `SHOW listen_addresses`).Scan(&addresses))
		assert.Empty(t, addresses)
		_, err := pool.Exec(t.Context(), `CREATE TABLE mine ()`)
		require.NoError(t, err)

		for _, server := range []string{"", pool.Config().ConnString() + "&pool_max_conns=2", "user=postgres port=5432 host=" + dir} {
			var url string
			t.Run("database", func(t *testing.T) {
				t.Setenv("DATABASE_URL", server)
				url = URL(t)
				assert.Contains(t, url, dir)
				assert.NoError(t, execute(url, `CREATE TABLE mine ()`))
			})
			assert.ErrorContains(t, execute(url, `SELECT`), "does not exist")
		}
	})
	assert.NoDirExists(t, dir)
}

func TestTheServerEndsWithAKilledProcess(t *testing.T) {
	ownServer(t)
	if os.Getenv("POSTGRESTEST_CHILD") != "" {
		fmt.Println(URL(t))
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	URL(t) // skips if there is no server to start
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "POSTGRESTEST_CHILD=1")
	_, err := child.StdinPipe()
	require.NoError(t, err)
	stdout, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	lines := bufio.NewScanner(stdout)
	lines.Scan()
	url := lines.Text()
	assert.NoError(t, execute(url, `SELECT`))
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	cfg, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	awaitRemoval(t, cfg.ConnConfig.Host) // which follows the server's stop
}

// verdict is a test that records how it was ended.
type verdict struct {
	testing.TB
	text string
}

func (v *verdict) Skip(args ...any) {
	v.text = "skip: " + fmt.Sprint(args...)
	runtime.Goexit()
}

func (v *verdict) Fatalf(format string, args ...any) {
	v.text = "fail: " + fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func (v *verdict) Errorf(format string, args ...any) { v.text += fmt.Sprintf(format, args...) }

func TestAServerThatDiedFailsTheTest(t *testing.T) {
	ownServer(t)
	v := new(verdict)
	t.Run("user", func(t *testing.T) {
		if _, err := findPrograms(); err != nil {
			URL(t) // skips or fails
		}
		v.TB = t
		lock := filepath.Join(Pool(v).Config().ConnConfig.Host, "data", "postmaster.pid")
		text, err := os.ReadFile(lock)
		require.NoError(t, err)
		pid, err := strconv.Atoi(strings.Fields(string(text))[0])
		require.NoError(t, err)
		require.NoError(t, syscall.Kill(pid, syscall.SIGQUIT))
		awaitRemoval(t, lock)
	})
	if v.TB != nil {
		assert.Regexp(t, `(?s)dropping.*stopping the server`, v.text)
	}
}

func awaitRemoval(t *testing.T, path string) {
	assert.Eventually(t, func() bool {
		_, err := os.Stat(path)
		return os.IsNotExist(err)
	}, time.Minute, 10*time.Millisecond)
}

func verdictOf(t *testing.T) string {
	v, done := &verdict{TB: t}, make(chan struct{})
	go func() {
		defer close(done)
		URL(v)
	}()
	<-done
	return v.text
}

func TestWithoutAServer(t *testing.T) {
	defer func(was []string) { installs = was }(installs)
	installs = nil
	path, bin := os.Getenv("PATH"), t.TempDir()
	t.Setenv("DATABASE_URL", "")
	t.Setenv("PATH", bin)
	t.Setenv("CI", "")
	assert.Regexp(t, `^skip: .*DATABASE_URL.*install`, verdictOf(t))
	t.Setenv("CI", "true")
	assert.Regexp(t, `^fail: .*DATABASE_URL.*install`, verdictOf(t))

	t.Setenv("CI", "") // a server that is there and broken is never a skip
	t.Setenv("PATH", bin+":"+path)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "initdb"), []byte("#!/bin/sh\necho initdb is broken; exit 1"), 0o755))
	assert.Regexp(t, `(?s)^fail: .*did not start.*initdb`, verdictOf(t))
	t.Setenv("DATABASE_URL", "port=5432 host="+bin)
	assert.Regexp(t, `^fail: .*creating a database`, verdictOf(t))
	t.Setenv("DATABASE_URL", "port=many")
	assert.Regexp(t, `^fail: .*port`, verdictOf(t))
}

func TestWithDatabase(t *testing.T) {
	for _, server := range []string{
		"postgres://u:p%20w@h/old?sslmode=disable",
		"postgresql://u:p%20w@h",
		"postgres://u@h?dbname=old&password=p%20w",
		"host=h user=u password='p w' dbname=old",
	} {
		cfg, err := pgxpool.ParseConfig(withDatabase(server, "new"))
		require.NoError(t, err)
		c := cfg.ConnConfig
		assert.Equal(t, []string{"h", "u", "p w", "new"}, []string{c.Host, c.User, c.Password, c.Database}, server)
	}
}
