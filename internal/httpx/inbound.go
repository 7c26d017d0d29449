package httpx

import (
	"context"
	"io"
	"net/http"
	"strings"
)

// Serve calls next with a copy of r that has ctx and body. Middleware that
// changes only the context passes r.Body.
//
// Handlers leave things in the request that others look for afterwards. A router
// sets the pattern, which otelhttp and access logs read, and a parsed form names
// the temporary files that net/http removes. A plain copy would hide them, so
// Serve copies them back to r, also after a panic.
func Serve(ctx context.Context, next http.Handler, w http.ResponseWriter, r *http.Request, body io.ReadCloser) {
	var upload context.Context // ends when the files of r's form may go
	if IsMultipart(r) {
		if upload, _ = ctx.Value(uploadKey{}).(context.Context); upload == nil {
			upload, ctx = r.Context(), context.WithValue(ctx, uploadKey{}, r.Context())
		}
	}
	inner := r.WithContext(ctx)
	inner.Body = body
	defer func() {
		// net/http removes nothing if other middleware has copied the request
		// before us, or after a panic. Its context ends in either case.
		if form := inner.MultipartForm; upload != nil && form != nil && form != r.MultipartForm {
			context.AfterFunc(upload, func() { _ = form.RemoveAll() })
		}
		copyBack(r, inner)
	}()
	next.ServeHTTP(w, inner)
}

// An uploadKey finds the context that an upload had at the outermost call of
// [Serve]. That of an inner call may end while outer middleware still uses the
// files. Yet the inner call must remove them: if other middleware between the two
// has copied the request, the outer call never sees the form.
type uploadKey struct{}

// IsMultipart reports whether parsing the form of r may leave temporary files.
func IsMultipart(r *http.Request) bool {
	const prefix = "multipart/"
	if r.Body == nil || r.Body == http.NoBody {
		return false
	}
	t := r.Header.Get("Content-Type")
	return len(t) > len(prefix) && strings.EqualFold(t[:len(prefix)], prefix)
}

// copyBack writes to r only what changed in inner, as the handler itself would
// have, because outer middleware may be reading r on another goroutine.
func copyBack(r, inner *http.Request) {
	if inner.Pattern != r.Pattern {
		if strings.Contains(inner.Pattern, "{") {
			// The values of wildcards are private, and move only with the whole struct.
			whole := inner.WithContext(r.Context())
			whole.Body, whole.Trailer = r.Body, r.Trailer
			*r = *whole
			return
		}
		r.Pattern = inner.Pattern
	}
	if inner.MultipartForm != r.MultipartForm {
		r.MultipartForm = inner.MultipartForm
	}
	if r.Form == nil && inner.Form != nil {
		r.Form = inner.Form
	}
	if r.PostForm == nil && inner.PostForm != nil {
		r.PostForm = inner.PostForm
	}
}
