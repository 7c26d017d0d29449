//go:build !unix

package postgrestest

func startServer([]string) (*process, error) { return nil, errNoServer }

func startBouncer(string, string) (*process, error) { return nil, errNoBouncer }
