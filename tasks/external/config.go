package external

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// Config says through which scheduler a listed task runs.
type Config struct {
	// Kind is slurm or kubernetes.
	Kind string `yaml:"kind"`
	// SharedDir is a directory that the jobs see too: in Slurm under the same path,
	// and in Kubernetes as the root of Claim. Each job gets a directory in it.
	SharedDir string `yaml:"shared_dir"`

	// Options go to sbatch.
	Options []string `yaml:"options"`
	// BinDir holds sbatch, squeue and scancel, if they are not on the PATH.
	BinDir string `yaml:"bin_dir"`

	// Kubectl is the program and its first arguments, such as a context and a namespace.
	Kubectl []string `yaml:"kubectl"`
	// Image is the container's.
	Image string `yaml:"image"`
	// Limits are the container's resources, such as cpu or nvidia.com/gpu.
	Limits map[string]string `yaml:"limits"`
	// NodeSelector holds labels that the pod's node must have.
	NodeSelector map[string]string `yaml:"node_selector"`
	// ServiceAccount is the pod's. Without one it gets no token.
	ServiceAccount string `yaml:"service_account"`
	// Claim is the PersistentVolumeClaim that holds SharedDir.
	Claim string `yaml:"claim"`
}

// IsZero reports whether nothing is set, so that the task runs on the peer itself.
func (c Config) IsZero() bool { return reflect.ValueOf(c).IsZero() }

// Clone returns a copy that shares nothing with c.
func (c Config) Clone() Config {
	c.Options, c.Kubectl, c.Limits, c.NodeSelector = slices.Clone(c.Options), slices.Clone(c.Kubectl), maps.Clone(c.Limits), maps.Clone(c.NodeSelector)
	return c
}

// Program returns the one that submits jobs.
func (c Config) Program() string {
	if c.Kind == "slurm" {
		return filepath.Join(c.BinDir, "sbatch")
	}
	return kubernetes{c}.kubectl()[0]
}

// Validate reports the first mistake. It contacts nothing.
func (c Config) Validate() error {
	if c.SharedDir != "" && !filepath.IsAbs(c.SharedDir) {
		return errors.New("shared_dir must be an absolute path")
	}
	switch {
	case c.IsZero():
		return nil
	case c.Kind == "slurm":
		return c.validateSlurm()
	case c.Kind == "kubernetes":
		return c.validateKubernetes()
	}
	return fmt.Errorf("the kind is %.64q; choose slurm or kubernetes", c.Kind)
}

// unfollowable are the options of sbatch after which there is no one job to follow here.
var unfollowable = []string{"--array", "-a", "--clusters", "-M", "--wait", "-W", "--wrap", "--test-only", ":"}

func (c Config) validateSlurm() error {
	switch {
	case len(c.Kubectl)+len(c.Limits)+len(c.NodeSelector) > 0 || c.Image+c.ServiceAccount+c.Claim != "":
		return errors.New("slurm takes only shared_dir, options and bin_dir")
	case c.SharedDir == "":
		return errors.New("slurm needs shared_dir, a directory that this peer and the cluster's nodes all see, for the jobs' output")
	case strings.ContainsAny(c.SharedDir, `%\`):
		return errors.New(`shared_dir holds % or \, which sbatch would read as a pattern`)
	}
	for _, option := range c.Options {
		name, _, _ := strings.Cut(option, "=")
		if !strings.HasPrefix(name, "--") {
			name = name[:min(len(name), 2)]
		}
		abbreviates := func(full string) bool { return len(name) > 2 && strings.HasPrefix(full, name) } // as sbatch allows
		if slices.Contains(unfollowable, name) || slices.ContainsFunc(unfollowable, abbreviates) {
			return fmt.Errorf("the option %s does not go with a task, which is one job in the default cluster", name)
		}
	}
	return nil
}

func (c Config) validateKubernetes() error {
	switch {
	case len(c.Options) > 0 || c.BinDir != "":
		return errors.New("only slurm takes options and bin_dir")
	case c.Image == "":
		return errors.New("kubernetes needs the image that holds the command")
	case (c.SharedDir == "") != (c.Claim == ""):
		return errors.New("shared_dir and claim go together: they name one volume, here and in the cluster")
	}
	return nil
}

func (c Config) system() system {
	if c.Kind == "slurm" {
		return slurm{c}
	}
	return kubernetes{c}
}
