package problem_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/asynckit/asynckit/fault/problem"
)

func ExampleFrom() {
	errNoAccount := &problem.Problem{Status: 404, Detail: "There is no such account."}

	fmt.Println(problem.From(fmt.Errorf("loading: %w", errNoAccount)))
	fmt.Println(problem.From(context.DeadlineExceeded))
	fmt.Println(problem.From(errors.New("password=hunter2 was rejected")))
	// Output:
	// 404 Not Found: There is no such account.
	// 504 Gateway Timeout
	// 500 Internal Server Error
}
