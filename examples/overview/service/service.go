// Package service is an account-overview service: the code to copy.
//
// This file wires it together, and routes.go has one pattern for each route.
package service

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/admission/breaker"
	"github.com/asynckit/asynckit/bulkhead"
	"github.com/asynckit/asynckit/bulkhead/dependency"
	"github.com/asynckit/asynckit/deadline"
	"github.com/asynckit/asynckit/deadline/retry"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/future/job"
	"github.com/asynckit/asynckit/keyed"
	"github.com/asynckit/asynckit/keyed/coalesce"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

// A Service holds one primitive for each thing that can run out.
type Service struct {
	bank Bank

	admission *admission.Controller
	rewards   *dependency.Dependency
	profiles  *coalesce.Flight[string, Profile]
	accounts  *keyed.Executor[string]
	reporters *bulkhead.Pool
	reports   *job.Memory

	pending, ended, late atomic.Int64
}

// New returns a service in front of bank.
func New(bank Bank) *Service {
	reporters := bulkhead.NewPool(bulkhead.PoolConfig{Name: "reports", Workers: 2, Queue: 2})
	return &Service{
		bank:      bank,
		admission: admission.New(admission.Config{Name: "api"}),
		rewards: dependency.New(dependency.Config{
			Name: "rewards", Timeout: 100 * time.Millisecond, Limit: 8, Wait: 20 * time.Millisecond,
			Retry:   retry.Policy{Base: 10 * time.Millisecond},
			Breaker: breaker.Config{OpenFor: time.Second, IsFailure: isOutage},
		}),
		profiles: coalesce.NewFlight[string, Profile](coalesce.FlightConfig{Name: "profiles"}),
		// A request must not wait behind a full lane, so this executor refuses.
		accounts:  keyed.New[string](keyed.Config{Name: "accounts", PerKey: 64, WhenFull: keyed.Reject}),
		reporters: reporters,
		reports:   job.NewMemory(job.MemoryConfig{Name: "reports", Executor: reporters, Retention: time.Minute}),
	}
}

// isOutage keeps a mistyped account from being retried, or held against the dependency.
func isOutage(err error) bool { return !errors.Is(err, ErrNoAccount) }

// Start serves on ln until c shuts down. Each thing closes before what it feeds.
func (s *Service) Start(c *shutdown.Coordinator, ln net.Listener) {
	c.Add(shutdown.Drain, "api", s.admission.Close)
	c.Add(shutdown.Drain, "accounts", s.accounts.Close)
	c.Add(shutdown.Drain, "jobs", s.reports.Close)
	c.Add(shutdown.Drain+1, "reports", s.reporters.Close)
	c.Add(shutdown.Drain+1, "rewards", s.rewards.Close)
	c.Add(shutdown.Drain+1, "profiles", s.profiles.Close)
	c.Serve("http", &http.Server{
		Handler:           s.Handler(c.Readiness()),
		ReadHeaderTimeout: 5 * time.Second,
		WriteTimeout:      30 * time.Second,
	}, ln)
}

// Handler returns the service's routes. Call it once.
func (s *Service) Handler(readiness http.Handler) http.Handler {
	cfg := asynchttp.Config{Timeout: 2 * time.Second, Admission: s.admission, Observer: s.observer()}

	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{id}/overview", asynchttp.Func(cfg, s.overview))
	mux.Handle("GET /accounts/{id}/balance", critical(asynchttp.Handle(cfg, s.balance)))
	mux.Handle("POST /accounts/{id}/deposits", http.MaxBytesHandler(asynchttp.Suspend(cfg, s.deposit), 1<<10))

	reports := job.New(job.Config[ReportRequest]{Backend: s.reports, Kind: "report", Scope: tenant}, s.report)
	mux.Handle("/reports", reports)
	mux.Handle("/reports/{id}", reports)

	mux.Handle("GET /readyz", readiness)
	mux.HandleFunc("GET /stats", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(s.Stats()) // fails only if the client has gone
	})
	return mdc.Middleware(deadline.Middleware(0, byTenant(mux)))
}

// critical marks the requests to keep under overload. The route decides, not the client.
func critical(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(admission.WithPriority(r.Context(), admission.Critical)))
	})
}

// byTenant makes tenants take turns under overload, so that one cannot starve the rest.
func byTenant(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(admission.WithTenant(r.Context(), tenant(r))))
	})
}

// tenant stands in for authentication: it believes the name that it is given.
func tenant(r *http.Request) string {
	name, _, _ := r.BasicAuth()
	return name
}

func (s *Service) observer() asynchttp.Observer {
	return asynchttp.Observer{
		Start: func(r *http.Request) context.Context {
			s.pending.Add(1)
			return mdc.With(r.Context(), "account", r.PathValue("id"))
		},
		End: func(ctx context.Context, e asynchttp.Event) {
			slog.InfoContext(ctx, "request", "route", e.Route, "outcome", e.Outcome, "status", e.Status, "took", e.Total)
			s.ended.Add(1)
			s.pending.Add(-1)
		},
		Late: func(context.Context, string, error) { s.late.Add(1) },
	}
}

// Stats is what someone on call would ask for.
type Stats struct {
	Pending, Ended, Late int64 // requests to the account routes

	Admission admission.Stats
	Rewards   dependency.Stats
	Profiles  coalesce.FlightStats
	Accounts  keyed.Stats
	Reports   job.Stats
}

// Stats returns a snapshot.
func (s *Service) Stats() Stats {
	return Stats{
		s.pending.Load(), s.ended.Load(), s.late.Load(),
		s.admission.Stats(), s.rewards.Stats(), s.profiles.Stats(), s.accounts.Stats(), s.reports.Stats(),
	}
}
