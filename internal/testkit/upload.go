package testkit

import (
	"net/http"
	"os"
	"strings"
	"testing"
)

// Upload returns a request to url with a multipart form of one file, which
// ParseMultipartForm(1) keeps on disk. It suits a client and a handler alike.
func Upload(t testing.TB, url string) *http.Request {
	const form = "--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.txt\"\r\n\r\nmore than one byte\r\n--b--\r\n"
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(form))
	if err != nil {
		t.Fatal(err)
	}
	r.Header.Set("Content-Type", "multipart/form-data; boundary=b")
	return r
}

// TempFiles sends temporary files to a directory of the test's own, and returns
// a function that counts them. The test must not be parallel.
func TempFiles(t testing.TB) (count func() int) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	t.Setenv("TMP", dir)
	return func() int {
		files, err := os.ReadDir(dir)
		if err != nil {
			t.Error(err)
		}
		return len(files)
	}
}
