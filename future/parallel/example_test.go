package parallel_test

import (
	"bufio"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/asynckit/asynckit/future/parallel"
)

func parse(_ context.Context, text string) (int, error) { return strconv.Atoi(text) }

func ExampleMap() {
	ctx := context.Background()
	fmt.Println(parallel.Map(ctx, 20, []string{"1", "2", "3"}, parse))
	fmt.Println(parallel.Map(ctx, 20, []string{"1", "two", "3"}, parse))
	// Output:
	// [1 2 3] <nil>
	// [] strconv.Atoi: parsing "two": invalid syntax
}

func ExampleEach() {
	err := parallel.Each(context.Background(), 1, []string{"ann", "", "cy"}, func(_ context.Context, name string) error {
		if name == "" {
			return fmt.Errorf("no name")
		}
		fmt.Println("notified", name)
		return nil
	})
	fmt.Println(err)
	// Output:
	// notified ann
	// no name
}

func ExampleStream() {
	lines := func(_ context.Context, yield func(string) bool) error {
		file := bufio.NewScanner(strings.NewReader("1\n2\nthree\n4\n"))
		for file.Scan() && yield(file.Text()) {
			continue
		}
		return file.Err()
	}
	for n, err := range parallel.Stream(context.Background(), parallel.Config{Limit: 20}, lines, parse) {
		fmt.Println(n, err)
	}
	// Output:
	// 1 <nil>
	// 2 <nil>
	// 0 strconv.Atoi: parsing "three": invalid syntax
}

// A source that can block has to watch its context.
func ExampleSource() {
	ctx, texts := context.Background(), make(chan string, 1)
	texts <- "42"
	source := func(ctx context.Context, yield func(string) bool) error {
		for {
			select {
			case text, ok := <-texts:
				if !ok || !yield(text) {
					return nil
				}
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	for n, err := range parallel.Stream(ctx, parallel.Config{}, source, parse) {
		fmt.Println(n, err)
		break
	}
	// Output: 42 <nil>
}
