package cases

import (
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

// One PostgreSQL server serves every case, since starting one takes longer than
// most of them. Its commits wait for the disk, and it ends with the process.
var (
	databaseServer *postgrestest.Server
	databases      int
)

// neverEnding is a benchmark whose cleanups do not run.
type neverEnding struct{ testing.TB }

func (neverEnding) Cleanup(func()) {}

// migratedDatabase returns the URL of a new database that has our schema.
func migratedDatabase(b *testing.B) (url string) {
	if databaseServer == nil {
		// Without autovacuum it is idle while other cases are timed.
		databaseServer = postgrestest.NewServer(neverEnding{b}, "fsync = on", "autovacuum = off", "max_wal_size = 4GB")
	}
	databases++
	name := fmt.Sprint("bench", databases)
	runSQL(b, databaseServer.URL(), "CREATE DATABASE "+name)
	url = strings.Replace(databaseServer.URL(), "/postgres?", "/"+name+"?", 1)
	pool, err := pgxpool.New(b.Context(), url)
	check(err)
	defer pool.Close()
	check(postgres.Migrate(b.Context(), pool))
	return url
}

func runSQL(b *testing.B, url string, statements ...string) {
	conn, err := pgx.Connect(b.Context(), url)
	check(err)
	defer conn.Close(b.Context())
	for _, sql := range statements {
		_, err := conn.Exec(b.Context(), sql)
		check(err)
	}
}
