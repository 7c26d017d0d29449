//go:build !unix

package postgrestest

func startServer() (url string, stop func() error, err error) { return "", nil, errNoServer }
