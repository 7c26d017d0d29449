//go:build unix

package postgrestest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAServerRestartsBehindAPooler(t *testing.T) {
	server := NewServer(t, "work_mem = 5MB")
	pooled := PgBouncer(t, server.URL(), "default_pool_size = 1")
	require.NoError(t, execute(pooled, `CREATE TABLE kept AS SELECT current_setting('work_mem') AS setting`))
	server.Stop()
	assert.Error(t, execute(server.URL(), `SELECT`))
	server.Start()

	var pids [2]int
	for i := range pids {
		conn, err := pgx.Connect(t.Context(), pooled)
		require.NoError(t, err)
		defer conn.Close(t.Context())
		var setting string
		require.NoError(t, conn.QueryRow(t.Context(), `SELECT setting, pg_backend_pid() FROM kept`).Scan(&setting, &pids[i]))
		assert.Equal(t, "5MB", setting)
	}
	assert.Equal(t, pids[0], pids[1], "two open clients share the one server connection")
	server.Stop() // a test may end with its server down
}

func TestStartingWhatCannotStart(t *testing.T) {
	server := NewServer(t)
	verdictOfCall := func(call func(testing.TB)) string {
		v, done := &verdict{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			call(v)
		}()
		<-done
		return v.text
	}
	assert.Regexp(t, `^fail: .*did not start`, verdictOfCall(func(v testing.TB) {
		(&Server{v, server.p}).Start() // it is running already
	}))

	defer func(was []string) { bouncers = was }(bouncers)
	bouncers = nil
	for ci, want := range map[string]string{"": "^skip: .*PgBouncer", "true": "^fail: .*PgBouncer"} {
		t.Setenv("CI", ci)
		assert.Regexp(t, want, verdictOfCall(func(v testing.TB) { PgBouncer(v, server.URL()) }))
	}
}

func TestAServerThatDoesNotStopFailsTheTest(t *testing.T) {
	v := new(verdict)
	t.Run("user", func(t *testing.T) {
		v.TB = t
		stopAtEnd(v, &process{stop: func() error { return assert.AnError }})
	})
	assert.Contains(t, v.text, "stopping the server")
}

func TestProgramsAreFoundOffThePath(t *testing.T) {
	root := t.TempDir()
	for _, version := range []string{"15", "17"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, version), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, version, "initdb"), nil, 0o755))
	}
	defer func(old []string) { installs = old }(installs)
	installs = []string{filepath.Join(root, "*", "initdb")}

	t.Setenv("PATH", "")
	dir, err := findPrograms()
	require.NoError(t, err)
	assert.Equal(t, filepath.Join(root, "17"), dir, "the newest")

	t.Setenv("PATH", filepath.Join(root, "15"))
	dir, err = findPrograms()
	require.NoError(t, err)
	assert.Equal(t, "15", filepath.Base(dir), "the PATH comes first")
}
