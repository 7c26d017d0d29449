package postgrestest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
)

var errNoBouncer = errors.New("no PgBouncer: on Unix install it (apt-get install pgbouncer, brew install pgbouncer)")

// A process is a server or a pooler that listens on a socket in a private directory.
type process struct {
	dir    string
	input  io.Writer
	output *bufio.Scanner
	stop   func() error
}

func (p *process) url(user, database string) string {
	return "postgres://" + url.User(user).String() + "@/" + url.PathEscape(database) + "?port=5432&sslmode=disable&host=" + p.dir
}

// mustStart skips the test if a program is not installed, except in CI.
func mustStart(t testing.TB, err error) {
	t.Helper()
	if ci, _ := strconv.ParseBool(os.Getenv("CI")); !ci && (errors.Is(err, errNoServer) || errors.Is(err, errNoBouncer)) {
		t.Skip(err)
	}
	must(t, "starting a server", err)
}

func stopAtEnd(t testing.TB, p *process) {
	t.Cleanup(func() {
		if err := p.stop(); err != nil {
			t.Errorf("postgrestest: stopping the server: %v", err)
		}
	})
}

// A Server is a PostgreSQL server that belongs to one test, which may stop it.
// Call its methods from the test's goroutine.
type Server struct {
	t testing.TB
	p *process
}

// NewServer starts a throwaway server, whatever DATABASE_URL says, and removes it
// when the test ends. That takes about a second, so prefer [URL] where it will do.
// Each setting is a line of postgresql.conf, such as "fsync = on".
func NewServer(t testing.TB, settings ...string) *Server {
	t.Helper()
	p, err := startServer(settings)
	mustStart(t, err)
	stopAtEnd(t, p)
	return &Server{t, p}
}

// URL returns the connection string of the server's database, which starts out empty.
func (s *Server) URL() string { return s.p.url("postgres", "postgres") }

// Stop ends every connection, and returns once the server is down. Its data stays.
func (s *Server) Stop() {
	s.t.Helper()
	s.do("stop")
}

// Start starts a stopped server, and returns once it accepts connections.
func (s *Server) Start() {
	s.t.Helper()
	s.do("start")
}

func (s *Server) do(action string) {
	s.t.Helper()
	if _, err := fmt.Fprintln(s.p.input, action); err != nil || !s.p.output.Scan() {
		s.t.Fatalf("postgrestest: the server did not %s", action)
	}
}

// PgBouncer starts a pooler in transaction mode in front of a database, until the
// test ends, and returns the connection string that leads through it. That string
// tells pgx to prepare no statements, which PgBouncer before 1.21 cannot carry.
// Each setting is a line of pgbouncer.ini, such as "default_pool_size = 2".
func PgBouncer(t testing.TB, database string, settings ...string) string {
	t.Helper()
	cfg, err := pgxpool.ParseConfig(database)
	must(t, "reading the connection string", err)
	c := cfg.ConnConfig
	ini := append([]string{
		"[databases]", fmt.Sprintf("* = host=%s port=%d", c.Host, c.Port),
		"[pgbouncer]", "listen_port = 5432", "auth_type = trust", "pool_mode = transaction", "max_client_conn = 500", "server_login_retry = 1",
	}, settings...)
	quote := func(s string) string { return `"` + strings.ReplaceAll(s, `"`, `""`) + `"` }
	p, err := startBouncer(strings.Join(ini, "\n"), quote(c.User)+" "+quote(c.Password))
	mustStart(t, err)
	stopAtEnd(t, p)
	return p.url(c.User, c.Database) + "&default_query_exec_mode=exec"
}
