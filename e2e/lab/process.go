package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A Process is a child that can be killed, frozen and started again with the same command, ports and directory.
type Process struct {
	Dir  string   // its working directory, which also holds its output
	Args []string // the program and its arguments; a change applies at the next start
	Env  []string // added to the test's environment

	ready func() error

	mu  sync.Mutex
	run *processRun
}

type processRun struct {
	cmd    *exec.Cmd
	exited chan struct{}
}

// Start runs a program in the background until the test ends. Its last output is logged if the test fails.
func Start(t testing.TB, env []string, args ...string) *Process {
	t.Helper()
	p := newProcess(t, filepath.Base(args[0]))
	p.Args, p.Env = args, env
	p.Start(t)
	return p
}

func newProcess(t testing.TB, name string) *Process {
	t.Helper()
	p := &Process{Dir: Dir(t, name), ready: func() error { return nil }}
	t.Cleanup(func() {
		p.Kill()
		p.showOnFailure(t)
	})
	return p
}

// Start starts a process that is not running, and waits until it serves.
func (p *Process) Start(t testing.TB) {
	t.Helper()
	p.Launch(t)
	p.WaitReady(t)
}

// Launch is Start without the wait.
func (p *Process) Launch(t testing.TB) {
	t.Helper()
	if p.Running() {
		t.Fatalf("%s is already running", p)
	}
	log, err := os.OpenFile(p.logPath(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	must(t, err)
	defer func() { _ = log.Close() }()

	cmd := exec.Command(p.Args[0], p.Args[1:]...)
	cmd.Dir, cmd.Env = p.Dir, append(os.Environ(), p.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = childAttr()
	must(t, spawn(cmd))
	run := &processRun{cmd: cmd, exited: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(run.exited)
	}()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.run = run
}

// WaitReady waits until the process serves, and fails at once if it exits.
func (p *Process) WaitReady(t testing.TB) {
	t.Helper()
	// A JVM starts on one thread, which gets little of a machine that other tests are loading.
	within(t, 3*Patience, p.String()+" to be ready", func() error {
		err := p.ready()
		if err != nil && !p.Running() {
			t.Fatalf("%s ended while starting:\n%s", p, p.tail())
		}
		return err
	})
}

// Kill is kill -9. It returns once the process is gone.
func (p *Process) Kill() {
	if run := p.current(); run != nil {
		p.Signal(syscall.SIGKILL)
		<-run.exited
	}
}

// Stop sends SIGTERM, waits for the process to end and returns its exit code.
func (p *Process) Stop(t testing.TB) int {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait(t)
}

// Wait waits for the process to end and returns its exit code, or -1 if a signal ended it.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	run := p.current()
	select {
	case <-run.exited:
	case <-time.After(Patience):
		t.Fatalf("%s has not ended after %v", p, Patience)
	}
	return run.cmd.ProcessState.ExitCode()
}

// Restart kills the process if it runs, and starts it again.
func (p *Process) Restart(t testing.TB) {
	t.Helper()
	p.Kill()
	p.Start(t)
}

// Freeze suspends the process with its connections open, like a host that hangs.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw resumes a frozen process.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Signal signals the process and its children, if it is running.
func (p *Process) Signal(sig syscall.Signal) {
	if p.Running() {
		_ = syscall.Kill(-p.Pid(), sig)
	}
}

// Pid is the process id of the latest start.
func (p *Process) Pid() int { return p.current().cmd.Process.Pid }

// Running reports whether the process has been started and has not ended.
func (p *Process) Running() bool {
	run := p.current()
	if run == nil {
		return false
	}
	select {
	case <-run.exited:
		return false
	default:
		return true
	}
}

// Log returns what the process has written to stdout and stderr over all its starts.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath())
	return string(text)
}

func (p *Process) String() string { return filepath.Base(p.Dir) }

func (p *Process) current() *processRun {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.run
}

func (p *Process) logPath() string { return filepath.Join(p.Dir, "output.log") }

func (p *Process) tail() string {
	lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(lines[max(0, len(lines)-30):], "\n")
}

func (p *Process) showOnFailure(t testing.TB) {
	if !t.Failed() {
		return
	}
	if tail := p.tail(); tail != "" {
		t.Logf("last output of %s (LAB_KEEP=1 keeps it all):\n%s", p, tail)
	}
}

// Run runs a command to its end and returns its stdout. The error carries both of its streams.
func Run(cmd *exec.Cmd) (string, error) {
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	cmd.SysProcAttr = childAttr()
	err := spawn(cmd)
	if err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String(), err
}

// spawner starts every child from one thread that never ends, because the kernel's parent-death signal follows the
// thread that forked, not the process.
var spawner = sync.OnceValue(func() chan<- func() {
	jobs := make(chan func())
	go func() {
		runtime.LockOSThread()
		for job := range jobs {
			job()
		}
	}()
	return jobs
})

func spawn(cmd *exec.Cmd) error {
	result := make(chan error)
	spawner() <- func() { result <- cmd.Start() }
	return <-result
}
