// Package lab starts what end-to-end tests need: Gantry itself, RocketMQ name servers and brokers of both lines,
// Redis and Apache's proxy, each as a process that ends with the test that started it.
//
// A test package calls [Main] from TestMain. RocketMQ cannot be told to listen on loopback alone, so under the
// interop build tag Main moves the tests into a network namespace that has nothing else.
//
// Two environment variables apply. LAB_GANTRY names a gantry binary to test instead of building one. LAB_KEEP=1
// keeps the servers' logs and data after the run.
package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Patience bounds every wait for something that must happen. It is far above what a quiet machine needs.
const Patience = 2 * time.Minute

// workDirVar hands the run's directory to the copy of the test binary inside the namespace.
const workDirVar = "LAB_ISOLATED_DIR"

var (
	workDir  string
	isolated bool
)

// Main runs a package's tests and exits. The prepare functions run first, while the network can still be reached:
// they are the place for downloads, such as [Maven.Fetch].
func Main(m *testing.M, prepare ...func() error) {
	if workDir = os.Getenv(workDirVar); workDir != "" {
		isolated = true
		exitOn(raiseLoopback())
		os.Exit(runTests(m))
	}
	if realServers {
		prepare = append(prepare, downloadModules, V4.jars().Fetch, V5.jars().Fetch)
	}
	for _, step := range prepare {
		exitOn(step())
	}
	var err error
	workDir, err = os.MkdirTemp("", "gantry-lab-")
	exitOn(err)

	var code int
	if realServers {
		code, err = runIsolated()
	} else {
		code = runTests(m)
	}
	if os.Getenv("LAB_KEEP") != "" {
		fmt.Println("lab: logs and data are in", workDir)
	} else {
		_ = os.RemoveAll(workDir)
	}
	exitOn(err)
	os.Exit(code)
}

func runTests(m *testing.M) int {
	quietSDK()
	code := m.Run()
	for _, c := range sharedClusters {
		c.stop()
	}
	return code
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "lab:", err)
		os.Exit(1)
	}
}

// downloadModules lets go build work inside the namespace.
func downloadModules() error {
	_, err := Run(exec.Command("go", "mod", "download"))
	return err
}

// Dir makes a directory that lasts until the package's tests end.
func Dir(t testing.TB, prefix string) string {
	t.Helper()
	if workDir == "" {
		t.Fatal("lab: this package's TestMain must call lab.Main")
	}
	dir := filepath.Join(workDir, Name(prefix))
	must(t, os.MkdirAll(dir, 0o755))
	return dir
}

var names atomic.Int64

// Name returns a topic, group or client name that no other test in this run has.
func Name(prefix string) string {
	return prefix + "-" + strconv.FormatInt(names.Add(1), 10)
}

// Ports come from below the kernel's ephemeral range, so that no outgoing connection takes the port of a server
// that is down for a restart.
const firstPort, portSpan = 12000, 20000

var ports = struct {
	sync.Mutex
	next int
}{next: rand.IntN(portSpan)}

// Ports reserves n consecutive free loopback ports and returns the first.
func Ports(n int) int {
	ports.Lock()
	defer ports.Unlock()
	for {
		first := firstPort + ports.next%portSpan
		ports.next += n
		if portsAreFree(first, n) {
			return first
		}
	}
}

func portsAreFree(first, n int) bool {
	for port := first; port < first+n; port++ {
		l, err := net.Listen("tcp", loopback(port))
		if err != nil {
			return false
		}
		_ = l.Close()
	}
	return true
}

// FreeAddr reserves a loopback HOST:PORT.
func FreeAddr() string { return loopback(Ports(1)) }

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Eventually retries check until it returns nil, and fails the test with its last error after [Patience].
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	within(t, Patience, what, check)
}

func within(t testing.TB, limit time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s: %v", limit, what, err)
		}
		time.Sleep(pause)
	}
}

// Size picks a figure for a test that has a short form and, under the accept build tag, a full one.
func Size[T any](short, full T) T {
	if Accept {
		return full
	}
	return short
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writeFile(t testing.TB, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(t, os.WriteFile(path, []byte(text), 0o644))
}
