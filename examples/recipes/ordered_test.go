package recipes_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/asynckit/asynckit/keyed"
)

type Record struct {
	Offset int64
	Key    string
}

func consume(ctx context.Context, records []Record, lanes *keyed.Executor[string], offsets *keyed.Offsets, apply func(context.Context, Record) error) error {
	for _, r := range records {
		if err := offsets.Start(r.Offset); err != nil {
			return err
		}
		err := lanes.Submit(ctx, r.Key, func(ctx context.Context) {
			if err := apply(ctx, r); err != nil {
				slog.ErrorContext(ctx, "not applied", "offset", r.Offset, "error", err)
				return // unfinished, so the position stays here
			}
			offsets.Finish(r.Offset)
		})
		if err != nil {
			return err
		}
	}
	return lanes.Flush(ctx)
}

func Example_orderedConsumption() {
	records := []Record{{10, "a"}, {11, "b"}, {15, "c"}, {16, "a"}}
	var offsets keyed.Offsets
	err := consume(context.Background(), records, keyed.New[string](keyed.Config{}), &offsets, func(_ context.Context, r Record) error {
		if r.Key == "c" {
			return errors.New("the database is down")
		}
		return nil
	})
	position, _ := offsets.Position()
	fmt.Println(position, err)
	// Output: 15 <nil>
}
