package admission_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/asynckit/asynckit/admission"
)

func Example() {
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "done") })

	gate := admission.New(admission.Config{Name: "api"})
	admitted := gate.Middleware(mux)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/payments/") {
			r = r.WithContext(admission.WithPriority(r.Context(), admission.Critical))
		}
		admitted.ServeHTTP(w, r)
	})

	w := httptest.NewRecorder()
	handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/payments/7", nil))
	fmt.Println(w.Code, w.Body)
	// Output: 200 done
}

func ExampleController_Admit() {
	gate := admission.New(admission.Config{Name: "search"})
	search := func(context.Context) error { return nil }

	handle := func(ctx context.Context) error {
		ticket, err := gate.Admit(ctx)
		if err != nil {
			return err
		}
		defer ticket.Release()
		if err := search(ctx); err != nil {
			ticket.Fail(err)
			return err
		}
		return nil
	}

	fmt.Println(handle(context.Background()), gate.Stats().InFlight)
	// Output: <nil> 0
}

func ExampleRefusedError() {
	ctx := context.Background()
	gate := admission.New(admission.Config{Name: "reports", FixedLimit: 1, MaxWait: -1})
	first, _ := gate.Admit(ctx)
	defer first.Release()

	_, err := gate.Admit(ctx)
	if refused, ok := errors.AsType[*admission.RefusedError](err); ok {
		fmt.Println(refused, "retry after", refused.RetryAfter())
	}
	// Output: admission: overloaded ("reports") retry after 100ms
}
