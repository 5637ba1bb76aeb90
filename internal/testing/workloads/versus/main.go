// Command versus runs generated workloads under a policy and under the models of PyTorch's allocator.
// It ends with code 1 if any is over the bound, or if the median is not below the better model's.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/gpupolicy/gpupolicy/internal/scenario/replay"
	"github.com/gpupolicy/gpupolicy/internal/scenario/trace"
	"github.com/gpupolicy/gpupolicy/internal/testing/workloads"
	"github.com/gpupolicy/gpupolicy/policies"
)

var (
	count   = flag.Int("n", 1000, "how many workloads")
	first   = flag.Uint64("seed", 1, "the first seed")
	only    = flag.String("kind", "", "only these kinds, with commas between: "+strings.Join(workloads.Kinds(), ", "))
	quick   = flag.Bool("quick", false, "try only the bound, and do not search for the policy's smallest limit")
	all     = flag.Bool("all", false, "list every workload, not only those over the bound")
	write   = flag.Bool("write", false, "print the first workload as a scenario, and run nothing")
	workers = flag.Int("j", 1, "how many workloads at a time")
	choice  = trace.Choice{Settings: map[string]string{}}
)

func main() {
	flag.StringVar(&choice.Name, "policy", policies.Default, "a shipped policy or a file")
	flag.Func("set", "a setting of the policy, as key=value", func(pair string) error {
		key, value, found := strings.Cut(pair, "=")
		if choice.Settings[key] = value; !found {
			return errors.New("write key=value")
		}
		return nil
	})
	flag.Parse()
	debug.SetGCPercent(400) // each replay leaves all that it made as garbage
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "versus:", err)
		os.Exit(1)
	}
}

func run() error {
	seeds, err := pickSeeds()
	if err != nil {
		return err
	}
	if *write {
		_, err := fmt.Print(workloads.New(seeds[0]).Scenario())
		return err
	}
	outcomes, err := judgeAll(seeds)
	if len(outcomes) == 0 {
		return err
	}
	return errors.Join(err, report(os.Stdout, outcomes))
}

func pickSeeds() (seeds []uint64, err error) {
	wanted := workloads.Kinds()
	if *only != "" {
		wanted = strings.Split(*only, ",")
	}
	for _, kind := range wanted {
		if !slices.Contains(workloads.Kinds(), kind) {
			return nil, fmt.Errorf("there is no kind %q: there are %s", kind, strings.Join(workloads.Kinds(), ", "))
		}
	}
	if *count < 1 || *workers < 1 {
		return nil, errors.New("-n and -j must be at least 1")
	}
	for seed := *first; len(seeds) < *count; seed++ {
		if slices.Contains(wanted, workloads.KindOf(seed)) {
			seeds = append(seeds, seed)
		}
	}
	return seeds, nil
}

// judgeAll goes on past a workload that ends in an error, and leaves it out.
func judgeAll(seeds []uint64) ([]*workloads.Outcome, error) {
	var library replay.Library
	defer library.Close()
	policy, err := library.LoadForPool(choice)
	if err != nil {
		return nil, err
	}
	outcomes, errs := make([]*workloads.Outcome, len(seeds)), make([]error, len(seeds))
	var taken atomic.Int64
	var group sync.WaitGroup
	for range *workers {
		group.Go(func() {
			for i := taken.Add(1) - 1; i < int64(len(seeds)); i = taken.Add(1) - 1 {
				if outcomes[i], errs[i] = workloads.Judge(context.Background(), workloads.New(seeds[i]), policy, *quick); errs[i] != nil {
					outcomes[i] = nil
				}
			}
		})
	}
	group.Wait()
	return slices.DeleteFunc(outcomes, func(o *workloads.Outcome) bool { return o == nil }), errors.Join(errs...)
}
