// Package postgres takes work past one process, on PostgreSQL through pgx.
//
// [Jobs] is a durable backend for package job, on the River queue, and [SubmitTx]
// starts a job in your own transaction. [Once] makes a consumer idempotent. A
// [Lease] is a lock, a leader or a limit across processes, and [Every] a periodic
// task that one of them runs. All keep their tables in the schema "asynckit",
// which [Migrate] creates.
package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

const (
	// schema holds River's tables too. River's leader discards the stuck jobs
	// whose kind it does not know, so it must not meet an application's own.
	schema = "asynckit"

	schemaVersion = 2
	migrationLock = 0x6173796e636b6974 // "asynckit"
)

var errOutOfDate = errors.New(`the schema "asynckit" is missing or out of date: call Migrate first`)

//go:embed migrations
var migrations embed.FS

// Migrate creates the schema "asynckit" or brings it up to date, River's tables
// included. Every process may call it as it starts, all at once: they take turns.
// If ctx ends, the steps already taken stay, and the next call goes on from there.
//
// It fails if a later release has changed the schema in a way that this one
// cannot work with.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	if err := migrate(ctx, pool); err != nil {
		return fmt.Errorf("postgres: Migrate: %w", err)
	}
	return nil
}

func migrate(ctx context.Context, shared *pgxpool.Pool) error {
	pool, err := privatePool(shared, 1)
	if err != nil {
		return err
	}
	defer pool.Close()
	migrator, err := riverMigrator(pool)
	if err != nil {
		return err
	}
	// Most calls have nothing to do, and need not wait for one another.
	if err := checkSchema(ctx, pool); !errors.Is(err, errOutOfDate) {
		return err
	}
	// Each step takes the lock in its own transaction. A lock held on a second
	// connection could starve the steps of theirs behind a pooler.
	for done := false; !done && err == nil; {
		err = pgx.BeginTxFunc(ctx, pool, readCommitted, func(tx pgx.Tx) (err error) {
			done, err = migrateOneStep(ctx, tx, migrator)
			return err
		})
	}
	return err
}

// migrateOneStep applies the next of our versions, or else the next of River's.
func migrateOneStep(ctx context.Context, tx pgx.Tx, river *rivermigrate.Migrator[pgx.Tx]) (done bool, err error) {
	// Limits that suit the application's queries must not cut a migration short.
	if _, err := tx.Exec(ctx, `SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0`); err != nil {
		return false, err
	}
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(migrationLock)); err != nil {
		return false, err
	}
	version, err := storedVersion(ctx, tx)
	if err != nil {
		return false, err
	}
	if version < schemaVersion {
		if err := applyVersion(ctx, tx, version+1); err != nil {
			return false, fmt.Errorf("version %d: %w", version+1, err)
		}
		return false, nil
	}
	//nolint:staticcheck // deprecated because some steps cannot share a transaction, and here none do
	applied, err := river.MigrateTx(ctx, tx, rivermigrate.DirectionUp, &rivermigrate.MigrateOpts{MaxSteps: 1})
	return err == nil && len(applied.Versions) == 0, err
}

// applyVersion runs the files of a version, such as 002_jobs.sql and
// 002_leases.sql, in order of name.
func applyVersion(ctx context.Context, tx pgx.Tx, version int) error {
	// Not IF NOT EXISTS: that needs the right to create schemas even if it does.
	const createSchema = `DO $$ BEGIN IF to_regnamespace('asynckit') IS NULL THEN CREATE SCHEMA asynckit; END IF; END $$`
	if _, err := tx.Exec(ctx, createSchema); err != nil {
		return err
	}
	files, _ := fs.Glob(migrations, fmt.Sprintf("migrations/%03d*.sql", version)) // fails only on a bad pattern
	for _, file := range files {
		sql, _ := migrations.ReadFile(file) // it is embedded
		if _, err := tx.Exec(ctx, string(sql)); err != nil {
			return err
		}
	}
	return nil
}

// storedVersion returns the schema's version, 0 if there is none, or an error
// if this release cannot work with it.
func storedVersion(ctx context.Context, db querier) (int, error) {
	var exists bool
	// Not to_regclass, whose cache may be from before the wait for the lock.
	err := db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_catalog.pg_tables WHERE schemaname = 'asynckit' AND tablename = 'schema_version')`).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	var version, oldestReader int
	err = db.QueryRow(ctx, `SELECT max(version), max(oldest_reader) FROM asynckit.schema_version`).Scan(&version, &oldestReader)
	if err == nil && oldestReader > schemaVersion {
		err = fmt.Errorf("the schema is at version %d and needs a release that knows version %d; this one knows %d", version, oldestReader, schemaVersion)
	}
	return version, err
}

func riverMigrator(pool *pgxpool.Pool) (*rivermigrate.Migrator[pgx.Tx], error) {
	return rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: schema, Logger: slog.New(slog.DiscardHandler)})
}

// checkSchema returns an error unless [Migrate] has nothing left to do.
func checkSchema(ctx context.Context, pool *pgxpool.Pool) error {
	version, err := storedVersion(ctx, pool)
	if err != nil {
		return err
	}
	migrator, err := riverMigrator(pool)
	if err != nil {
		return err
	}
	river, err := migrator.Validate(ctx, nil)
	if err == nil && (version < schemaVersion || !river.OK) {
		err = errOutOfDate
	}
	return err
}
