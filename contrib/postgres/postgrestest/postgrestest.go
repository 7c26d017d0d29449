// Package postgrestest gives a test an empty PostgreSQL database of its own.
//
// The database is made on the server that DATABASE_URL names, whose role needs
// CREATEDB. Without that variable it is on a throwaway server, started from the
// machine's PostgreSQL programs and reachable only through a private Unix socket.
// Tests that overlap share that server. It stops when the last of them ends, or
// when the process dies, however that happens.
//
// With neither, a test is skipped, or fails if CI is "true".
//
// [NewServer] gives a test a whole server, to stop and start. [PgBouncer] puts a
// pooler in front of a database.
package postgrestest

import (
	"context"
	"crypto/rand"
	"errors"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

var errNoServer = errors.New("no PostgreSQL: set DATABASE_URL, or on Unix install the server (apt-get install postgresql, brew install postgresql) so that initdb is found")

// URL returns the connection string of a new, empty database, which is dropped
// when the test ends. Other processes of the same user can use it too.
func URL(t testing.TB) string {
	t.Helper()
	server := strings.TrimSpace(os.Getenv("DATABASE_URL"))
	if server == "" {
		server = throwaway(t)
	}
	name := "asynckit_test_" + strings.ToLower(rand.Text())
	must(t, "creating a database", execute(server, "CREATE DATABASE "+name))
	t.Cleanup(func() {
		if err := execute(server, "DROP DATABASE "+name+" WITH (FORCE)"); err != nil {
			t.Errorf("postgrestest: dropping %s: %v", name, err)
		}
	})
	return withDatabase(server, name)
}

// Pool returns a pool on a database from [URL], and closes it when the test ends.
func Pool(t testing.TB) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), URL(t))
	must(t, "making a pool", err)
	t.Cleanup(pool.Close)
	return pool
}

func must(t testing.TB, doing string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("postgrestest: %s: %v", doing, err)
	}
}

func execute(server, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// The pool's parser, because it takes out settings such as pool_max_conns.
	cfg, err := pgxpool.ParseConfig(server)
	if err != nil {
		return err
	}
	conn, err := pgx.ConnectConfig(ctx, cfg.ConnConfig)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

// withDatabase points a connection string, in either of its forms, at another database.
func withDatabase(server, name string) string {
	u, err := url.Parse(server)
	if err != nil || u.Scheme != "postgres" && u.Scheme != "postgresql" {
		return server + " dbname=" + name
	}
	u.Path = "/" + name
	if u.Query().Has("dbname") || u.Query().Has("database") {
		query := u.Query()
		query.Del("dbname")
		query.Del("database")
		u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	}
	return u.String()
}

var shared struct {
	sync.Mutex
	users  int
	server *process
}

// throwaway returns the URL of a server that runs at least until t ends.
func throwaway(t testing.TB) string {
	t.Helper()
	shared.Lock()
	defer shared.Unlock()
	if shared.users == 0 {
		server, err := startServer(nil)
		mustStart(t, err)
		shared.server = server
	}
	shared.users++
	t.Cleanup(func() {
		shared.Lock()
		defer shared.Unlock()
		if shared.users--; shared.users == 0 {
			if err := shared.server.stop(); err != nil {
				t.Errorf("postgrestest: stopping the server: %v", err)
			}
		}
	})
	return shared.server.url("postgres", "postgres")
}
