// Command overview runs an account-overview service on loopback, drives traffic
// at it, and prints what it counted. It fails if anything was lost or leaked.
//
// With -serve it only serves, until it is interrupted. The code to copy is in
// the service directory; this one is the driver.
package main

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"

	"github.com/asynckit/asynckit/examples/overview/service"
	"github.com/asynckit/asynckit/examples/overview/standin"
	"github.com/asynckit/asynckit/mdc"
	"github.com/asynckit/asynckit/shutdown"
)

func main() {
	serving := flag.Bool("serve", false, "send no traffic, and serve until interrupted")
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` for -serve")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "overview: unexpected argument %q\n", flag.Arg(0))
		flag.Usage()
		os.Exit(2)
	}

	var err error
	if *serving {
		logFrom(slog.LevelInfo)
		err = serve(*addr)
	} else {
		logFrom(slog.LevelError)
		err = demo(os.Stdout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "overview:", err)
		os.Exit(1)
	}
}

func logFrom(level slog.Level) {
	slog.SetDefault(slog.New(mdc.NewHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: level}))))
}

func serve(addr string) error {
	ln, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	c := shutdown.New(shutdown.Config{})
	service.New(standin.New()).Start(c, ln)
	slog.Info("serving", "try", "curl -i http://"+ln.Addr().String()+"/accounts/1/overview")
	return c.Run(context.Background())
}
