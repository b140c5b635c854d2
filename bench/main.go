// Command bench measures three Kith peers, and then three etcd members, on this
// machine. docs/internals/performance.md explains its figures. It runs on Linux, from this
// directory:
//
//	go run .
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// The program starts itself again to be a bare server, and to have a network of its own.
const (
	roleVariable = "KITH_BENCH_ROLE"
	bareRole     = "bare"
	wideAreaRole = "wide-area"
)

// bench is one invocation: its settings, and the figures so far.
type bench struct {
	dir, binary string
	baseline    string
	etcd        string
	runs        int
	duration    time.Duration
	objects     int
	kills       int
	systems     []string
	works       []string
	rows        []string
	profiles    string
	results     results
}

type part struct {
	name string
	run  func(*bench, context.Context) error
}

var parts = []part{
	{"compare", (*bench).compare},
	{"failover", (*bench).failover},
	{"features", (*bench).features},
	{"wide-area", (*bench).wideArea},
	{"floors", (*bench).floors},
	{"growth", (*bench).growth},
	{"costs", (*bench).costs},
	{"peaks", (*bench).peaks},
	{"etcd-rates", throughEtcdAPI((*bench).etcdRates)},
	{"etcd-watch", throughEtcdAPI((*bench).watchDelay)},
	{"etcd-size", throughEtcdAPI((*bench).manyKeys)},
	{"kubernetes", throughEtcdAPI((*bench).kubernetes)},
}

func main() {
	if os.Getenv(roleVariable) == bareRole {
		serveBare(os.Args[1], must(strconv.Atoi(os.Args[2])))
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	b := &bench{}
	flag.StringVar(&b.binary, "peer", "", "the peer `binary` (default: build the parent directory's)")
	flag.StringVar(&b.baseline, "baseline", "", "another peer `binary`, to run beside the first as the system \"baseline\"")
	flag.StringVar(&b.etcd, "etcd", "", "the etcd `binary` (default: build the version in go.mod)")
	flag.IntVar(&b.runs, "runs", 5, "how many runs of each system alternate")
	flag.DurationVar(&b.duration, "duration", 3*time.Second, "how long each load is measured for")
	flag.IntVar(&b.objects, "objects", 1_000_000, "how many objects the growth part ends with")
	flag.IntVar(&b.kills, "kills", 36, "how many runs the failover part has")
	flag.StringVar(&b.profiles, "profiles", "", "a `directory` for a CPU profile of the first peer under each load")
	under := flag.String("dir", os.TempDir(), "a `directory` on the disk to measure")
	chosen := flag.String("parts", "compare,failover,features,wide-area,floors,growth,costs,peaks,etcd-rates,etcd-watch,etcd-size",
		"the parts to run; \"kubernetes\" is one more, and needs kube-apiserver on the PATH")
	systems := flag.String("systems", "kith,etcd,bare", "the systems to run")
	works := flag.String("works", "put1,put64,get64,counter,client,failures", "the works of the compare part")
	rows := flag.String("rows", strings.Join(rowNames(), ","), "the rows of the wide-area part")
	asJSON := flag.Bool("json", false, "print JSON instead of tables")
	flag.Parse()
	b.systems, b.works, b.rows = strings.Split(*systems, ","), strings.Split(*works, ","), strings.Split(*rows, ",")
	if b.baseline != "" {
		b.systems = append(b.systems, baselineName)
	}

	if b.dir, err = os.MkdirTemp(*under, "kith-bench"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	if os.Getenv(roleVariable) == wideAreaRole {
		return b.wideAreaInside(ctx)
	}
	if b.binary == "" {
		b.binary = filepath.Join(b.dir, "peer")
		if err := buildPeer(ctx, b.binary); err != nil {
			return err
		}
	}
	if b.etcd == "" && slices.Contains(b.systems, etcdName) {
		b.etcd = filepath.Join(b.dir, "etcd")
		if err := buildEtcd(ctx, b.etcd); err != nil {
			return err
		}
	}
	for name := range strings.SplitSeq(*chosen, ",") {
		i := slices.IndexFunc(parts, func(p part) bool { return p.name == name })
		if i < 0 {
			return fmt.Errorf("there is no part %q; -help lists them", name)
		}
		if err := parts[i].run(b, ctx); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	if *asJSON {
		return b.results.printJSON(os.Stdout)
	}
	return b.results.printTable(os.Stdout)
}

// alternate measures a new cluster of each system in turn, for each run.
func (b *bench) alternate(ctx context.Context, measure func(context.Context, cluster) error) error {
	for range b.runs {
		for _, system := range b.systems {
			if err := b.withCluster(ctx, system, onLoopback, measure); err != nil {
				return fmt.Errorf("%s: %w", system, err)
			}
		}
	}
	return nil
}

func (b *bench) withCluster(ctx context.Context, system string, where layout, measure func(context.Context, cluster) error) (err error) {
	var c cluster
	switch system {
	case kithName:
		c = newKith(where, system, b.binary)
	case baselineName:
		c = newKith(where, system, b.baseline)
	case etcdName:
		c = &etcdCluster{layout: where, binary: b.etcd}
	case bareName:
		c = &bareCluster{kithCluster: kithCluster{layout: where}}
	default:
		return errors.New("there is no such system")
	}
	dir, err := os.MkdirTemp(b.dir, system)
	if err != nil {
		return err
	}
	defer func() {
		c.stop()
		err = errors.Join(err, os.RemoveAll(dir))
	}()
	starting, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if err := c.start(starting, dir); err != nil {
		return err
	}
	return measure(ctx, c)
}

func newKith(where layout, system, binary string) cluster {
	k := &kithCluster{layout: where, system: system, binary: binary}
	if where.etcdAPI {
		return &orderedCluster{layout: where, kith: k}
	}
	return k
}

func (b *bench) withKith(ctx context.Context, measure func(context.Context, *kithCluster) error) error {
	return b.withCluster(ctx, kithName, onLoopback, func(ctx context.Context, c cluster) error { return measure(ctx, c.(*kithCluster)) })
}
