//go:build unix

package shutdown_test

import (
	"bufio"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/asynckit/asynckit/shutdown"
)

// announcing prints a line when Run, with its signals in place, first asks for Done.
type announcing struct{ context.Context }

func (a announcing) Done() <-chan struct{} {
	fmt.Println("running")
	return a.Context.Done()
}

// child is a service whose one hook waits for its standard input to close.
func child() {
	c := shutdown.New(shutdown.Config{Grace: time.Minute, Delay: -1, Logger: slog.New(slog.DiscardHandler)})
	c.Add(shutdown.Drain, "stdin", func(context.Context) error {
		fmt.Println("draining")
		_, _ = os.Stdin.Read(make([]byte, 1))
		return nil
	})
	fmt.Println(c.Run(announcing{context.Background()}))
	time.Sleep(time.Minute) // until a signal, no longer caught, ends the process
}

func TestSignals(t *testing.T) {
	if os.Getenv("SHUTDOWN_TEST_CHILD") != "" {
		child()
		return
	}
	for name, tt := range map[string]struct {
		first, second os.Signal
		want          string
	}{
		"SIGTERM": {syscall.SIGTERM, nil, "<nil>"},
		"SIGINT":  {os.Interrupt, nil, "<nil>"},
		"twice":   {syscall.SIGTERM, os.Interrupt, "shutdown: stopped waiting on a second signal (interrupt): context canceled"},
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSignals$")
			cmd.Env = append(os.Environ(), "SHUTDOWN_TEST_CHILD=1")
			stdin, err := cmd.StdinPipe()
			require.NoError(t, err)
			stdout, err := cmd.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, cmd.Start())
			lines := bufio.NewScanner(stdout)
			expect := func(want string) {
				require.True(t, lines.Scan())
				require.Equal(t, want, lines.Text())
			}

			expect("running")
			require.NoError(t, cmd.Process.Signal(tt.first))
			expect("draining")
			if tt.second != nil {
				time.Sleep(1100 * time.Millisecond) // or the two would count as one
				require.NoError(t, cmd.Process.Signal(tt.second))
			} else {
				require.NoError(t, stdin.Close())
			}
			expect(tt.want)
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			assert.EqualError(t, cmd.Wait(), "signal: terminated")
		})
	}
}
