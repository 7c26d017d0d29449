// Package postgres takes work past one process, on PostgreSQL through pgx.
//
// [Jobs] is a durable backend for package job, on the River queue. [Once] makes
// a consumer idempotent. Both keep their tables in the schema "asynckit", which
// [Migrate] creates.
package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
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

	schemaVersion = 1
	migrationLock = 0x6173796e636b6974 // "asynckit"
)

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
	// One connection holds the lock while the other works. Were they from the
	// caller's pool, calls that wait for the lock could leave it none to work on.
	pool, err := privatePool(shared, 2)
	if err != nil {
		return err
	}
	defer pool.Close()

	return pgx.BeginFunc(ctx, pool, func(lock pgx.Tx) error {
		if _, err := lock.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(migrationLock)); err != nil {
			return err
		}
		version, err := storedVersion(ctx, pool)
		if err != nil {
			return err
		}
		// Not IF NOT EXISTS: that needs the right to create schemas even if it does.
		var missing bool
		if err := pool.QueryRow(ctx, `SELECT to_regnamespace('asynckit') IS NULL`).Scan(&missing); err != nil {
			return err
		}
		if missing {
			if _, err := pool.Exec(ctx, `CREATE SCHEMA asynckit`); err != nil {
				return err
			}
		}
		for version++; version <= schemaVersion; version++ {
			sql, err := migrations.ReadFile(fmt.Sprintf("migrations/%03d.sql", version))
			if err == nil {
				_, err = pool.Exec(ctx, string(sql)) // the statements of one Exec are one transaction
			}
			if err != nil {
				return fmt.Errorf("version %d: %w", version, err)
			}
		}
		migrator, err := riverMigrator(pool)
		if err == nil {
			_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		}
		return err
	})
}

// storedVersion returns the schema's version, 0 if there is none, or an error
// if this release cannot work with it.
func storedVersion(ctx context.Context, pool *pgxpool.Pool) (int, error) {
	var exists bool
	err := pool.QueryRow(ctx, `SELECT to_regclass('asynckit.schema_version') IS NOT NULL`).Scan(&exists)
	if err != nil || !exists {
		return 0, err
	}
	var version, oldestReader int
	err = pool.QueryRow(ctx, `SELECT max(version), max(oldest_reader) FROM asynckit.schema_version`).Scan(&version, &oldestReader)
	if err == nil && oldestReader > schemaVersion {
		err = fmt.Errorf("the schema is at version %d and needs a release that knows version %d; this one knows %d", version, oldestReader, schemaVersion)
	}
	return version, err
}

func riverMigrator(pool *pgxpool.Pool) (*rivermigrate.Migrator[pgx.Tx], error) {
	return rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Schema: schema, Logger: slog.New(slog.DiscardHandler)})
}

// privatePool returns a new pool with the settings of like, and another size.
func privatePool(like *pgxpool.Pool, size int32) (*pgxpool.Pool, error) {
	cfg := like.Config()
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = size, 0, 0
	return pgxpool.NewWithConfig(context.Background(), cfg)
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
		err = errors.New(`the schema "asynckit" is missing or out of date: call Migrate first`)
	}
	return err
}
