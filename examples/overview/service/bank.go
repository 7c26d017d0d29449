package service

import (
	"context"
	"net/http"

	"github.com/asynckit/asynckit/future/asynchttp"
)

// ErrNoAccount is a domain error that knows its own response.
var ErrNoAccount = &asynchttp.Problem{Status: http.StatusNotFound, Code: "no_account", Detail: "There is no such account."}

// A Bank is everything that the service depends on.
type Bank interface {
	Profile(ctx context.Context, account string) (Profile, error)
	// Transactions returns the latest entries, oldest first.
	Transactions(ctx context.Context, account string) ([]Entry, error)
	Rewards(ctx context.Context, account string) (points int, err error)
	// Append reads the last entry and writes the next: calls for one account must not overlap.
	Append(ctx context.Context, account string, cents int64) (Entry, error)
	// ArchivePage returns the sum of one page of old entries, slowly.
	ArchivePage(ctx context.Context, account string, page int) (cents int64, err error)
}

// A Profile describes an account.
type Profile struct {
	Account  string `json:"account"`
	Currency string `json:"currency"`
}

// An Entry is a line of an account's ledger.
type Entry struct {
	Number  int64 `json:"number"`
	Cents   int64 `json:"cents"`
	Balance int64 `json:"balance"`
}
