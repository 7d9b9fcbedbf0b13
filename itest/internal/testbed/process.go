package testbed

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

// maxShownBytes bounds how much of the end of a log a failure prints.
const maxShownBytes = 8 << 10

// A Process is a program that runs in the background.
type Process struct {
	tb testing.TB
	*child
}

// Start runs cmd until the test ends. Its standard error, and its standard output unless cmd
// sends that elsewhere, go to a log that is shown if the test fails.
func Start(tb testing.TB, cmd *exec.Cmd) *Process {
	tb.Helper()
	c, err := startChild(cmd, filepath.Join(tb.TempDir(), "log"))
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		c.Kill()
		if tb.Failed() {
			tb.Logf("log of %s (pid %d):\n%s", filepath.Base(cmd.Path), c.PID(), tail(c.Log()))
		}
	})
	return &Process{tb, c}
}

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	p.tb.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.tb.Fatalf("pid %d still runs after %v", p.PID(), Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Terminate sends SIGTERM and returns the exit code.
func (p *Process) Terminate() int {
	p.tb.Helper()
	p.signal(syscall.SIGTERM)
	return p.Wait()
}

// Pause freezes the process, as a suspended machine would.
func (p *Process) Pause() { p.signal(syscall.SIGSTOP) }

// Resume lets a paused process go on.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(s syscall.Signal) {
	p.tb.Helper()
	if err := p.cmd.Process.Signal(s); err != nil {
		p.tb.Fatalf("sending %q to pid %d: %v", s, p.PID(), err)
	}
}

// Await is [Eventually] for a condition that cannot come true once the process has exited.
func (p *Process) Await(check func() error) {
	p.tb.Helper()
	if err := poll(p.exited, check); err != nil {
		p.tb.Fatal(err)
	}
}

// A child is a process that belongs to no test.
type child struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

func startChild(cmd *exec.Cmd, logPath string) (*child, error) {
	log, err := os.Create(logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	cmd.SysProcAttr = dieWithParent()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{cmd, logPath, make(chan struct{})}
	go func() {
		defer close(c.exited)
		_ = cmd.Wait() // ProcessState has the outcome
	}()
	return c, nil
}

// PID returns the process id.
func (c *child) PID() int { return c.cmd.Process.Pid }

// Kill sends SIGKILL, unless the process has ended, and waits for its end.
func (c *child) Kill() {
	_ = c.cmd.Process.Kill()
	<-c.exited
}

// Log returns what the process has logged so far.
func (c *child) Log() string {
	data, err := os.ReadFile(c.logPath)
	if err != nil {
		return err.Error()
	}
	return string(data)
}

// Run runs cmd to its end and returns its standard output. The test fails if cmd does.
func Run(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	out, err := Try(cmd)
	if err != nil {
		tb.Fatal(err)
	}
	return out
}

// ErrHung reports a command that was killed because it outlasted [Patience].
var ErrHung = errors.New("the command did not end")

// Try is [Run] for a command that may fail. The error quotes the end of its output.
func Try(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	if cmd.Stdout == nil {
		cmd.Stdout = &stdout
	}
	cmd.Stderr = &stderr
	cmd.SysProcAttr = dieWithParent()
	if err := cmd.Start(); err != nil {
		return "", err
	}
	limit := time.AfterFunc(Patience, func() { _ = cmd.Process.Kill() })
	err := cmd.Wait()
	if !limit.Stop() {
		err = ErrHung
	}
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, tail(stdout.String()), tail(stderr.String()))
	}
	return stdout.String(), err
}

func tail(log string) string {
	if len(log) <= maxShownBytes {
		return log
	}
	_, lines, _ := strings.Cut(log[len(log)-maxShownBytes:], "\n")
	return "...\n" + lines
}
