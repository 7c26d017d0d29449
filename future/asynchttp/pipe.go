package asynchttp

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"

	"github.com/asynckit/asynckit/future"
)

// Download returns a response whose body is what write writes, such as a CSV
// file that is too large for memory. Call it in the function given to [Func],
// with that function's request, and return its results.
//
// It calls write on a goroutine of its own, and returns at the first byte. An
// error or a panic before then is Download's error, so the client gets an ordinary
// problem response. A later one aborts the connection, and the client cannot take
// half a body for a whole one.
//
// Config.Timeout applies until the first byte. Each write is sent at once, so
// buffer small ones. When the client leaves, r's context ends and writes fail.
func Download(r *http.Request, header http.Header, write func(io.Writer) error) (Response, error) {
	if write == nil {
		panic("asynchttp: Download: write is nil")
	}
	ctx := r.Context()
	pr, pw := io.Pipe()
	future.Go(ctx, func(context.Context) (struct{}, error) {
		return struct{}{}, write(pw)
	}).WhenComplete(func(_ struct{}, err error) {
		if err != nil { // a bare io.EOF from write would pass for the end of the body
			err = fmt.Errorf("writing the download: %w", err)
		}
		pw.CloseWithError(err)
	})

	first := make([]byte, smallBody)
	n, err := io.ReadAtLeast(pr, first, 1)
	if err != nil && err != io.EOF {
		return Response{}, err
	}
	// This frees a blocked write even if the caller drops the response.
	context.AfterFunc(ctx, func() { pr.CloseWithError(context.Cause(ctx)) })
	return Response{Header: header, Body: io.MultiReader(bytes.NewReader(first[:n]), pr)}, nil
}
