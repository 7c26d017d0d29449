package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/asynckit/asynckit/fault"
	"github.com/asynckit/asynckit/fault/problem"
)

// Some of PostgreSQL's error codes.
const (
	serializationFailure = "40001"
	deadlockDetected     = "40P01"
	lockNotAvailable     = "55P03"
)

// outageStates are the codes, or their classes, of a server that is going down,
// coming up, out of resources, or no longer the primary. Poolers use class 08 too.
var outageStates = []string{"08", "53", "57", "58", "25006", "25P03"}

// sqlState returns the code of the server's error in err, or "".
func sqlState(err error) string {
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		return pgErr.Code
	}
	return ""
}

// isOutage reports whether err says that the database cannot serve for now.
func isOutage(err error) bool {
	for _, prefix := range outageStates {
		if strings.HasPrefix(sqlState(err), prefix) {
			return true
		}
	}
	_, connect := errors.AsType[*pgconn.ConnectError](err)
	_, network := errors.AsType[net.Error](err) // timeouts too
	return connect || network || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, pgconn.ErrConnClosed)
}

// explain returns the error of a statement as the caller whose context is ctx
// should get it. An outage becomes a 503. It is no refusal: the commit may have
// happened, and only its answer been lost.
func explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return fault.ContextErr(ctx)
	case isOutage(err):
		return fmt.Errorf("%w: %w", &problem.Problem{Status: http.StatusServiceUnavailable, Code: "unavailable", RetryAfter: time.Second}, err)
	}
	return err
}
