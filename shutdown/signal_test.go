//go:build unix

package shutdown_test

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/shutdown"
)

// child is a service that prints what it does. Its one hook waits for a line of
// input, and so does each step that mode names.
func child(mode string) {
	input := bufio.NewScanner(os.Stdin)
	cfg := shutdown.Config{Grace: time.Minute, Delay: -1, Logger: slog.New(slog.DiscardHandler)}
	if mode == "forgetful" {
		cfg.Grace = 100 * time.Millisecond
	}
	c := shutdown.New(cfg)
	drained := make(chan struct{})
	c.Add(shutdown.Drain, "stdin", func(context.Context) error {
		fmt.Println("draining")
		input.Scan()
		close(drained)
		return nil
	})
	if mode == "Run" {
		fmt.Println(c.Run(announcing{context.Background()}))
		echo(input)
		time.Sleep(time.Minute) // until a signal, no longer caught, ends the process
	}
	c.Serve("api", &http.Server{Addr: "127.0.0.1:0"}, nil)
	fmt.Println("running")
	<-drained
	switch mode {
	case "late Run":
		fmt.Println(c.Run(context.Background()))
	case "late Shutdown":
		fmt.Println(c.Shutdown(context.Background()))
	}
	echo(input)
	time.Sleep(time.Minute)
}

// echo shows that the process is alive.
func echo(input *bufio.Scanner) {
	for input.Scan() {
		fmt.Println("alive")
	}
}

// announcing prints a line when Run, with its signals in place, first asks for Done.
type announcing struct{ context.Context }

func (a announcing) Done() <-chan struct{} {
	fmt.Println("running")
	return a.Context.Done()
}

func TestSignals(t *testing.T) {
	if mode := os.Getenv("SHUTDOWN_TEST_CHILD"); mode != "" {
		child(mode)
		return
	}
	// A step is a line to expect, a signal to send, a time to wait or some input.
	const term, apart = syscall.SIGTERM, 1100 * time.Millisecond
	type duplicate struct{} // of the latest signal, which the process must survive
	finish := []byte("\n")
	for name, tt := range map[string]struct {
		mode  string
		steps []any
	}{
		"SIGTERM":       {"Run", []any{term, "draining", finish, "<nil>", apart, term}},
		"SIGINT":        {"Run", []any{os.Interrupt, "draining", finish, "<nil>", apart, term}},
		"twice":         {"Run", []any{term, "draining", apart, os.Interrupt, "shutdown: stopped waiting on a second signal (interrupt): context canceled", term}},
		"twice at once": {"Run", []any{term, time.Millisecond, term, "draining", 100 * time.Millisecond, finish, "<nil>", apart, term}},

		"again after Run":      {"Run", []any{finish, term, "draining", "<nil>", duplicate{}, apart, term}},
		"again after Shutdown": {"late Shutdown", []any{finish, term, "draining", "<nil>", duplicate{}, apart, term}},

		"before Run":        {"late Run", []any{term, time.Millisecond, term, "draining", 100 * time.Millisecond, finish, "<nil>", apart, term}},
		"before Shutdown":   {"late Shutdown", []any{term, "draining", finish, "<nil>", apart, term}},
		"twice, before Run": {"late Run", []any{os.Interrupt, "draining", apart, term}},
		"Run never comes":   {"forgetful", []any{term}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSignals$")
			cmd.Env = append(os.Environ(), "SHUTDOWN_TEST_CHILD="+tt.mode)
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			lines := bufio.NewScanner(stdout)
			var signalled time.Time
			for _, step := range append([]any{"running"}, tt.steps...) {
				switch step := step.(type) {
				case string:
					require.True(t, lines.Scan(), "waiting for %q", step)
					require.Equal(t, step, lines.Text())
				case duplicate:
					if time.Since(signalled) < 500*time.Millisecond { // or this machine is too busy to send one
						require.NoError(t, cmd.Process.Signal(term))
						time.Sleep(100 * time.Millisecond)
						_, _ = stdin.Write(finish)
						require.True(t, lines.Scan(), "the duplicate ended the process")
					}
				case os.Signal:
					signalled = time.Now()
					require.NoError(t, cmd.Process.Signal(step))
				case time.Duration:
					time.Sleep(step)
				case []byte:
					_, err := stdin.Write(step)
					require.NoError(t, err)
				}
			}
			killed := time.Now()
			assert.EqualError(t, cmd.Wait(), "signal: terminated")
			assert.Less(t, time.Since(killed), 30*time.Second, "Grace did not have to pass")
		})
	}
}

// This runs in the test's own process, which the signal would otherwise end.
func TestASignalBeforeRunLetsRequestsFinish(t *testing.T) {
	c, ln := shutdown.New(shutdown.Config{Delay: -1, Logger: slog.New(slog.DiscardHandler)}), listen(t)
	c.Serve("api", &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
		<-shutdown.Draining(r.Context())
		w.WriteHeader(http.StatusAccepted)
	})}, ln)
	resp, err := http.Get("http://" + ln.Addr().String())
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Equal(t, http.StatusAccepted, resp.StatusCode)
	assert.NoError(t, c.Run(t.Context()))
}
