//go:build unix

package postgrestest

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// The scripts below get a directory of their own in $1. Each prints a line when
// its program is ready, and runs it until standard input closes. The kernel
// closes that when the test's process dies, so even a panic, a timeout or
// SIGKILL leaves nothing behind.

// serverScript runs a server from the programs in $2 with the settings in $3.
// A line of input, "stop" or "start", is answered once it has been done.
const serverScript = `
trap '' PIPE
start() { "$2/pg_ctl" start -w -D "$1/data" -l "$1/log" -o "-k $1 -p 5432 -h ''" >&2; }
if "$2/initdb" -D "$1/data" -U postgres -A trust -E UTF8 --no-locale --no-sync >&2 &&
	printf 'fsync = off\nmax_connections = 500\n%s\n' "$3" >>"$1/data/postgresql.conf" && start "$@"
then
	echo ready
	while read -r action; do
		case $action in
		stop) "$2/pg_ctl" stop -w -m fast -D "$1/data" >&2 ;;
		start) start "$@" ;;
		esac || break
		last=$action
		echo done
	done
else
	cat "$1/log" >&2
fi
status=0
[ "$last" = stop ] || "$2/pg_ctl" stop -w -m immediate -D "$1/data" >&2 || status=$?
rm -rf "$1"
exit $status
`

// bouncerScript runs the PgBouncer in $2 with the configuration in $3, for the
// user and password in $4.
const bouncerScript = `
trap '' PIPE
printf '%s\nunix_socket_dir = %s\nauth_file = %s/users\n' "$3" "$1" "$1" >"$1/ini"
printf '%s\n' "$4" >"$1/users"
"$2" -q "$1/ini" >&2 &
while kill -0 $! && [ ! -S "$1/.s.PGSQL.5432" ]; do sleep 0.02; done
status=1
kill -0 $! && status=0 && echo ready && read -r _
kill -KILL $!
wait
rm -rf "$1"
exit $status
`

// installs are where packages put the programs that they keep off the PATH.
var installs = []string{"/usr/lib/postgresql/*/bin/initdb", "/usr/pgsql-*/bin/initdb"}

// bouncers are the names to try for PgBouncer. Debian keeps it off a user's PATH.
var bouncers = []string{"pgbouncer", "/usr/sbin/pgbouncer"}

func findPrograms() (dir string, err error) {
	if initdb, err := exec.LookPath("initdb"); err == nil {
		initdb, err = filepath.EvalSymlinks(initdb)
		return filepath.Dir(initdb), err
	}
	for _, pattern := range installs {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return filepath.Dir(found[len(found)-1]), nil
		}
	}
	return "", errNoServer
}

func startServer(settings []string) (*process, error) {
	programs, err := findPrograms()
	if err != nil {
		return nil, err
	}
	return supervise(serverScript, programs, strings.Join(settings, "\n"))
}

func startBouncer(config, users string) (*process, error) {
	for _, name := range bouncers {
		if program, err := exec.LookPath(name); err == nil {
			return supervise(bouncerScript, program, config, users)
		}
	}
	return nil, errNoBouncer
}

// supervise runs one of the scripts, and waits until it is ready.
func supervise(script string, args ...string) (_ *process, err error) {
	// Not TMPDIR: that may be too long for a socket, or closed to the server's user.
	dir, err := os.MkdirTemp("/tmp", "postgrestest")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(dir)
		}
	}()

	// It is read through this handle, which outlasts the directory.
	log, err := os.Create(filepath.Join(dir, "output"))
	if err != nil {
		return nil, err
	}
	output := func() []byte {
		defer log.Close()
		text, _ := io.ReadAll(io.NewSectionReader(log, 0, math.MaxInt64))
		return text
	}
	cmd := exec.Command("/bin/sh", append([]string{"-c", script, "postgrestest", dir}, args...)...)
	cmd.Dir, cmd.Stderr = "/", log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"} // none of the user's PG* settings
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}       // so that Ctrl-C spares it
	if os.Geteuid() == 0 {
		if cmd.SysProcAttr.Credential, err = giveToNobody(dir); err != nil {
			return nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
		}
	}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return nil, err
	}
	p := &process{dir: dir, input: stdin, output: bufio.NewScanner(stdout)}
	p.stop = func() error {
		err := errors.Join(stdin.Close(), cmd.Wait())
		if text := output(); err != nil {
			return fmt.Errorf("%w\n%s", err, text)
		}
		return nil
	}
	if !p.output.Scan() {
		return nil, fmt.Errorf("the server did not start: %w", p.stop())
	}
	return p, nil
}

func giveToNobody(dir string) (*syscall.Credential, error) {
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, uidErr := strconv.Atoi(nobody.Uid)
	gid, gidErr := strconv.Atoi(nobody.Gid)
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}, errors.Join(uidErr, gidErr, os.Chown(dir, uid, gid))
}
