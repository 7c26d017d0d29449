package asynchttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/asynckit/asynckit/admission"
	"github.com/asynckit/asynckit/future"
	"github.com/asynckit/asynckit/future/asynchttp"
	"github.com/asynckit/asynckit/guard"
)

type Account struct {
	ID      string `json:"id"`
	Balance int    `json:"balance"`
}

var errNoAccount = &asynchttp.Problem{Status: http.StatusNotFound, Code: "no_account"}

func loadAccount(_ context.Context, id string) (Account, error) {
	if id != "7" {
		return Account{}, fmt.Errorf("loading %q: %w", id, errNoAccount)
	}
	return Account{id, 1200}, nil
}

func show(h http.Handler, method, path string) {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(method, path, nil))
	fmt.Print(w.Code, " ", w.Body)
}

func ExampleFunc() {
	cfg := asynchttp.Config{Timeout: 2 * time.Second}
	mux := http.NewServeMux()
	mux.Handle("GET /accounts/{id}", asynchttp.Func(cfg, func(r *http.Request) (Account, error) {
		return loadAccount(r.Context(), r.PathValue("id"))
	}))

	show(mux, "GET", "/accounts/7")
	show(mux, "GET", "/accounts/8")
	// Output:
	// 200 {"id":"7","balance":1200}
	// 404 {"title":"Not Found","status":404,"code":"no_account"}
}

func ExampleHandle() {
	h := asynchttp.Handle(asynchttp.Config{}, func(r *http.Request) *future.Future[asynchttp.Response] {
		account := future.Go(r.Context(), func(ctx context.Context) (Account, error) {
			return loadAccount(ctx, "7")
		})
		return future.Then(account, func(a Account) (asynchttp.Response, error) {
			header := http.Header{"Location": {"/accounts/" + a.ID}}
			return asynchttp.Response{Status: http.StatusCreated, Header: header, Body: a}, nil
		})
	})

	show(h, "POST", "/accounts")
	// Output: 201 {"id":"7","balance":1200}
}

func ExampleSuspend() {
	subscribe := func(func(news string)) (unsubscribe func()) { // no news ever comes
		return func() { fmt.Println("unsubscribed") }
	}

	poll := asynchttp.Config{Admission: admission.New(admission.Config{Name: "polls", FixedLimit: 10_000})}
	h := asynchttp.Suspend(poll, func(_ *http.Request, g *guard.Guard[string]) {
		g.Defer(subscribe(func(news string) { g.Resume(news) }))
		g.OnTimeout(func() { g.Resume("no news") })
		g.SetTimeout(10 * time.Millisecond)
	})

	show(h, "GET", "/news")
	// Output:
	// unsubscribed
	// 200 "no news"
}

func ExampleStream() {
	h := asynchttp.Stream(asynchttp.Config{}, func(r *http.Request, send func(asynchttp.Message) error) error {
		for _, id := range []string{"7", "8"} {
			account, err := loadAccount(r.Context(), id)
			if err != nil {
				return err
			}
			if err := send(asynchttp.Message{ID: id, Name: "account", Data: account}); err != nil {
				return err
			}
		}
		return nil
	})

	show(h, "GET", "/accounts")
	// Output:
	// 200 id: 7
	// event: account
	// data: {"id":"7","balance":1200}
	//
	// event: problem
	// data: {"title":"Not Found","status":404,"code":"no_account"}
}

func ExampleResponse_csv() {
	h := asynchttp.Func(asynchttp.Config{}, func(*http.Request) (asynchttp.Response, error) {
		header := http.Header{"Content-Type": {"text/csv"}}
		return asynchttp.Response{Header: header, Body: "id,balance\n7,1200\n"}, nil
	})

	show(h, "GET", "/accounts.csv")
	// Output:
	// 200 id,balance
	// 7,1200
}

func ExampleWriteError() {
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		account, err := loadAccount(r.Context(), "8")
		if err != nil {
			asynchttp.WriteError(w, r, err)
			return
		}
		fmt.Fprintln(w, account.Balance)
	})

	show(h, "GET", "/balance")
	// Output: 404 {"title":"Not Found","status":404,"code":"no_account"}
}
