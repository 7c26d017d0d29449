package job

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/asynckit/asynckit/fault/problem"
)

// A statusBuffer is large enough for a status without its problem and result.
type statusBuffer [320]byte

var statusBuffers = sync.Pool{New: func() any { return new(statusBuffer) }}

func writeStatus(w http.ResponseWriter, r *http.Request, rec *Record, poll time.Duration) {
	header := w.Header()
	values := []string{"application/json", "nosniff"} // one allocation for both
	header["Content-Type"], header["X-Content-Type-Options"] = values[:1:1], values[1:]
	if r.Method == http.MethodPost || !rec.State.Finished() {
		problem.SetRetryAfter(header, poll)
	}
	if r.Method == http.MethodPost {
		w.WriteHeader(http.StatusAccepted)
	}

	// This is the JSON of a [Status], written by hand: the encoder would scan
	// the whole result again for every poll. Ids and states need no escaping.
	buffer := statusBuffers.Get().(*statusBuffer)
	defer statusBuffers.Put(buffer)
	b := append(append(buffer[:0], `{"id":"`...), rec.ID...)
	b = append(append(append(b, `","status":"`...), rec.State...), '"')
	b = appendTime(b, `,"created_at":"`, rec.CreatedAt)
	b = appendTime(b, `,"started_at":"`, rec.StartedAt)
	b = appendTime(b, `,"finished_at":"`, rec.FinishedAt)
	b = appendTime(b, `,"expires_at":"`, rec.ExpiresAt)
	if rec.Progress > 0 {
		b = strconv.AppendFloat(append(b, `,"progress":`...), rec.Progress, 'g', -1, 64)
	}
	if rec.Problem != nil {
		encoded, _ := json.Marshal(rec.Problem) // strings and an int
		b = append(append(b, `,"problem":`...), encoded...)
	}
	// A write fails only if the client has gone.
	if rec.Result != nil {
		_, _ = w.Write(append(b, `,"result":`...))
		_, _ = w.Write(rec.Result)
		b = b[:0]
	}
	_, _ = w.Write(append(b, "}\n"...))
}

func appendTime(b []byte, member string, t time.Time) []byte {
	if t.IsZero() {
		return b
	}
	return append(t.AppendFormat(append(b, member...), time.RFC3339Nano), '"')
}

func writeError(w http.ResponseWriter, r *http.Request, kind, challenge string, err error) {
	err = withProblem(err)
	// Overload and disconnects would flood the log.
	if _, refused := errors.AsType[*RefusedError](err); !refused && r.Context().Err() == nil {
		logHidden(r.Context(), "asynckit: job request failed", err, "job_kind", kind)
	}
	p := problem.From(err)
	if p.Status == http.StatusUnauthorized && w.Header().Get("WWW-Authenticate") == "" {
		w.Header().Set("WWW-Authenticate", challenge)
	}
	problem.Write(w, p)
}

// withProblem gives a backend's error the response that it stands for, also in
// the application's own handlers.
func withProblem(err error) error {
	switch {
	case errors.Is(err, ErrNotFound):
		return fmt.Errorf("%w: %w", err, &Problem{Status: http.StatusNotFound, Code: "job_not_found", Detail: "There is no such job, or it has expired."})
	case errors.Is(err, ErrKeyReused):
		return fmt.Errorf("%w: %w", err, &Problem{Status: http.StatusUnprocessableEntity, Code: "idempotency_key_reused", Detail: "This Idempotency-Key was used with another payload."})
	}
	return err
}
