package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/contrib/postgres/postgrestest"
)

func TestTheOrdersJobCompletes(t *testing.T) {
	pool := postgrestest.Pool(t)
	t.Setenv("DATABASE_URL", pool.Config().ConnString())
	main()
	var states string
	require.NoError(t, pool.QueryRow(t.Context(), `SELECT string_agg(item || ' ' || state, ',') FROM orders, asynckit.job`).Scan(&states))
	assert.Equal(t, "book completed", states)
}
