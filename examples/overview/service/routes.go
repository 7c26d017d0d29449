package service

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/guard"
)

// An Overview is an account's page.
type Overview struct {
	Profile      Profile  `json:"profile"`
	Transactions []Entry  `json:"transactions"`
	Points       int      `json:"points"`
	Missing      []string `json:"missing,omitempty"` // the parts that fell back
}

// overview is a fan-out with an optional part.
func (s *Service) overview(r *http.Request) (Overview, error) {
	id := r.PathValue("id")
	f := deadline.NewFanOut(r.Context(), deadline.Budget{Reserve: 20 * time.Millisecond})
	profile := deadline.Required(f, "profile", time.Second, func(ctx context.Context) (Profile, error) {
		return s.profile(ctx, id)
	})
	entries := deadline.Required(f, "transactions", 0, func(ctx context.Context) ([]Entry, error) {
		return s.bank.Transactions(ctx, id)
	})
	points := deadline.Optional(f, "rewards", 150*time.Millisecond, 0, func(ctx context.Context) (int, error) {
		return s.points(ctx, id)
	})
	warnings, err := f.Wait()
	if err != nil {
		return Overview{}, err
	}

	page := Overview{Profile: profile.Value(), Transactions: entries.Value(), Points: points.Value()}
	for _, w := range warnings {
		slog.WarnContext(r.Context(), "part missing", "part", w.Name, "error", w.Err)
		page.Missing = append(page.Missing, w.Name)
	}
	return page, nil
}

// points protects the service from a dependency, and the dependency from the service.
func (s *Service) points(ctx context.Context, id string) (int, error) {
	return dependency.Query(ctx, s.rewards, func(ctx context.Context) (int, error) {
		return s.bank.Rewards(ctx, id)
	})
}

// profile makes one call for all the requests that want an account at the same time.
func (s *Service) profile(ctx context.Context, id string) (Profile, error) {
	return s.profiles.Do(ctx, id, func(ctx context.Context) (Profile, error) {
		return s.bank.Profile(ctx, id)
	})
}

// balance is a query: if its client leaves, the work stops.
func (s *Service) balance(r *http.Request) *future.Future[Entry] {
	profile := future.Go(r.Context(), func(ctx context.Context) (Profile, error) {
		return s.profile(ctx, r.PathValue("id"))
	})
	entries := future.Go(r.Context(), func(ctx context.Context) ([]Entry, error) {
		return s.bank.Transactions(ctx, r.PathValue("id"))
	})
	return future.Combine(profile, entries, func(_ Profile, entries []Entry) (Entry, error) {
		if len(entries) == 0 {
			return Entry{}, nil
		}
		return entries[len(entries)-1], nil
	})
}

var errBadDeposit = &asynchttp.Problem{Status: http.StatusBadRequest, Detail: `Send {"cents": N}, with N from 1 to 100000000.`}

// deposit is a command: once its lane has accepted it, it runs whatever the client does.
func (s *Service) deposit(r *http.Request, g *guard.Guard[asynchttp.Response]) {
	var in struct{ Cents int64 }
	if err := json.NewDecoder(r.Body).Decode(&in); err != nil || in.Cents < 1 || in.Cents > 1e8 {
		g.Fail(errBadDeposit)
		return
	}
	id := r.PathValue("id")
	written := future.GoOn(context.WithoutCancel(r.Context()), s.accounts.Lane(id), func(ctx context.Context) (Entry, error) {
		ctx, cancel := deadline.Within(ctx, "ledger", 5*time.Second) // its own limit, since it has left the request's
		defer cancel()
		return s.bank.Append(ctx, id, in.Cents)
	})
	written.WhenComplete(func(e Entry, err error) {
		if err != nil {
			g.Fail(err)
			return
		}
		g.Resume(asynchttp.Response{Status: http.StatusCreated, Body: e})
	})
}

// A ReportRequest asks for a [Report].
type ReportRequest struct {
	Account string `json:"account"`
}

// A Report sums an account's archive.
type Report struct {
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

// report takes too long to hold a connection for, so it is a job.
func (s *Service) report(ctx context.Context, j *job.Job[ReportRequest]) (Report, error) {
	const pages = 10
	report := Report{Account: j.Input.Account}
	for page := range pages {
		cents, err := s.bank.ArchivePage(ctx, report.Account, page)
		if err != nil {
			return Report{}, err
		}
		report.Cents += cents
		j.SetProgress(float64(page+1) / pages)
	}
	return report, nil
}
