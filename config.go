package kith

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/discovery"
	"example.com/kith/internal/logging"
	"example.com/kith/internal/settings"
	"example.com/kith/plugins/declared"
	"example.com/kith/replication/types"
	"example.com/kith/server/web"
	"example.com/kith/tasks"
	"example.com/kith/tasks/external"
)

// Config describes one peer. Every field is optional. The tags give each
// setting's key in a configuration file and its flag on `peer run`.
type Config struct {
	// DataDir holds the peer's identity, data and control socket. The default
	// is client.DefaultDataDir.
	DataDir string `yaml:"data_dir" flag:"data-dir"`
	// Name is what people call the peer. The default is the host name.
	Name string `yaml:"name" flag:"name" arg:"NAME" help:"the peer's name (default: the host name)"`
	// Listen holds the multiaddresses to accept peers on. The default is TCP and
	// QUIC on every interface, on port 4747 if that is free.
	Listen []string `yaml:"listen" flag:"listen" arg:"MULTIADDR" help:"where to accept peers; repeatable (default: TCP and QUIC, port 4747)"`
	// Labels describe the peer to the others.
	Labels map[string]string `yaml:"labels" flag:"label" arg:"KEY=VALUE" help:"a label that every member sees; repeatable"`
	// Token is an invitation, needed on the first start only.
	Token string `yaml:"token" flag:"token" arg:"TOKEN" help:"the token from 'peer invite'; needed on the first start only"`
	// Bootstrap holds members' multiaddresses, each ending in /p2p/ID, to try
	// beside those that the token carries and those that the peer remembers.
	Bootstrap []string `yaml:"bootstrap" flag:"bootstrap" arg:"MULTIADDR" help:"a member to contact, as 'peer status' prints it; repeatable"`
	// Announce holds multiaddresses that lead to this peer and that it cannot
	// discover itself, such as a DNS name or a proxy.
	Announce []string `yaml:"announce" flag:"announce" arg:"MULTIADDR" help:"a further address at which others can dial this peer; repeatable"`
	// MDNS finds members on the local network by multicast.
	MDNS bool `yaml:"mdns" flag:"mdns" help:"find members on the local network by multicast"`
	// PortMapping asks the router, by UPnP or NAT-PMP, to forward the listen ports.
	PortMapping bool `yaml:"port_mapping" flag:"port-mapping" help:"ask the router to forward the listen ports (UPnP or NAT-PMP)"`
	// LogLevel is debug, info (the default), warn or error.
	LogLevel string `yaml:"log_level" flag:"log-level" arg:"LEVEL" help:"the least level to log: debug, info, warn or error (default info)"`
	// LogFormat is text (the default) or json.
	LogFormat string `yaml:"log_format" flag:"log-format" arg:"FORMAT" help:"how to write the log: text or json (default text)"`
	// HTTP is the HOST:PORT of the dashboard, the metrics and the health checks.
	// By default there are none.
	HTTP string `yaml:"http" flag:"http" arg:"ADDR" help:"serve the dashboard, metrics and health checks, as on 127.0.0.1:4780"`
	// HTTPPassword guards the dashboard and the metrics. Beyond loopback it is required.
	HTTPPassword string `yaml:"http_password" flag:"http-password" arg:"PASSWORD" help:"the dashboard's password, needed beyond loopback; prefer PEER_HTTP_PASSWORD"`
	// HTTPHosts are further host names under which the dashboard is opened, such as a proxy's.
	HTTPHosts []string `yaml:"http_hosts" flag:"http-host" arg:"NAME" help:"a further host name under which the dashboard is opened; repeatable"`
	// API is the HOST:PORT on which to serve the control API to the bearers of
	// tokens. By default it is served only on the socket.
	API string `yaml:"api" flag:"api" arg:"HOST:PORT" help:"serve the API here to the bearers of tokens from 'peer token create'"`
	// APICert and APIKey are PEM files with the TLS certificate that API shows. By
	// default the peer makes its own. See Node.Reload.
	APICert string `yaml:"api_cert" flag:"api-cert" arg:"FILE" help:"the API's TLS certificate, in PEM (default: the peer's own)"`
	APIKey  string `yaml:"api_key" flag:"api-key" arg:"FILE" help:"the key of --api-cert, in PEM"`
	// Etcd is the HOST:PORT on which to serve the etcd v3 API. It is off by default.
	// Beyond loopback it needs EtcdCert.
	Etcd string `yaml:"etcd" flag:"etcd" arg:"HOST:PORT" help:"serve the etcd v3 API here, as on 127.0.0.1:2379"`
	// EtcdGroup is the ordered group that has its keys. The default is api.EtcdGroup.
	EtcdGroup string `yaml:"etcd_group" flag:"etcd-group" arg:"GROUP" help:"the ordered group behind the etcd API (default etcd)"`
	// EtcdCert and EtcdKey are PEM files with the TLS certificate that Etcd shows. With them,
	// each client needs a token, or a certificate from an authority in the PEM file
	// EtcdClientCA, which allows everything. See Node.Reload.
	EtcdCert     string `yaml:"etcd_cert" flag:"etcd-cert" arg:"FILE" help:"the etcd API's TLS certificate, in PEM; clients then need a token or a certificate"`
	EtcdKey      string `yaml:"etcd_key" flag:"etcd-key" arg:"FILE" help:"the key of --etcd-cert, in PEM"`
	EtcdClientCA string `yaml:"etcd_client_ca" flag:"etcd-client-ca" arg:"FILE" help:"admit etcd clients with a certificate from this authority, in PEM"`
	// EtcdProgressInterval is how often an idle watcher that has asked for progress
	// notices gets one. The default is 5 s.
	EtcdProgressInterval time.Duration `yaml:"etcd_progress_interval" flag:"etcd-progress-interval" arg:"D" help:"how often idle etcd watchers hear the revision, if they ask (default 5s)"`
	// Monitor tunes failure detection, scores and dissemination.
	Monitor MonitorConfig `yaml:"monitor"`
	// Topics tunes the delivery and retention of published messages.
	Topics TopicsConfig `yaml:"topics"`
	// Resources are held, by name, while they are listed here. See Node.Reload.
	Resources map[string]ResourceConfig `yaml:"resources"`
	// Tasks are the commands that members may run on this peer, by name. See Node.Reload.
	Tasks map[string]TaskConfig `yaml:"tasks"`
	// TaskSlots is how many tasks the peer runs at once. The default is the number of CPUs that it may use.
	TaskSlots int `yaml:"task_slots"`
	// TaskResources are the items, by kind, that runs hold one at a time, such as
	// gpu: ["0", "1"]. If a task needs a gpu and the key is absent, nvidia-smi is asked. See Node.Reload.
	TaskResources map[string][]string `yaml:"task_resources"`
	// LocationGroups is how many of the 256 location groups the peer subscribes
	// to. Other peers answer for its names in the rest. The default is 32.
	LocationGroups int `yaml:"location_groups"`
	// DNS is the HOST:PORT on which to serve the zone kith. It is off by default.
	DNS string `yaml:"dns" flag:"dns" arg:"HOST:PORT" help:"serve NAME.resource.kith and NAME.peer.kith here, over UDP and TCP"`
	// Proxy is the HOST:PORT of a SOCKS5 and HTTP proxy to the network's services.
	// It is off by default. Beyond loopback, its clients need API tokens.
	Proxy string `yaml:"proxy" flag:"proxy" arg:"HOST:PORT" help:"serve a SOCKS5 and HTTP proxy to NAME.kith here, as on 127.0.0.1:1080"`
	// Forwards are local ports that lead to services, by name. See Node.Reload.
	Forwards map[string]ForwardConfig `yaml:"forwards"`
	// Plugins are the programs and connectors that this peer runs. See Node.Reload.
	Plugins PluginsConfig `yaml:"plugins"`

	// Logger replaces the default log, which is standard error at LogLevel.
	Logger *slog.Logger `yaml:"-"`
	// Operations are offered to Call beside the built-in ones, by TYPE.OP. Their
	// threads may run on any peer, so give every peer the same ones.
	Operations map[string]types.Op `yaml:"-"`
	// Source reads the configuration again, for `peer reload`. Without it that is refused.
	Source func() (Config, error) `yaml:"-"`
	// Remember lists what the data directory keeps for later starts that do not give
	// it: "name", and "labels.KEY". What is listed and not set is forgotten.
	Remember []string `yaml:"-"`

	newProfile profile `yaml:"-"` // nil unless it differs from the one saved
}

// ResourceConfig declares a resource. Every field is optional.
type ResourceConfig struct {
	Attrs map[string]string `yaml:"attrs"`
	// Port, on this machine's loopback interface, makes it a service. So does
	// Address in its place, which is any HOST:PORT that this machine can reach.
	Port    int    `yaml:"port"`
	Address string `yaml:"address"`
	// UDP makes the service one of datagrams.
	UDP bool `yaml:"udp"`
	// Allow lists who alone may connect: members by name or ID, guests by ID, and
	// API tokens as token:NAME.
	Allow []string `yaml:"allow"`
	// Check must pass for the resource to be found.
	Check discovery.Check `yaml:"check"`
}

// MonitorConfig tunes monitoring. Every field is optional.
type MonitorConfig struct {
	// Score weighs the ARP figures. The default is 0.5, 0.3 and 0.2.
	Score ScoreWeights `yaml:"score"`
	// Suspicion is the least time that a silent peer spends in transit before
	// it is dead. Slow links and hosts add to it. The default is 1.25 s.
	Suspicion time.Duration `yaml:"suspicion"`
	// ForgetAfter is how long a dead or left peer is listed. It should be the
	// same on every peer. The default is 24 hours.
	ForgetAfter time.Duration `yaml:"forget_after"`
	// Dissemination is the protocol that spreads attributes and load: adaptive
	// (the default), flooding, unbiased, biased, pdp or csp.
	Dissemination string `yaml:"dissemination"`
}

// ScoreWeights are the shares of the ARP figures in a peer's score. Only their
// ratios matter, and once one is set the others count as given, even if 0.
type ScoreWeights struct {
	Availability float64 `yaml:"availability"`
	Reliability  float64 `yaml:"reliability"`
	Performance  float64 `yaml:"performance"`
}

// PluginsConfig lists the peer's own plugins, by name.
type PluginsConfig = declared.Config

// ExecutableConfig describes a plugin that is a program. Only Command is needed.
type ExecutableConfig = declared.Executable

// TaskConfig lists a command that members may run on this peer, as this
// peer's user and with further arguments of their choice.
type TaskConfig struct {
	// Command is the program and its first arguments. No shell reads them.
	Command []string `yaml:"command"`
	// Dir is the working directory. The default is the peer's own.
	Dir string `yaml:"dir"`
	// Env is added to the peer's environment.
	Env map[string]string `yaml:"env"`
	// Timeout bounds one run. The default is no limit.
	Timeout time.Duration `yaml:"timeout"`
	// MaxMemoryMiB bounds the resident memory of one run, on Linux. The default
	// is no limit.
	MaxMemoryMiB int `yaml:"max_memory_mib"`
	// Allow, unless empty, lists who alone may run it: members by name or ID, guests
	// by ID, and API tokens as token:NAME.
	Allow []string `yaml:"allow"`
	// Needs says how many items of each kind in Config.TaskResources a run holds.
	Needs map[string]int `yaml:"needs"`
	// Port is where the command listens on this machine. One run has it at a time.
	Port int `yaml:"port"`
	// LostAfter is how long this peer may be out of reach before the task is given
	// to another. By default that happens as soon as the peer counts as dead.
	LostAfter time.Duration `yaml:"lost_after"`
	// Via, if set, has each run submitted as a job of Slurm or Kubernetes.
	Via SchedulerConfig `yaml:"via"`
}

// SchedulerConfig says through which other scheduler a task runs.
type SchedulerConfig = external.Config

// TopicsConfig tunes ordered topics. Every field is optional.
type TopicsConfig struct {
	// Tree is how the peer joins multicast trees: nearest (the default) or pruned.
	Tree string `yaml:"tree"`
	// Retention is how long a message is kept for subscribers that resume. It
	// should be the same on every peer. The default is 24 hours.
	Retention time.Duration `yaml:"retention"`
	// MaxMiB is how much the topics of one group keep, beyond which a publication is
	// refused. It should be the same on every peer. The default is 1,024.
	MaxMiB int `yaml:"max_mib"`
}

// LoadConfig reads a YAML file. A relative data_dir starts from the file's
// directory, and one that begins with ~/ from the user's home.
func LoadConfig(path string) (Config, error) {
	var cfg Config
	if err := settings.FromFile(&cfg, path); err != nil {
		return Config{}, err
	}
	if rest, ok := strings.CutPrefix(cfg.DataDir, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return Config{}, api.Errorf(api.ErrInvalid, "%s: data_dir begins with ~, but %w", path, err)
		}
		cfg.DataDir = filepath.Join(home, rest)
	} else if cfg.DataDir != "" && !filepath.IsAbs(cfg.DataDir) {
		cfg.DataDir = filepath.Join(filepath.Dir(path), cfg.DataDir)
	}
	return cfg, nil
}

// withDefaults returns a valid c with nothing left unset.
func (c Config) withDefaults() (Config, error) {
	err := c.ValidateWhole()
	if err != nil {
		return c, err
	}
	if c.DataDir == "" {
		if c.DataDir, err = client.DefaultDataDir(); err != nil {
			return c, api.Errorf(api.ErrInvalid, "there is no default data directory, because %w; set one", err)
		}
	}
	if c, err = c.withProfile(); err != nil {
		return c, err
	}
	if c.Name == "" {
		if c.Name, err = os.Hostname(); err != nil {
			return c, fmt.Errorf("cannot read the host name (%w); give the peer a name", err)
		}
	}
	c.Token = strings.Join(strings.Fields(c.Token), "") // mail and chat wrap long lines
	if c.Logger == nil {
		c.Logger = logging.New(logging.NewQueue(logging.Stderr(), c.LogFormat), c.LogLevel, c.LogFormat)
	}
	return c, nil
}

func (c Config) resourceSpecs() (specs []discovery.Spec) {
	for _, name := range slices.Sorted(maps.Keys(c.Resources)) {
		r := c.Resources[name]
		specs = append(specs, discovery.Spec{Name: name, Attrs: r.Attrs, Port: r.Port, Address: r.Address, UDP: r.UDP, Allow: r.Allow, Check: r.Check})
	}
	return specs
}

func (c Config) taskCommands() map[string]tasks.Command {
	commands := map[string]tasks.Command{}
	for name, t := range c.Tasks {
		command := tasks.Command{Argv: slices.Clone(t.Command), Dir: t.Dir, Timeout: t.Timeout, MaxMemory: int64(t.MaxMemoryMiB) << 20, Allow: slices.Clone(t.Allow)}
		command.Needs, command.Port, command.LostAfter = maps.Clone(t.Needs), t.Port, t.LostAfter
		command.Via = t.Via.Clone()
		for key, value := range t.Env {
			command.Env = append(command.Env, key+"="+value)
		}
		commands[name] = command
	}
	return commands
}

func (c Config) webAccess() web.Access {
	return web.Access{Addr: c.HTTP, Password: c.HTTPPassword, Hosts: c.HTTPHosts}
}
