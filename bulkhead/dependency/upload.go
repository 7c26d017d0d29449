package dependency

import (
	"io"
	"net/http"
)

// An upload is a request's body. It tells its exchange how the sending goes.
type upload struct {
	io.ReadCloser
	x *exchange
}

// watchUpload wraps the body of out, and any that the transport gets in order to
// send it again on a new connection.
func (x *exchange) watchUpload(out *http.Request) {
	out.Body = upload{out.Body, x}
	if getBody := out.GetBody; getBody != nil {
		out.GetBody = func() (io.ReadCloser, error) {
			body, err := getBody()
			if err != nil {
				return nil, err
			}
			return upload{body, x}, nil
		}
	}
}

func (u upload) Read(p []byte) (int, error) {
	x := u.x
	x.set(&x.uploading, true)
	defer x.set(&x.uploading, false)
	n, err := u.ReadCloser.Read(p)
	if err != nil && err != io.EOF {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.uploadErr = x.uploadErr || !x.uploadClosed
	}
	return n, err
}

func (u upload) Close() error {
	// When the connection fails, the transport closes the body, which fails a read
	// that is under way. That read's error is not the reason for the failure.
	u.x.mu.Lock()
	u.x.uploadClosed = true
	u.x.mu.Unlock()
	return u.ReadCloser.Close()
}

// uploadFailed reports whether the request's own body could not be read.
func (x *exchange) uploadFailed() bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.uploadErr
}
