package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/asynckit/asynckit/contrib/postgres"
	"github.com/asynckit/asynckit/deadline/retry"
)

//go:embed schema.sql
var schema string

var errMalformed = errors.New("malformed request")

// A request is a record's value. The record's key is the account, which is
// what keeps one account's requests in order.
type request struct {
	ID    string `json:"id"` // the sender's: it stays the same if the request is sent twice
	Cents int64  `json:"cents"`
}

// A ledger books requests in the database.
type ledger struct{ pool *pgxpool.Pool }

func (l ledger) migrate(ctx context.Context) error {
	if err := postgres.Migrate(ctx, l.pool); err != nil {
		return err
	}
	_, err := l.pool.Exec(ctx, schema)
	return err
}

// pay books one request. Kafka delivers it again after a crash, so its id is
// recorded in the same transaction.
func (l ledger) pay(ctx context.Context, r *kgo.Record) error {
	req, err := parse(r)
	if err != nil {
		return retry.Permanent(fmt.Errorf("%w: %w", errMalformed, err))
	}
	applied, err := postgres.Once(ctx, l.pool, group, req.ID, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			WITH debit AS (
				UPDATE account SET balance = balance - $3 WHERE id = $2 AND balance >= $3 RETURNING id
			)
			INSERT INTO payout (request, account, cents, paid) VALUES ($1, $2, $3, EXISTS (SELECT FROM debit))`,
			req.ID, string(r.Key), req.Cents)
		return err
	})
	if err == nil && !applied {
		slog.InfoContext(ctx, "already booked", "request", req.ID)
	}
	return err
}

// setAside keeps a malformed record for a person to look at. Any other failure
// stops the process: going on would book the account's later requests first.
func (l ledger) setAside(ctx context.Context, r *kgo.Record, cause error) error {
	if !errors.Is(cause, errMalformed) {
		return retry.Permanent(errors.New("only malformed requests are set aside"))
	}
	_, err := l.pool.Exec(ctx, `INSERT INTO dead_letter VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`,
		r.Topic, r.Partition, r.Offset, r.Key, r.Value, cause.Error())
	return err
}

// parse refuses whatever the database would, so that no record can stop the service.
func parse(r *kgo.Record) (req request, err error) {
	switch err = json.Unmarshal(r.Value, &req); {
	case err != nil:
	case !isName(string(r.Key)):
		err = errors.New("the key must be an account of 1 to 200 bytes of text")
	case !isName(req.ID):
		err = errors.New(`"id" must be 1 to 200 bytes of text`)
	case req.Cents <= 0:
		err = errors.New(`"cents" must be positive`)
	}
	return req, err
}

func isName(s string) bool {
	return s != "" && len(s) <= 200 && utf8.ValidString(s) && !strings.ContainsRune(s, 0)
}
