package kith

import (
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/logging"
	"example.com/kith/internal/settings"
	"example.com/kith/overlay"
	"example.com/kith/replication/types"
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
	// Monitor tunes failure detection, scores and dissemination.
	Monitor MonitorConfig `yaml:"monitor"`
	// Topics tunes the delivery and retention of published messages.
	Topics TopicsConfig `yaml:"topics"`
	// Resources are held, by name, while they are listed here. See Node.Reload.
	Resources map[string]ResourceConfig `yaml:"resources"`
	// Tasks are the commands that members may run on this peer, by name. See Node.Reload.
	Tasks map[string]TaskConfig `yaml:"tasks"`
	// TaskSlots is how many tasks the peer runs at once. The default is its number of CPUs.
	TaskSlots int `yaml:"task_slots"`
	// LocationGroups is how many of the 256 location groups the peer subscribes
	// to. Other peers answer for its names in the rest. The default is 32.
	LocationGroups int `yaml:"location_groups"`
	// DNS is the HOST:PORT on which to serve the zone kith. It is off by default.
	DNS string `yaml:"dns" flag:"dns" arg:"HOST:PORT" help:"serve NAME.resource.kith and NAME.peer.kith here, over UDP and TCP"`
	// Plugins are the programs and connectors that this peer runs. See Node.Reload.
	Plugins PluginsConfig `yaml:"plugins"`

	// Logger replaces the default log, which is standard error at LogLevel.
	Logger *slog.Logger `yaml:"-"`
	// Operations are offered to Call beside the built-in ones, by TYPE.OP. Their
	// threads may run on any peer, so give every peer the same ones.
	Operations map[string]types.Op `yaml:"-"`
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

// configChecks each refuse a bad value with settings.Bad. A field that is not
// set is never bad: they run after each source of settings.
var configChecks = []func(Config) error{
	Config.checkName,
	Config.checkAddrs,
	Config.checkAnnounce,
	Config.checkLabels,
	Config.checkLog,
	Config.checkHTTP,
	Config.checkMonitor,
	Config.checkTopics,
	Config.checkTasks,
	Config.checkDiscovery,
	Config.checkPlugins,
}

// Validate reports the first bad value, as api.ErrInvalid.
func (c Config) Validate() error {
	for _, check := range configChecks {
		if err := check(c); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) checkName() error {
	if c.Name == "" {
		return nil
	}
	if err := api.CheckName("peer", c.Name); err != nil {
		return settings.Bad("name", "%v", err)
	}
	return nil
}

func (c Config) checkAddrs() error {
	if _, err := parseAddrs("listen", c.Listen); err != nil {
		return err
	}
	bootstrap, err := parseAddrs("bootstrap", c.Bootstrap)
	for i, addr := range bootstrap {
		if transport, id := peer.SplitAddr(addr); len(transport) == 0 || id == "" {
			return settings.Bad(fmt.Sprint("bootstrap.", i),
				"%s is not of the form ADDRESS/p2p/ID; `peer status` on a member prints its addresses", addr)
		}
	}
	return err
}

func parseAddrs(key string, texts []string) ([]ma.Multiaddr, error) {
	addrs := make([]ma.Multiaddr, len(texts))
	for i, text := range texts {
		addr, err := ma.NewMultiaddr(strings.TrimSpace(text))
		if err != nil {
			return nil, settings.Bad(fmt.Sprintf("%s.%d", key, i),
				"%q is not a multiaddress; write it like /ip4/192.0.2.1/tcp/4747 or /ip4/192.0.2.1/udp/4747/quic-v1", text)
		}
		addrs[i] = addr
	}
	return addrs, nil
}

func (c Config) checkLabels() error {
	size := 0
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		if key == "" || !utf8.ValidString(key) || !utf8.ValidString(c.Labels[key]) {
			return settings.Bad("labels."+key, "the label %q needs a key, and its text must be UTF-8", key)
		}
		size += len(key) + len(c.Labels[key])
	}
	if size > api.MaxAttrsBytes {
		return settings.Bad("labels", "the labels have %d bytes; the limit is 16 KiB", size)
	}
	return nil
}

func (c Config) checkLog() error {
	if c.LogLevel != "" && new(slog.Level).UnmarshalText([]byte(c.LogLevel)) != nil {
		return settings.Bad("log_level", "%q is not a level; choose debug, info, warn or error", c.LogLevel)
	}
	if !slices.Contains([]string{"", logging.Text, logging.JSON}, c.LogFormat) {
		return settings.Bad("log_format", "%q is not a format; choose text or json", c.LogFormat)
	}
	return nil
}

// ValidateWhole is Validate for a Config that is complete, as Start takes it: it
// also refuses a setting that lacks another.
func (c Config) ValidateWhole() error {
	err := c.Validate()
	if err == nil && strings.TrimSpace(c.Token) != "" {
		err = overlay.CheckToken(c.Token)
	}
	if err != nil || c.HTTP == "" {
		return err
	}
	return c.webAccess().Check()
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
	if c.Name == "" {
		if c.Name, err = os.Hostname(); err != nil {
			return c, fmt.Errorf("cannot read the host name (%w); give the peer a name", err)
		}
	}
	c.Labels = maps.Clone(c.Labels)
	c.Token = strings.Join(strings.Fields(c.Token), "") // mail and chat wrap long lines
	if c.Logger == nil {
		c.Logger = logging.New(logging.NewQueue(logging.Stderr(), c.LogFormat), c.LogLevel, c.LogFormat)
	}
	return c, nil
}
