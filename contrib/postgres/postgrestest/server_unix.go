//go:build unix

package postgrestest

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// supervisor runs a server from the programs in $1, in the directory $2, until
// its standard input closes. The kernel closes that when the test's process
// dies, so even a panic, a timeout or SIGKILL leaves nothing behind.
const supervisor = `
trap '' PIPE
if "$1/initdb" -D "$2/data" -U postgres -A trust -E UTF8 --no-locale --no-sync >&2 &&
	"$1/pg_ctl" start -w -D "$2/data" -l "$2/log" -o "-k $2 -p 5432 -h '' -F -N 300" >&2
then
	echo ready
	read -r _
else
	cat "$2/log" >&2
fi
"$1/pg_ctl" stop -w -m immediate -D "$2/data" >&2
status=$?
rm -rf "$2"
exit $status
`

// installs are where packages put the programs that they keep off the PATH.
var installs = []string{"/usr/lib/postgresql/*/bin/initdb", "/usr/pgsql-*/bin/initdb"}

func findPrograms() (dir string, err error) {
	for _, pattern := range installs {
		if found, _ := filepath.Glob(pattern); len(found) > 0 {
			return filepath.Dir(found[len(found)-1]), nil
		}
	}
	initdb, err := exec.LookPath("initdb")
	if err != nil {
		return "", errNoServer
	}
	initdb, err = filepath.EvalSymlinks(initdb)
	return filepath.Dir(initdb), err
}

func startServer() (url string, stop func() error, err error) {
	programs, err := findPrograms()
	if err != nil {
		return "", nil, err
	}
	// Not TMPDIR: that may be too long for a socket, or closed to the server's user.
	dir, err := os.MkdirTemp("/tmp", "postgrestest")
	if err != nil {
		return "", nil, err
	}
	defer func() {
		if err != nil {
			_ = os.RemoveAll(dir)
		}
	}()

	var log bytes.Buffer
	cmd := exec.Command("/bin/sh", "-c", supervisor, "postgrestest", programs, dir)
	cmd.Dir, cmd.Stderr = "/", &log
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"} // none of the user's PG* settings
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}       // so that Ctrl-C spares it
	if os.Geteuid() == 0 {
		if cmd.SysProcAttr.Credential, err = giveToNobody(dir); err != nil {
			return "", nil, fmt.Errorf("PostgreSQL does not run as root: %w", err)
		}
	}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return "", nil, err
	}
	stop = func() error {
		if err := errors.Join(stdin.Close(), cmd.Wait()); err != nil {
			return fmt.Errorf("%w\n%s", err, &log)
		}
		return nil
	}
	if !bufio.NewScanner(stdout).Scan() {
		return "", nil, fmt.Errorf("the server did not start: %w", stop())
	}
	return "postgres://postgres@/postgres?port=5432&sslmode=disable&host=" + dir, stop, nil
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
