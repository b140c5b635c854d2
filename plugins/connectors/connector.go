// Package connectors shows the capacity of other systems as resources: the nodes
// and partitions of Slurm, the nodes of Kubernetes, and whatever a Prometheus
// endpoint measures. They only read.
package connectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/descriptors"
	"example.com/kith/plugins/local"
)

// Config describes one connector.
type Config struct {
	// Kind is slurm, kubernetes or prometheus.
	Kind string `yaml:"kind"`
	// Command is the sinfo of Slurm, or the kubectl of a Kubernetes without a URL.
	Command []string `yaml:"command"`
	// URL is the Kubernetes API server, or the Prometheus endpoint.
	URL string `yaml:"url"`
	// TokenFile holds a bearer token for URL, and CAFile the certificates that
	// vouch for it, in place of the system's. Both are read at each run.
	TokenFile string `yaml:"token_file"`
	CAFile    string `yaml:"ca_file"`
	// Metrics gives each attribute of a Prometheus resource its selector, such as
	// name{label="value"}. The series that match are summed.
	Metrics map[string]string `yaml:"metrics"`
	// By makes one Prometheus resource for each value of this label.
	By string `yaml:"by"`
	// Attrs are set on every resource.
	Attrs map[string]string `yaml:"attrs"`
	// Interval is the pause between runs, 30 s by default, and Timeout bounds
	// one, 10 s by default.
	Interval time.Duration `yaml:"interval"`
	Timeout  time.Duration `yaml:"timeout"`
}

type connector struct {
	Config
	name      string
	list      func(*connector, context.Context) ([]local.Resource, error)
	selectors map[string]selector
}

// New returns the probe of a connector, whose resources' names end with name.
// It contacts nothing. A mistake in cfg is api.ErrInvalid.
func New(name string, cfg Config) (local.Probe, error) {
	c := &connector{Config: cfg, name: name}
	c.Attrs = maps.Clone(c.Attrs)
	if err := cmp.Or(c.chooseKind(), c.checkSource()); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "%w", err)
	}
	return c, nil
}

func (c *connector) chooseKind() (err error) {
	switch c.Kind {
	case "slurm":
		c.list = (*connector).slurm
		if c.URL != "" {
			return errors.New("a slurm connector runs sinfo, and takes no url")
		}
	case "kubernetes":
		c.list = (*connector).kubernetes
	case "prometheus":
		if c.URL == "" || len(c.Metrics) == 0 {
			return errors.New("a prometheus connector needs a url, and metrics such as {load: node_load1}")
		}
		c.list = (*connector).prometheus
		c.selectors, err = parseSelectors(c.Metrics)
		return err
	default:
		return fmt.Errorf("the kind is %.64q; choose slurm, kubernetes or prometheus", c.Kind)
	}
	if len(c.Metrics) > 0 || c.By != "" {
		return errors.New("only a prometheus connector takes metrics and by")
	}
	return nil
}

func (c *connector) checkSource() error {
	u, err := url.Parse(c.URL)
	switch {
	case c.URL == "" && c.TokenFile+c.CAFile != "":
		return errors.New("token_file and ca_file need a url")
	case c.URL == "":
		return nil
	case len(c.Command) > 0:
		return errors.New("it has both a url and a command; keep one")
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		return errors.New("the url must have the form http://HOST:PORT/PATH, or https") // it may hold a password
	}
	return nil
}

func (c *connector) Probe(ctx context.Context) (local.Report, error) {
	release, err := descriptors.Process.Await(ctx, descriptors.Plugin)
	if err != nil {
		return local.Report{}, err
	}
	defer release()
	resources, err := c.list(c, ctx)
	for _, r := range resources {
		r.Attrs["connector"] = c.name
		maps.Copy(r.Attrs, c.Attrs)
	}
	return local.Report{Resources: resources}, err
}
