package main

import (
	"fmt"
	"math"
	"sort"

	"github.com/spf13/cobra"
	"gonum.org/v1/gonum/stat/combin"

	"example.com/kith/api"
	"example.com/kith/consensus/pet"
	"example.com/kith/consensus/quorum"
	"example.com/kith/consensus/quorum/spec"
)

const (
	maxPETSites   = 64
	maxPETThreads = 1000
	// maxPETTerms bounds the formula's sum to about half a second.
	maxPETTerms = 800_000
)

type petQuestion struct {
	replicas, sites, threads int
	availability, target     string
	disjoint                 bool
}

type petDoc struct {
	Success        float64 `json:"success"`
	Threads        int     `json:"threads"`
	ReplicasNeeded int     `json:"replicas_needed"`
}

func petCommand(a *app) *cobra.Command {
	var q petQuestion
	cmd := &cobra.Command{
		Use:   "pet",
		Short: "Show the chance that a computation with parallel threads commits",
		Long: `Show the chance that a computation commits without a retry. It visits objects at
some sites, each with its own replicas, and each thread picks its replicas at random.
It needs a majority at every site, and one thread that met no failed node.`,
		Example: `  peer quorum pet --replicas 3 --sites 2 --threads 2 --node-availability 0.9
  peer quorum pet --replicas 3 --sites 2 --target 0.9 --node-availability 0.9`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if q.target != "" && cmd.Flags().Changed("threads") {
				return api.Errorf(api.ErrInvalid, "--target finds the number of threads; leave out --threads")
			}
			doc, err := q.answer()
			if err != nil {
				return err
			}
			return a.console.print(doc, fmt.Sprintf("Threads: %d. Chance to commit: %s. Each site needs %d of its %d replicas.\n",
				doc.Threads, chanceText(doc.Success), doc.ReplicasNeeded, q.replicas))
		},
	}
	cmd.Flags().IntVar(&q.replicas, "replicas", 3, "each object has `N` replicas")
	cmd.Flags().IntVar(&q.sites, "sites", 1, "the computation visits `L` sites")
	cmd.Flags().IntVar(&q.threads, "threads", 1, "it runs as `M` threads")
	cmd.Flags().StringVar(&q.availability, "node-availability", assumedAvailability, "the chance `P` that a node is up")
	cmd.Flags().StringVar(&q.target, "target", "", "find the fewest threads that reach this `CHANCE`")
	cmd.Flags().BoolVar(&q.disjoint, "disjoint", false, "no two threads use the same replica")
	return cmd
}

func (q petQuestion) answer() (doc petDoc, err error) {
	formula, most := pet.Success, maxPETThreads
	if q.disjoint {
		formula, most = pet.SuccessApart, q.replicas
	}
	up, err := spec.Chance(q.availability)
	for _, err := range []error{
		inFlag("node-availability", err),
		checkCount("replicas", q.replicas, 1, quorum.MaxMembers),
		checkCount("sites", q.sites, 1, maxPETSites),
		checkCount("threads", q.threads, 1, most),
	} {
		if err != nil {
			return doc, err
		}
	}
	doc = petDoc{Threads: q.threads, ReplicasNeeded: q.replicas/2 + 1}
	// A term for each way to spread the sites over the sizes of a live majority.
	terms := combin.GeneralizedBinomial(float64(q.sites+q.replicas-doc.ReplicasNeeded), float64(q.sites))
	if q.target != "" {
		terms *= math.Log2(maxPETThreads) + 2
	}
	if terms > maxPETTerms && !q.disjoint {
		return doc, api.Errorf(api.ErrInvalid, "%d sites of %d replicas have too many cases to enumerate; use fewer of either", q.sites, q.replicas)
	}
	success := func(threads int) float64 { return min(formula(q.replicas, q.sites, threads, up), 1) }
	if q.target != "" {
		target, err := spec.Chance(q.target)
		if err != nil {
			return doc, inFlag("target", err)
		}
		doc.Threads = 1 + sort.Search(most, func(i int) bool { return success(i+1) >= target })
		if doc.Threads > most {
			return doc, api.Errorf(api.ErrInvalid, "even %d threads reach only %s; use more replicas, or a lower --target",
				most, chanceText(success(most)))
		}
	}
	doc.Success = success(doc.Threads)
	return doc, nil
}
