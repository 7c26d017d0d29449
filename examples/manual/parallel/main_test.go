package main

import (
	"context"
	"database/sql"

	"github.com/asynckit/asynckit/future/parallel"
)

func Example() {
	main()
	// Output:
	// [300 600 400]
	// 300
	// 600
	// 400
}

// The manual quotes orderSKUs, which needs a database to run.
var _ = orderSKUs

func orderSKUs(db *sql.DB, order int) parallel.Source[string] {
	return func(ctx context.Context, yield func(string) bool) error {
		rows, err := db.QueryContext(ctx, "SELECT sku FROM lines WHERE order_id = $1 ORDER BY position", order)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			var sku string
			if err := rows.Scan(&sku); err != nil || !yield(sku) {
				return err
			}
		}
		return rows.Err()
	}
}
