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

	"github.com/asynckit/asynckit/contrib/kafka"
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

	account string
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

// pay books a batch of requests in one transaction. Kafka delivers them again
// after a crash, so their ids are recorded in that transaction too.
func (l ledger) pay(ctx context.Context, records []*kgo.Record) error {
	requests, ids := make([]request, len(records)), make([]string, len(records))
	for i, r := range records {
		req, err := parse(r)
		if err != nil {
			// The consumer splits the batch until this record is alone.
			return retry.Permanent(fmt.Errorf("%w: %w", errMalformed, err))
		}
		requests[i], ids[i] = req, req.ID
	}
	booked := make([]bool, len(records))
	_, err := postgres.OnceEach(ctx, l.pool, group, ids, func(tx pgx.Tx, fresh []int) error {
		var due []request
		for _, i := range fresh {
			due, booked[i] = append(due, requests[i]), true
		}
		return book(ctx, tx, due)
	})
	if err != nil {
		return err
	}
	for i, r := range records {
		if !booked[i] {
			slog.InfoContext(kafka.RecordContext(ctx, r), "already booked", "request", ids[i])
		}
	}
	return nil
}

// book pays each request, in order, if its account then has enough. It takes two
// statements, however many requests there are.
func book(ctx context.Context, tx pgx.Tx, requests []request) error {
	n := len(requests)
	ids, accounts, cents, paid := make([]string, n), make([]string, n), make([]int64, n), make([]bool, n)
	for i, req := range requests {
		ids[i], accounts[i], cents[i] = req.ID, req.account, req.Cents
	}

	// Locking in one order keeps two transactions from a deadlock.
	rows, _ := tx.Query(ctx, `SELECT id, balance FROM account WHERE id = ANY ($1) ORDER BY id FOR UPDATE`, accounts)
	balances := map[string]int64{}
	var account string
	var balance int64
	if _, err := pgx.ForEachRow(rows, []any{&account, &balance}, func() error {
		balances[account] = balance
		return nil
	}); err != nil {
		return err
	}
	for i, req := range requests {
		if paid[i] = balances[req.account] >= req.Cents; paid[i] {
			balances[req.account] -= req.Cents
		}
	}

	_, err := tx.Exec(ctx, `
		WITH booked AS (
			INSERT INTO payout (request, account, cents, paid)
			SELECT request, account, cents, paid
			FROM unnest($1::text[], $2::text[], $3::bigint[], $4::boolean[]) WITH ORDINALITY AS r (request, account, cents, paid, n)
			ORDER BY n
			RETURNING account, cents, paid
		)
		UPDATE account SET balance = balance - debit.cents
		FROM (SELECT account, sum(cents) AS cents FROM booked WHERE paid GROUP BY account) debit
		WHERE id = debit.account`, ids, accounts, cents, paid)
	return err
}

// setAside keeps a malformed record for a person to look at. The only other cause
// is a panic, which stops the process: going on would book the account's later
// requests first.
func (l ledger) setAside(ctx context.Context, r *kgo.Record, cause error) error {
	if !errors.Is(cause, errMalformed) {
		return retry.Permanent(errors.New("only malformed requests are set aside"))
	}
	_, err := l.pool.Exec(ctx, `INSERT INTO dead_letter VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING`,
		r.Topic, r.Partition, r.Offset, r.Key, r.Value, cause.Error())
	return err
}

// parse refuses whatever the database would, so that no record is retried for ever.
func parse(r *kgo.Record) (req request, err error) {
	req.account = string(r.Key)
	switch err = json.Unmarshal(r.Value, &req); {
	case err != nil:
	case !isName(req.account):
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
