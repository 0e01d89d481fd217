//go:build interop && bench

// Package bench measures Gantry beside Apache's proxy. docs/performance.md has the method.
package bench

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"gantry/e2e/lab"
)

var (
	rowNames   = flag.String("rows", "full", "comma-separated rows or sets: quick, targets, growth, wide, full (those four), or a row's name")
	rounds     = flag.Int("rounds", 3, "rounds of each row but cold, idle and stock")
	scale      = flag.Float64("scale", 1, "multiplies the number of messages in every row")
	withApache = flag.Bool("apache", true, "run Apache's proxy too")
	warmLimit  = flag.Duration("warm", 0, "longest warm-up of each proxy (default 90s for quick, else 150s)")
	profileDir = flag.String("profile", "", "save Gantry's CPU and heap profiles in this directory (an absolute path)")
	plotPath   = flag.String("plot", "", "draw the headline figures into this SVG file (an absolute path)")
)

const tunedName = "Apache, tuned"

func TestMain(m *testing.M) { lab.Main(m) }

// bench is the servers that rows share, each started at first use.
type bench struct {
	report

	cluster func() *lab.Cluster
	apache  func() *side // warmed; nil without -apache
	gantry  func() *side // warmed
	plain   []sample     // Gantry's, for the wide rows
}

func TestBench(t *testing.T) {
	debug.SetGCPercent(800) // the load's collections would take the servers' cores
	selected := selectRows(t)
	if *profileDir != "" {
		require.NoError(t, os.MkdirAll(*profileDir, 0o750))
	}
	b, began := newBench(t), time.Now()
	defer func() {
		fmt.Printf("\n%s\nThe run took %v.\n\n", b.markdown(), time.Since(began).Round(time.Second))
		if plot := b.plot(); *plotPath != "" && plot != "" {
			require.NoError(t, os.WriteFile(*plotPath, []byte(plot), 0o644)) //nolint:gosec // A picture for the docs.
		}
	}()
	for _, r := range selected {
		// Shared servers belong to the outer test, so they start before the row's own.
		b.gantry()
		if r.set == "targets" {
			b.apache()
		}
		t.Run(r.name, func(t *testing.T) { r.run(t, b, r.name) })
	}
}

func selectRows(t *testing.T) (selected []row) {
	names, known := strings.Split(*rowNames, ","), []string{"quick", "full"}
	for _, r := range rows {
		known = append(known, r.name, r.set)
		if slices.Contains(names, r.name) || slices.Contains(names, r.set) || r.set != "extra" && slices.Contains(names, "full") ||
			r.name == "core" && slices.Contains(names, "quick") {
			selected = append(selected, r)
		}
	}
	for _, name := range names {
		require.Contains(t, known, name, "-rows names an unknown row")
	}
	return selected
}

func newBench(t *testing.T) *bench {
	b := &bench{cluster: sync.OnceValue(func() *lab.Cluster { return startCluster(t, lab.V5) })}
	b.gantry = sync.OnceValue(func() *side { return b.warm(t, startGantry(t, "Gantry", b.cluster(), 1), plain) })
	b.apache = sync.OnceValue(func() *side {
		if !*withApache {
			return nil
		}
		return b.warm(t, startApache(t, tunedName, b.cluster(), tunedJVM, tunedProxy), plain)
	})
	return b
}

// warm runs until three rounds in a row are not 3% faster than the best before them, or time is up. Gantry needs it
// too: the broker compiles other paths for it than for Apache's proxy.
func (b *bench) warm(t *testing.T, s *side, work workload) *side {
	const flatRounds = 3
	time.Sleep(2 * time.Second) // a new broker has no statistics until it has taken its first samples
	limit := *warmLimit
	if limit == 0 {
		if limit = 150 * time.Second; *rowNames == "quick" {
			limit = 90 * time.Second
		}
	}
	var best float64
	began, flat, count := time.Now(), 0, 0
	for ; flat < flatRounds && time.Since(began) < limit; count++ {
		result := s.run(t, "warm-up", work)
		rate := 1 / (1/result.send.rate + 1/result.drain.rate)
		if flat++; rate > 1.03*best {
			flat = 0
		}
		best = max(best, rate)
	}
	ending := "its rate had stopped rising"
	if flat < flatRounds {
		ending = "**the limit ended it before its rate was seen to stop rising** (raise -warm)"
	}
	b.note("%s: warmed with %s messages in %v; %s.",
		s.name, number(float64(count*work.withDefaults().messages)), time.Since(began).Round(time.Second), ending)
	return s
}

// alternate runs the rounds of both sides in turn, so that a drift of the machine hits both. base may be nil.
func alternate(t *testing.T, name string, n int, base *side, baseWork workload, s *side, work workload) (baseline, samples []sample) {
	for range n {
		if base != nil {
			baseline = append(baseline, base.run(t, name+"-base", baseWork))
		}
		samples = append(samples, s.run(t, name, work))
	}
	return baseline, samples
}
